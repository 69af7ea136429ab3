"""Which tensors' values can reach an output."""

from collections.abc import Iterator

from onnxscope.findings import Finding, Fix, Source
from onnxscope.graph import Graph, Node
from onnxscope.graph.elements import FUNCTION_BODY

# For ops that read no more than an operand's shape or dtype, that operand's position.
_MEASURED = {
    "Shape": 0,
    "Size": 0,
    "EyeLike": 0,
    "RandomNormalLike": 0,
    "RandomUniformLike": 0,
    "CastLike": 1,
}
# Ops whose output's shape depends on the shapes of their operands alone.
_SHAPED_BY_SHAPES = frozenset(
    """Abs Add And ArgMax ArgMin AveragePool BatchNormalization Cast Ceil Clip Concat Conv
    ConvTranspose Cos CumSum Div Dropout Einsum Equal Erf Exp Flatten Floor Gather GatherElements
    GatherND Gelu Gemm GlobalAveragePool Greater GreaterOrEqual Identity LayerNormalization
    LeakyRelu Less LessOrEqual Log MatMul Max MaxPool Min Mod Mul Neg Not Or Pow Relu ScatterND
    Sigmoid Sin Softmax Sqrt Sub Sum Tanh Transpose Trilu Where Xor""".split()
)
# Ops for which that holds of the first operand; the values of the others are sizes or axes.
_SHAPED_BY_LATER_OPERANDS = frozenset(
    """Expand Pad ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Reshape Resize Slice
    Split Squeeze Tile TopK Unsqueeze""".split()
)


def tensors_that_matter(graph: Graph) -> set[str]:
    """The ids of the tensors whose values, not only whose shapes, may change an output."""
    needs = {(tensor.id, True) for tensor in graph.outputs}  # (id, whether its values are needed)
    unvisited = list(needs)
    while unvisited:
        for need in _needs_of(graph, *unvisited.pop()):
            if need[0] and need not in needs:
                needs.add(need)
                unvisited.append(need)
    return {id for id, of_values in needs if of_values}


def unused_inputs(graph: Graph, matter: set[str]) -> Iterator[Finding]:
    """`matter` is from `tensors_that_matter`."""
    for tensor in graph.inputs:
        if tensor.id in matter:
            continue
        measured = [node for node in tensor.consumers if node.op_type in _MEASURED]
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


def _needs_of(graph: Graph, id: str, of_values: bool) -> Iterator[tuple[str, bool]]:
    tensor = graph.tensor(id)
    node = tensor.producer
    if tensor.bound_to:
        yield tensor.bound_to, of_values
    elif node and node.is_call:
        results, at = node.bodies[FUNCTION_BODY].outputs, node.outputs.index(id)
        yield from ((result.id, of_values) for result in results[at : at + 1])
    elif node:
        yield from ((result.id, True) for body in node.bodies.values() for result in body.outputs)
        yield from (
            (read, _needs_values(node, at, of_values)) for at, read in enumerate(node.inputs)
        )


def _needs_values(node: Node, position: int, of_values: bool) -> bool:
    if node.domain:
        return True
    if _MEASURED.get(node.op_type) == position:
        return False
    if node.op_type in _SHAPED_BY_LATER_OPERANDS:
        return of_values or position > 0
    return of_values or node.op_type not in _SHAPED_BY_SHAPES
