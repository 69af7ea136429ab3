"""For each symbol, the way back from any tensor that has it to the place where it was born."""

from collections.abc import Iterator

from onnxscope.graph import Graph, Node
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
    for id, sources in _flow(analysis.graph):
        facts = analysis.facts.get(id, Facts())
        key = (facts.shape, facts.values) if facts.kind == "tensor" else id
        if key not in known:
            known[key] = _carried(facts)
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


def _flow(graph: Graph, owner: Node | None = None) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Each input and computed tensor, in running order, with those that it is made from."""
    for tensor in graph.inputs:
        yield tensor.id, (tensor.bound_to,) if tensor.bound_to else owner.inputs if owner else ()
    for node in graph.nodes:
        sources = node.inputs
        for body in node.bodies.values():
            yield from _flow(body, node)
            sources += (*node.captures, *(tensor.id for tensor in body.outputs))
        if sources:
            yield from ((id, sources) for id in node.outputs if id)
