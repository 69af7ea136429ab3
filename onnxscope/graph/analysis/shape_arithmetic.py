"""Finds the nodes that only work out sizes, which the inspector can hide."""

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis.dependence import Dependence, dependence_of
from onnxscope.graph.analysis.ops import operand_role


def shape_arithmetic_nodes(graph: Graph) -> set[Node]:
    """The nodes of this graph that read only shapes and constants, and give only sizes."""
    found: set[Node] = set()
    levels = dependence_of(graph)
    as_data = {tensor.id for tensor in graph.outputs}
    as_size: set[str] = set()
    for node in reversed(graph.nodes):
        if (
            node.bodies
        ):  # A trip count or a condition is part of the model's logic, and stays in view.
            found.update(*map(shape_arithmetic_nodes, node.bodies.values()))
            as_data.update(node.reads)
            continue
        gives_sizes = as_data.isdisjoint(node.outputs) and not as_size.isdisjoint(node.outputs)
        if (
            gives_sizes
            and node.inputs
            and all(levels[id] < Dependence.VALUES for id in node.outputs if id)
        ):
            found.add(node)
            as_size.update(node.inputs)
            continue
        for position, id in enumerate(node.inputs):
            (as_size if operand_role(node, position) in ("size", "setting") else as_data).add(id)
    return found
