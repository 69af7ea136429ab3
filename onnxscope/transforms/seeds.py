"""Seeds a model's random nodes, so that two runs can be compared."""

from onnx import helper

from onnxscope.graph import Graph
from onnxscope.graph.analysis import MAYBE_RANDOM_OPS
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.rewriting import find_node, reindexed


def with_seeds(graph: Graph) -> Graph:
    """The model with each random node seeded, so that two versions draw alike."""
    random = [node for node in graph.walk() if node in MAYBE_RANDOM_OPS]
    if not random:
        return graph
    model = copy_proto(graph)
    for node in random:
        takes_seed = node.schema and "seed" in node.schema.attributes
        attributes = find_node(model, node).attribute
        if takes_seed and all(attribute.name != "seed" for attribute in attributes):
            seed = 1 if "Dropout" in node.op_type else 1.0  # Only the dropouts take an integer.
            attributes.append(helper.make_attribute("seed", seed))
    return reindexed(graph, model)
