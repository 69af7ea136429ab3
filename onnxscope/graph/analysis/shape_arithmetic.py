"""Finds the nodes that only work out sizes, which the inspector can hide."""

from collections import Counter

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis.ops import SHAPE_OPS, operands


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
        if node in SHAPE_OPS or (reads and not node.bodies and known.issuperset(reads)):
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
        # A trip count or a condition is part of the model's logic, and stays in view.
        sizes = [] if node.bodies else operands(node, "size", "setting")
        as_size.update(sizes)
        as_data.update(Counter(node.reads) - Counter(sizes))
