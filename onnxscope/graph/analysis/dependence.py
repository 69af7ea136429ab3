"""What each tensor's values can depend on, from the graph alone."""

from collections.abc import Mapping
from enum import IntEnum
from weakref import WeakKeyDictionary

from onnxscope.graph.graph import Graph

RANDOM_OPS = frozenset(
    {
        "Bernoulli",
        "Multinomial",
        "RandomNormal",
        "RandomNormalLike",
        "RandomUniform",
        "RandomUniformLike",
    }
)


class Dependence(IntEnum):
    CONSTANT = 0
    SIZES = 1  # On the shapes of tensors, too.
    VALUES = 2  # On fed values, or random ones, too.


_known: WeakKeyDictionary[Graph, dict[str, Dependence]] = WeakKeyDictionary()


def dependence_of(graph: Graph) -> Mapping[str, Dependence]:
    """By tensor id, for the whole model."""
    if graph.root not in _known:
        levels = dict.fromkeys(graph.index.tensors, Dependence.CONSTANT)
        _mark(graph.root, levels, Dependence.VALUES)
        _known[graph.root] = levels
    return _known[graph.root]


def _mark(graph: Graph, levels: dict[str, Dependence], of_inputs: Dependence) -> None:
    for tensor in graph.inputs:
        levels[tensor.id] = levels[tensor.bound_to] if tensor.bound_to else of_inputs
    for node in graph.nodes:
        level = max((levels[id] for id in node.reads), default=Dependence.CONSTANT)
        for body in node.bodies.values():
            _mark(body, levels, max(level, Dependence.SIZES))
            level = max([level, *(levels[tensor.id] for tensor in body.outputs)])
        if node.op_type in ("Shape", "Size"):
            level = min(level, Dependence.SIZES)
        elif node.op_type in RANDOM_OPS:
            level = Dependence.VALUES
        levels.update({id: level for id in node.outputs if id})
