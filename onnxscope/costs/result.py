"""`info`: what a model is and what it costs, without a run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from types import MappingProxyType
from typing import Any

from onnxscope.costs import wording
from onnxscope.costs.amounts import UNKNOWN, Amount, Figure
from onnxscope.costs.caches import cache_bytes_per_token
from onnxscope.costs.counting import Tally
from onnxscope.costs.estimate import Estimate, estimate
from onnxscope.costs.peaks import highest
from onnxscope.display import Block, Displayable, count, join_words
from onnxscope.findings import SCHEMA, Finding, errors_first, has_error
from onnxscope.graph import Graph, Node, ValueType
from onnxscope.graph.analysis import (
    TREE_OPS,
    Scope,
    Weight,
    module_by_node,
    weights_of,
    with_outer_modules,
)
from onnxscope.incomplete import collect_incomplete
from onnxscope.runtime import ModelLike, load
from onnxscope.shapes import Settings, clash_findings
from onnxscope.shapes.algebra import Dim, symbols_of


@dataclass(frozen=True, slots=True)
class Cost:
    """What a node, a module or all the nodes of an op cost.

    `other_elements` are those computed by ops that have no multiply-adds. `activation_bytes` are
    all that the nodes write, whether or not they are live at once.
    """

    parameters: int
    weight_bytes: int
    macs: Figure
    other_elements: Figure
    activation_bytes: Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Info(Displayable):
    """A model's description and costs. Get one from `onnxscope.info`.

    A figure is an integer once its dims are bound, and otherwise the text of an expression.

    Attributes:
        dims: The sizes that were bound.
        peak_activation_bytes: The most bytes of inputs and activations that are live at once.
        peaks: The live bytes at that node, by its id; or at several, if the dims decide among them.
        cache_bytes_per_token: For one sequence of a decoder. None for any other model.
        notes: What was assumed, and what could not be counted.

    >>> from onnxscope import example
    >>> costs = onnxscope.info(example("cnn.onnx"))
    >>> costs.parameters, costs.ops["Conv"].macs
    """

    graph: Graph
    dims: Mapping[str, int | tuple[int, ...]]
    inputs: Mapping[str, ValueType]
    outputs: Mapping[str, ValueType]
    parameters: int
    weight_bytes: int
    macs: Figure
    other_elements: Figure
    activation_bytes: Figure
    input_bytes: Figure
    peak_activation_bytes: Figure
    peaks: Mapping[str, Figure]
    cache_bytes_per_token: Figure | None
    unbound_dims: tuple[str, ...]
    notes: tuple[str, ...]
    findings: tuple[Finding, ...]
    _entries: Sequence[_Entry]

    def __repr__(self) -> str:
        return f"<Info of {self.graph.name!r}: {count(self.parameters, 'parameter')}>"

    @property
    def ok(self) -> bool:
        """False if the model cannot run at the sizes that were bound."""
        return not has_error(self.findings)

    @property
    def metadata(self) -> Mapping[str, str]:
        """The model's `metadata_props`, by key."""
        return self.graph.metadata

    @property
    def peak_node(self) -> str | None:
        """The id of the node at the peak of live memory; None while the dims decide it."""
        return next(iter(self.peaks)) if len(self.peaks) == 1 else None

    @cached_property
    def modules(self) -> Mapping[str, Cost]:
        """By path, such as `encoder/layer.0`, each with the modules inside it."""
        members: dict[Scope, list[_Entry]] = {
            s: [] for s in with_outer_modules(e.module for e in self._entries)
        }
        for entry in self._entries:
            for depth in range(len(entry.module)):
                members[entry.module[: depth + 1]].append(entry)
        return MappingProxyType({"/".join(scope): _total(held) for scope, held in members.items()})

    @cached_property
    def nodes(self) -> Mapping[str, Cost]:
        """By id, the nodes that cost anything. A shared weight belongs to its first reader."""
        return _grouped((entry.node.id, entry) for entry in self._entries if entry.node)

    @cached_property
    def ops(self) -> Mapping[str, Cost]:
        """By op type."""
        return _grouped((entry.node.op_type, entry) for entry in self._entries if entry.node)

    def describe(self) -> Sequence[Block]:
        return wording.describe(self)

    def to_dict(self) -> dict[str, Any]:
        """Convert it to plain data.

        Returns:
            The JSON report of `onnxscope info`.

        >>> costs.to_dict()["macs"]
        """
        figures = [field.name for field in fields(Cost)]
        figures += ["input_bytes", "peak_activation_bytes", "peak_node", "cache_bytes_per_token"]
        return {
            "schema": SCHEMA,
            "model": self.graph.name,
            "producer": self.graph.exporter or None,
            "ir_version": self.graph.ir_version,
            "opsets": {domain or "ai.onnx": n for domain, n in self.graph.opsets.items()},
            "metadata": dict(self.metadata),
            "inputs": {name: type.to_dict() for name, type in self.inputs.items()},
            "outputs": {name: type.to_dict() for name, type in self.outputs.items()},
            "dims": {name: v if isinstance(v, int) else list(v) for name, v in self.dims.items()},
            "unbound_dims": list(self.unbound_dims),
            **{name: getattr(self, name) for name in figures},
            "peaks": dict(self.peaks),
            "modules": {name: asdict(cost) for name, cost in self.modules.items()},
            "ops": {name: asdict(cost) for name, cost in self.ops.items()},
            "notes": list(self.notes),
            "findings": [finding.to_dict() for finding in self.findings],
        }


def info(model: ModelLike, *, dims: Settings | None = None) -> Info:
    """A model's interface, parameters, multiply-adds and memory. Nothing is run.

    Args:
        model: Anything that `load` takes. Its weights are not read.
        dims: Sizes for dims, or shapes for whole inputs, as for `infer_shapes`. It also takes a
            size that depends on values, by the name that the figures give it, such as `n_boxes`.

    Returns:
        The figures, in all and by module. Sizes that cannot work are among its `findings`.

    >>> from onnxscope import example
    >>> onnxscope.info(example("frozen_batch.onnx"), dims={"batch": 1}).macs
    """
    graph = load(model).root
    with collect_incomplete() as incomplete:
        counted = estimate(graph, dims)
    analysis, sizes, tally = counted.analysis, counted.sizes, counted.tally
    entries = _entries(graph, tally, weights_of(graph))
    fed = Amount(sizes.bytes(tensor.id) for tensor in graph.inputs)
    peaks = {node.id: live.figure() for node, live in highest(tally.moments, counted.typical)}
    highs = list(dict.fromkeys(peaks.values())) or [fed.figure()]
    used = fed.plus(Amount(d for e in entries for d in (e.macs, e.activation_bytes))).symbols
    types = sizes.analysis.types
    return Info(
        graph=graph,
        dims=MappingProxyType(counted.dims),
        inputs=MappingProxyType({tensor.name: types[tensor.id] for tensor in graph.inputs}),
        outputs=MappingProxyType({tensor.name: types[tensor.id] for tensor in graph.outputs}),
        **asdict(_total(entries)),
        input_bytes=fed.figure(),
        peak_activation_bytes=highs[0] if len(highs) == 1 else f"max({', '.join(map(str, highs))})",
        peaks=MappingProxyType(peaks),
        cache_bytes_per_token=cache_bytes_per_token(sizes),
        unbound_dims=tuple(name for name in counted.typical if name in used),
        notes=tuple(_notes(counted, used)),
        findings=errors_first([*clash_findings(analysis), *incomplete]),
        _entries=entries,
    )


@dataclass(frozen=True, slots=True)
class _Entry:
    """One weight, or one node's work."""

    node: Node | None
    module: Scope
    parameters: int = 0
    weight_bytes: int = 0
    macs: Dim = 0
    other_elements: Dim = 0
    activation_bytes: Dim = 0


def _entries(graph: Graph, tally: Tally, weights: Sequence[Weight]) -> list[_Entry]:
    """In running order."""
    modules = module_by_node(graph)
    by_reader: dict[Node | None, list[_Entry]] = defaultdict(list)
    for weight in weights:
        module = modules[weight.reader] if weight.reader else ()
        by_reader[weight.reader].append(
            _Entry(weight.reader, module, weight.parameters, weight.bytes)
        )
    entries = []
    for node in graph.walk():
        entries += by_reader.get(node, [])
        if node in tally.nodes:
            entries.append(_Entry(node, modules[node], 0, 0, *tally.nodes[node]))
    return entries + by_reader[None]


def _total(entries: Sequence[_Entry]) -> Cost:
    return Cost(
        sum(entry.parameters for entry in entries),
        sum(entry.weight_bytes for entry in entries),
        Amount(entry.macs for entry in entries).figure(),
        Amount(entry.other_elements for entry in entries).figure(),
        Amount(entry.activation_bytes for entry in entries).figure(),
    )


def _grouped(pairs: Iterable[tuple[str, _Entry]]) -> Mapping[str, Cost]:
    groups = defaultdict(list)
    for key, entry in pairs:
        groups[key].append(entry)
    return MappingProxyType({key: _total(entries) for key, entries in groups.items()})


def _notes(counted: Estimate, used: set[str]) -> Iterator[str]:
    """What most limits the figures comes first, since the screen shows only a few."""
    sizes, tally, graph = counted.sizes, counted.tally, counted.analysis.graph
    yield from (f"The model is broken: {fault.message}" for fault in graph.faults[:1])
    unknown = [node for node, cost in tally.nodes.items() if UNKNOWN.symbols <= symbols_of(*cost)]
    if unknown:
        names = join_words((f"{node.op_type} {node.label!r}" for node in unknown), most=3)
        yield f"unknown stands for what could not be counted, at {names}."
    yield from tally.branch_notes
    if sizes.analysis.clashes and not counted.analysis.clashes:
        label = graph.node(sizes.analysis.clashes[0].node).label
        yield f"The branches that are counted cannot run at these sizes: {label!r} would fail."
    yield from tally.notes
    for name, symbol in sizes.analysis.symbols.items():
        if name in used and symbol.origin != "input":
            why = "depends on values" if symbol.origin == "data" else "could not be inferred"
            yield f"{name} is axis {symbol.axis} of {symbol.tensor!r}, which {why}."
    if any(node in TREE_OPS for node in tally.nodes):
        yield "A tree has no multiply-adds. Its parameters are its thresholds and leaf values."
    types = (sizes.facts(id) for id, t in graph.all_tensors.items() if t.stored is None)
    if any(f.dtype == "string" or "map" in (f.kind, f.element and f.element.kind) for f in types):
        yield "Text and maps have no fixed size, and are not among the activation bytes."
