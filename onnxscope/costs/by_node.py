"""Each node's costs as plain numbers, for coloring a drawing."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from onnxscope.costs.estimate import Estimate, estimate
from onnxscope.graph import Graph
from onnxscope.graph.analysis import weights_of
from onnxscope.runtime import Run
from onnxscope.shapes import Settings
from onnxscope.shapes.algebra import Dim, evaluate, symbols_of


@dataclass(frozen=True, slots=True)
class NodeNumbers:
    """Each figure is by node id, without the zeros. None is a cost that is unknown.

    `dims` were bound, and `assumed` are the sizes made up for the input dims that were not.
    """

    macs: Mapping[str, int | None]
    weight_bytes: Mapping[str, int | None]
    activation_bytes: Mapping[str, int | None]
    dims: Mapping[str, int | tuple[int, ...]]
    assumed: Mapping[str, int]
    notes: tuple[str, ...]


def numbers_by_node(graph: Graph, dims: Settings | None) -> NodeNumbers:
    """The costs at these dims, and at small sizes that work for the others."""
    return _numbers(estimate(graph, dims), {})


def numbers_in_run(run: Run) -> NodeNumbers:
    """The costs at the sizes of a run, along the branches that it took.

    Raises OnnxscopeError if its inputs contradict their declared shapes.
    """
    graph = run.graph
    fed = {t.id: run.type(t.id).shape for t in graph.inputs if t.id in run}
    dims = {id: tuple(map(int, shape)) for id, shape in fed.items() if shape}  # type: ignore[arg-type]
    counted = estimate(graph, dims, dict(_taken_branches(run)))
    seen = {}
    for name, symbol in counted.sizes.analysis.symbols.items():
        shape = run.type(symbol.tensor).shape if symbol.tensor in run else None
        if shape and symbol.axis < len(shape) and isinstance(size := shape[symbol.axis], int):
            seen[name] = size
    return _numbers(counted, seen)


def _taken_branches(run: Run) -> Iterator[tuple[str, str]]:
    for node in (node for node in run.graph.walk() if node.standard_op == "If"):
        ran = [
            name
            for name, body in node.bodies.items()
            if any(run.status(inner) != "not run" for inner in body.nodes if not inner.is_constant)
        ]
        if len(ran) == 1:
            yield node.id, ran[0]


def _numbers(counted: Estimate, seen: Mapping[str, int]) -> NodeNumbers:
    analysis, costs = counted.analysis, counted.tally.nodes
    used = {symbol.name for cost in costs.values() for symbol in symbols_of(*cost)} - set(seen)
    wanted = {
        name: 1 if analysis.symbols[name].axis == 0 else counted.typical[name]
        for name in analysis.limits
        if name in used
    }
    working = (wanted and analysis.nearest_sizes(wanted)) or wanted
    assumed = {name: working[name] for name in wanted}
    sizes = {**assumed, **seen}

    def numbers(dims: Mapping[str, Dim]) -> dict[str, int | None]:
        values = {dim: evaluate(dim, sizes) for dim in set(dims.values())}
        return {id: values[dim] for id, dim in dims.items() if values[dim] != 0}

    weights: Counter[str] = Counter()
    for weight in weights_of(analysis.graph):
        weights.update({weight.reader.id: weight.bytes} if weight.reader else {})
    return NodeNumbers(
        macs=numbers({node.id: cost.macs for node, cost in costs.items()}),
        weight_bytes=numbers(weights),
        activation_bytes=numbers({node.id: cost.activation_bytes for node, cost in costs.items()}),
        dims=counted.dims,
        assumed=assumed,
        notes=(*counted.tally.branch_notes, *counted.tally.notes),
    )
