"""Kernel time in an optimized session, mapped back to the user's nodes."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from types import MappingProxyType
from typing import Any, cast

from onnxscope.display import Block, Fields, Heading, Span, Table, Text, count, join_words
from onnxscope.errors import ModelError, OnnxscopeError
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import ANY_CONV_OPS, ANY_MATMUL_OPS, fusable_patterns
from onnxscope.inputs import Value
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.kernel_origins import kernel_origins, named_after, nearest_origins
from onnxscope.runtime.options import Options
from onnxscope.runtime.ort.executor import AnySession, open_model
from onnxscope.runtime.ort.optimizers import optimized_graph
from onnxscope.runtime.profile import MOST_ROWS, Profile, time_text
from onnxscope.transforms import with_every_node_named

# The first run pays for fresh memory, and the second for the memory plan made from the first.
_WARM_UP_RUNS, _TIMED_RUNS = 2, 5
_MOST_FUSIONS, _MOST_MODULES = 6, 8
_PRODUCTS = ANY_CONV_OPS | ANY_MATMUL_OPS


@dataclass(frozen=True, slots=True)
class Kernel:
    """A node of the optimized graph. `nodes` are the ids of the user's nodes whose work it does."""

    name: str
    op_type: str
    seconds: float
    calls: int
    nodes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Unfused:
    """A `pattern` that still runs op by op. `node` is the id of the node at its heart."""

    pattern: str
    node: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OptimizedProfile(Profile):
    """The median of `runs` runs of the graph that onnxruntime makes at the `optimization` level.

    A fused kernel's time goes to its matrix products or convolution, or else to one of its nodes.
    `removed` are the nodes that no kernel stands for. `removed` and `unfused` are None if
    onnxruntime could not write the optimized graph out; kernels are then matched by name alone.
    """

    is_optimized = True
    optimization: str
    runs: int
    kernels: tuple[Kernel, ...]
    removed: tuple[str, ...] | None
    unfused: tuple[Unfused, ...] | None

    @property
    def total(self) -> float:
        """The seconds of all kernels together."""
        return sum(kernel.seconds for kernel in self.kernels)

    @property
    def fused(self) -> tuple[Kernel, ...]:
        """The kernels that do the work of several nodes."""
        return tuple(kernel for kernel in self.kernels if len(kernel.nodes) > 1)

    @property
    def measured(self) -> str:
        """Which session was timed, in words."""
        return f"optimized session (level {self.optimization}), median of {self.runs} runs"

    def describe(self) -> Sequence[Block]:
        slowest = sorted(self.kernels, key=lambda kernel: -kernel.seconds)[:MOST_ROWS]
        rows: list[list[Text]] = [
            [*self._shares(k.seconds), f"{k.calls:,}", k.op_type, self._label(k)] for k in slowest
        ]
        # A module that only wraps another would repeat its row.
        innermost = {seconds: name for name, seconds in self.by_module().items()}
        modules = [[*self._shares(s), name] for s, name in list(innermost.items())[:_MOST_MODULES]]
        by_module = Table(["time", "share", "module"], modules, numeric=(0, 1))
        size = f"{time_text(self.total)} in {count(len(self.kernels), 'kernel')}"
        return [
            Heading(f"Kernel time, {self.measured}: {size}"),
            Table(["time", "share", "calls", "kernel", "node"], rows, numeric=(0, 1, 2)),
            *([Heading("By module"), by_module] if modules else ()),
            Heading("What the optimizer did"),
            Fields(self._changes()),
        ]

    def to_dict(self) -> dict[str, Any]:
        def listed(kernels: Sequence[Kernel]) -> list[dict[str, Any]]:
            return [{**asdict(kernel), "nodes": list(kernel.nodes)} for kernel in kernels]

        return {
            **super().to_dict(),
            "optimization": self.optimization,
            "runs": self.runs,
            "kernels": listed(self.kernels),
            "fused": listed(self.fused),
            "removed": None if self.removed is None else list(self.removed),
            "unfused": None if self.unfused is None else list(map(asdict, self.unfused)),
        }

    def _label(self, kernel: Kernel) -> Text:
        if not kernel.nodes:
            return [Span(kernel.name, "name"), " (inserted)"]
        nodes = list(map(self.graph.node, kernel.nodes))
        first, others = _charged(kernel.op_type, nodes)[0], len(nodes) - 1
        return [Span(first.id, "name"), f" and {others} more" if others else ""]

    def _changes(self) -> list[tuple[str, Text]]:
        if self.removed is None or self.unfused is None:
            return [("unknown", "onnxruntime could not write the optimized graph out")]

        def ops(ids: Sequence[str]) -> Counter[str]:
            return Counter(self.graph.node(id).op_type for id in ids)

        fusions = Counter(
            (k.op_type, join_words(ops(k.nodes), most=8), len(k.nodes)) for k in self.fused
        )
        fused = [
            f"{op_type} x{times}, from {size} nodes: {parts}"
            for (op_type, parts, size), times in fusions.most_common()
        ]
        if len(fused) > _MOST_FUSIONS:
            fused[_MOST_FUSIONS - 1 :] = [f"and {len(fused) - _MOST_FUSIONS + 1} more kinds"]
        removed = join_words(f"{op} x{n:,}" for op, n in ops(self.removed).most_common())
        rows: list[tuple[str, Text]] = [
            ("" if at else "fused", line) for at, line in enumerate(fused or ["nothing"])
        ]
        rows.append(("removed", removed or "nothing"))
        for pattern, times in Counter(left.pattern for left in self.unfused).items():
            first = next(left.node for left in self.unfused if left.pattern == pattern)
            rows.append(("not fused", [f"{pattern} x{times}, first at ", Span(first, "name")]))
        return rows


def measure_optimized(
    graph: Graph, feeds: Mapping[str, Value], options: Options
) -> OptimizedProfile:
    """Profile the whole model at the options' level, or else at onnxruntime's default, "all"."""
    level = "all" if options.optimization == "none" else options.optimization
    options = replace(options, optimization=level)
    try:
        optimized = with_every_node_named(optimized_graph(graph, options))
    except (ExecutionError, ModelError):  # A provider that compiles its nodes cannot save them.
        optimized = None
    if optimized is None:
        return _matched_by_name(graph, _median_times(graph, feeds, options), level)
    # The profiler tells kernels apart only by name, so the optimized graph runs with ours.
    times = _median_times(optimized, feeds, replace(options, optimization="none"))
    origins = kernel_origins(graph, optimized)
    timed = [
        (Kernel(n.name, n.op_type, *times[n.name], _ids(origins[n])), nearest_origins(n, origins))
        for n in optimized.walk()
        if n.name in times and not n.bodies  # A Loop's own event covers those of its body.
    ]
    kept = {node for nodes in origins.values() for node in nodes}
    kept.update(
        n for call in list(kept) if call.is_call for b in call.bodies.values() for n in b.walk()
    )
    # A branch that was not taken has no part in the profile.
    ran = {graph, *(node.graph for _, nodes in timed for node in nodes)}
    gone = (
        n for n in graph.walk() if n.graph in ran and not (n in kept or n.is_constant or n.bodies)
    )
    unfused = (
        Unfused(pattern.kind, node.id)
        for pattern in fusable_patterns(optimized)
        if pattern.node.name in times
        for node in _namesake(pattern.node.op_type, nearest_origins(pattern.node, origins))
    )
    return _profile(graph, timed, level, removed=_ids(list(gone)), unfused=tuple(unfused))


def _median_times(
    graph: Graph, feeds: Mapping[str, Value], options: Options
) -> dict[str, tuple[float, int]]:
    """By kernel name: the median of its seconds in a run, and its calls in a run."""
    try:
        session = open_model(graph, options, profile=True)
        fed = {t.name: feeds[t.name] for t in (*graph.inputs, *graph.defaults) if t.name in feeds}
        for _ in range(_WARM_UP_RUNS + _TIMED_RUNS):
            session.run(fed)
        runs = cast(AnySession, session).kernel_times()[_WARM_UP_RUNS:]
    except ExecutionError as error:
        raise OnnxscopeError(f"The optimized session cannot be profiled: {error}") from None
    if len(runs) < _TIMED_RUNS:
        raise OnnxscopeError("The model makes more kernel calls than onnxruntime's profiler keeps.")
    microseconds: dict[str, list[int]] = defaultdict(lambda: [0] * len(runs))
    calls: Counter[str] = Counter()
    for at, kernels in enumerate(runs):
        for event, duration in kernels:
            microseconds[event][at] += duration
            calls[event] += 1
    return {
        event.removesuffix("_kernel_time"): (
            statistics.median(each) / 1e6,
            -(-calls[event] // len(runs)),
        )
        for event, each in microseconds.items()
    }


def _matched_by_name(
    graph: Graph, times: Mapping[str, tuple[float, int]], level: str
) -> OptimizedProfile:
    timed: list[tuple[Kernel, Sequence[Node]]] = []
    for name, (seconds, calls) in times.items():
        id = named_after(graph, name)
        nodes = [graph.producers.get(id) or graph.node(id)] if id else []
        if not any(node.bodies for node in nodes):
            op_type = nodes[0].op_type if nodes else "?"
            timed.append((Kernel(name, op_type, seconds, calls, _ids(nodes)), nodes))
    return _profile(graph, timed, level, removed=None, unfused=None)


def _profile(
    graph: Graph, timed: Sequence[tuple[Kernel, Sequence[Node]]], level: str, **changes: Any
) -> OptimizedProfile:
    seconds: dict[str, float] = {}
    calls: dict[str, int] = {}
    for kernel, nodes in timed:
        charged = _charged(kernel.op_type, nodes)
        for node in charged:
            seconds[node.id] = seconds.get(node.id, 0.0) + kernel.seconds / len(charged)
            calls[node.id] = max(calls.get(node.id, 0), kernel.calls)
    return OptimizedProfile(
        graph,
        MappingProxyType(seconds),
        MappingProxyType(calls),
        optimization=level,
        runs=_TIMED_RUNS,
        kernels=tuple(kernel for kernel, _ in timed),
        **changes,
    )


def _charged(op_type: str, nodes: Sequence[Node]) -> Sequence[Node]:
    """Those of a kernel's nodes that get its time."""
    return [node for node in nodes if node in _PRODUCTS] or _namesake(op_type, nodes)


def _namesake(op_type: str, nodes: Sequence[Node]) -> Sequence[Node]:
    """The node whose op a kernel is named after, as QLinearAdd is after Add; or else the last."""
    return [node for node in nodes if op_type.endswith(node.op_type)][-1:] or nodes[-1:]


def _ids(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(node.id for node in nodes)
