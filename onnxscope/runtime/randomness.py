"""Which nodes may give another result when they run again."""

from onnxscope.graph import Node
from onnxscope.graph.analysis import RANDOM_OPS

_BUILT_IN_DOMAINS = frozenset({"", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc"})


def may_be_random(node: Node) -> bool:
    """A random op, or a Dropout with a training flag that is not a stored false."""
    if node.standard_op == "Dropout" and node.input(2):
        flag = node.graph.tensor(node.input(2)).origin
        return flag.stored is None or flag in flag.graph.defaults or bool(flag.value().any())
    return node in RANDOM_OPS


def is_repeatable(node: Node) -> bool:
    if node.bodies:
        return all(is_repeatable(inner) for body in node.bodies.values() for inner in body.nodes)
    # ScatterND's threads race where an index repeats. A custom op may do anything.
    unsure = node.standard_op == "ScatterND" or node.domain not in _BUILT_IN_DOMAINS
    return not (unsure or may_be_random(node))
