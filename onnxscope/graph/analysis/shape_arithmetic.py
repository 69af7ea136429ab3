"""Finds the nodes that only work out sizes, which the inspector can hide."""

from collections import Counter

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis.dependence import Dependence, dependence_of
from onnxscope.graph.analysis.ops import operands


def shape_arithmetic_nodes(graph: Graph) -> set[Node]:
    """The nodes of this graph that read only shapes and constants, and give only sizes."""
    found: set[Node] = set()
    levels = dependence_of(graph)
    as_data = {tensor.id for tensor in graph.outputs}
    as_size: set[str] = set()
    for node in reversed(graph.nodes):
        gives_sizes = as_data.isdisjoint(node.outputs) and not as_size.isdisjoint(node.outputs)
        for subgraph in node.bodies.values():
            found |= shape_arithmetic_nodes(subgraph)
        is_derived = node.inputs and not node.bodies
        if (
            gives_sizes
            and is_derived
            and all(levels[id] < Dependence.VALUES for id in node.outputs if id)
        ):
            found.add(node)
            as_size.update(node.inputs)
            continue
        # A trip count or a condition is part of the model's logic, and stays in view.
        sizes = [] if node.bodies else operands(node, "size", "setting")
        as_size.update(sizes)
        as_data.update(Counter(node.reads) - Counter(sizes))
    return found
