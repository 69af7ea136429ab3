"""Which tensors' values can reach an output."""

from collections.abc import Iterator

from onnxscope.findings import Finding, Fix, Source
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis.ops import (
    BROADCAST_OPS,
    CONV_OPS,
    MATMUL_OPS,
    MOVE_OPS,
    NORMALIZATION_OPS,
    RANKING_OPS,
    REDUCE_OPS,
    SCATTER_OPS,
    SOFTMAX_OPS,
    UNARY_OPS,
    op_set,
    operand_role,
    operands,
)
from onnxscope.graph.analysis.traversal import edges_into, reachable

# Ops whose output's shape depends on no operand's values, other than those of size operands.
_SHAPED_BY_SHAPES = (
    (UNARY_OPS | BROADCAST_OPS | REDUCE_OPS | RANKING_OPS | SCATTER_OPS | SOFTMAX_OPS)
    | (MATMUL_OPS | CONV_OPS | NORMALIZATION_OPS | MOVE_OPS - op_set("Compress"))
    | op_set("AveragePool CumSum Dropout GlobalAveragePool MaxPool Resize")
)


def tensors_that_matter(graph: Graph) -> set[str]:
    """The ids of the tensors whose values, not only whose shapes, may change an output."""
    # A need is a tensor's id, and whether its values are needed or only its shape.
    needs = reachable(
        [(tensor.id, True) for tensor in graph.outputs],
        lambda need: [
            (source, _needs_values(node, at, need[1]) if node else need[1])
            for source, node, at in edges_into(graph, need[0])
        ],
    )
    return {id for id, of_values in needs if of_values}


def unused_inputs(graph: Graph, matter: set[str]) -> Iterator[Finding]:
    """`matter` is from `tensors_that_matter`."""
    for tensor in graph.inputs:
        if tensor.id in matter:
            continue
        measured = [node for node in tensor.consumers if tensor.id in operands(node, "like")]
        if not tensor.consumers:
            cause = "no node reads it"
        elif measured:
            cause = f"only its shape is read, by {measured[0].label}"
        else:
            cause = "what is computed from it is dropped, or only measured"
        yield Finding(
            kind="unused_input",
            severity="warning",
            message=f"the values of {tensor.name} reach no output",
            cause=cause,
            sources=(Source("input", tensor.name),),
            path=(tensor.id,),
            fix=Fix(
                "if it should matter, look for where forward() drops it, or where tracing froze it"
            ),
            related=tuple(node.id for node in tensor.consumers),
        )


def _needs_values(node: Node, position: int, of_values: bool) -> bool:
    role = operand_role(node, position)
    return role != "like" and (of_values or role == "size" or node not in _SHAPED_BY_SHAPES)
