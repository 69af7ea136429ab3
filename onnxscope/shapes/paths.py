"""For each symbol, the way back from any tensor that has it to the place where it was born."""

from collections.abc import Iterator

from onnxscope.graph import Graph
from onnxscope.graph.analysis import edges_into
from onnxscope.shapes.algebra import symbols_of
from onnxscope.shapes.algebra.reals import Ratio
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.facts import Facts

# Stands for a missing rank, which spreads from one node as a symbol does.
NO_RANK = "?"


def steps_back(analysis: Analysis) -> dict[str, dict[str, str]]:
    """`{symbol: {tensor: the tensor that it got the symbol from}}`, along shortest paths."""
    steps: dict[str, dict[str, str]] = {}
    depths: dict[str, dict[str, int]] = {}
    known: dict[object, frozenset[str]] = {}
    for id in _in_running_order(analysis.graph):
        facts = analysis.facts.get(id, Facts())
        key = (facts.shape, facts.values) if facts.kind == "tensor" else id
        if key not in known:
            known[key] = _carried(facts)
        sources = [edge[0] for edge in edges_into(analysis.graph, id)] if known[key] else []
        for name in known[key]:
            depth = depths.setdefault(name, {})
            nearest = min(filter(depth.__contains__, sources), key=depth.__getitem__, default=None)
            depth[id] = 0 if nearest is None else depth[nearest] + 1
            if nearest is not None:
                steps.setdefault(name, {})[id] = nearest
    return steps


def _carried(facts: Facts) -> frozenset[str]:
    parts = (
        p for v in facts.values or () for p in ((v.over, v.under) if isinstance(v, Ratio) else (v,))
    )
    names = frozenset(symbol.name for symbol in symbols_of(*facts.dims(), *parts))
    return names | {NO_RANK} if facts.kind == "tensor" and facts.shape is None else names


def _in_running_order(graph: Graph) -> Iterator[str]:
    """The inputs and computed tensors, with those of a subgraph before its owner's outputs."""
    yield from (tensor.id for tensor in graph.inputs)
    for node in graph.nodes:
        for subgraph in node.bodies.values():
            yield from _in_running_order(subgraph)
        if node.inputs or node.bodies:
            yield from filter(None, node.outputs)
