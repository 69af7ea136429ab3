"""Finds the nodes that only work out sizes, which the inspector can hide."""

from collections.abc import Container

from onnxscope.graph import Graph, Node

_AFTER_DATA = range(1, 5)
# The operands that hold a size, a bound or an axis, and no data.
_SIZE_OPERANDS: dict[str, Container[int]] = {
    "ConstantOfShape": (0,),
    "Range": (0, 1, 2),
    **dict.fromkeys(
        (
            *("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK"),
            *("Trilu", "Unsqueeze", "Upsample", "ReduceSum", "ReduceMean", "CumSum"),
        ),
        _AFTER_DATA,
    ),
}


def shape_arithmetic_nodes(graph: Graph) -> set[Node]:
    """The nodes of this graph that read only shapes and constants, and give only sizes."""
    known = {id for id, tensor in graph.index.tensors.items() if tensor.stored is not None}
    found: set[Node] = set()
    _add_shape_arithmetic(graph, known, found)
    return found


def _add_shape_arithmetic(graph: Graph, known: set[str], found: set[Node]) -> None:
    derived = set()
    for node in graph.nodes:
        reads = node.reads
        measures = node.op_type in ("Shape", "Size")
        if measures or (reads and not node.bodies and known.issuperset(reads)):
            derived.add(node)
            known.update(node.outputs)
        for body in node.bodies.values():
            _add_shape_arithmetic(body, known, found)
    as_data = {tensor.id for tensor in graph.outputs}
    as_size: set[str] = set()
    for node in reversed(graph.nodes):
        gives_sizes = as_data.isdisjoint(node.outputs) and not as_size.isdisjoint(node.outputs)
        if node in derived and gives_sizes:
            found.add(node)
            as_size.update(node.inputs)
            continue
        sizes = _SIZE_OPERANDS.get(node.op_type, ())
        for position, id in enumerate(node.inputs):
            (as_size if position in sizes else as_data).add(id)
        as_data.update(node.captures)
