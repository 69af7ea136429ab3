"""Each node's own error: what it adds when it is given the reference's inputs."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from onnxscope.comparison.diff.run_diff import Change
from onnxscope.comparison.effects import EffectMeter
from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Alignment
from onnxscope.comparison.quantization import real_slot, repeats_rounding
from onnxscope.comparison.rerunning import Anchor, Group, Rerunner, converted
from onnxscope.comparison.tensor_differences import Difference, Gauge
from onnxscope.comparison.value_patterns import pattern_of
from onnxscope.display import ProgressBar, jsonable
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Address, Node, is_float
from onnxscope.graph.analysis import CLAMP_OPS, DEQUANTIZE_OPS, ML, QUANTIZE_OPS, upstream
from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError, may_be_random
from onnxscope.verification import (
    FLOAT32,
    Metrics,
    coarsest,
    incomparable,
    measure,
    metric_fields,
)

_MOST_ITERATIONS = 32
_MOST_PATTERNS = 5
_NOT_WORTH_LISTING_DB = 110.0
# An error that the next node makes ten times smaller in power, and that the reference's own value
# would make ten times larger there, is no error: the two tensors mean different things.
_REFUTES_DB = 10.0
# Each effect takes a run of the reference. Unasked, they may compute this many bytes in all.
_EFFECT_BYTES, _LEAST_EFFECTS, _MOST_EFFECTS = 4e9, 6, 64
_NEAREST_TO_OUTPUT = 16
# Parts of names, so that fused and quantized variants count. They only choose a group's label.
_HEAVY = re.compile("MatMul|Conv|Gemm|Attention|LSTM|GRU|Norm(?!alizer)|Softmax")


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Blame:
    """The error that one node adds, apart from what it inherits.

    Where the reference lacks the tensors in between, `nodes` is a group that is judged as one,
    and `node` is the likeliest of them. It is `significant` if rounding does not explain it.
    `effect_snr_db` is the SNR of the outputs if this were the only error.
    """

    node: str
    node_id: str
    op_type: str
    nodes: tuple[str, ...]
    tensor: str
    reference_node: str | None
    own: Metrics
    total_snr_db: float
    inherited_snr_db: float
    significant: bool
    pattern: str | None = None
    effect_snr_db: float | None = None

    def __repr__(self) -> str:
        return f"<Blame {self.op_type} {self.node!r}: {self.own_snr_db:.1f} dB>"

    @property
    def own_snr_db(self) -> float:
        """The SNR of the error that it adds, in decibels. Lower is worse."""
        return self.own.scaled_snr_db

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        plain = {name: getattr(self, name) for name in self.__slots__}
        return jsonable({"node": self.node, "own_snr_db": self.own_snr_db, **plain})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Blame":
        """Internal: the inverse of `to_dict`."""
        plain = {name: data[name] for name in cls.__slots__}
        plain |= {k: float(v) for k, v in plain.items() if k.endswith("_db") and v is not None}
        own = Metrics(**metric_fields(data["own"]))
        return cls(**{**plain, "nodes": tuple(data["nodes"]), "own": own})


class Blamer:
    """`unchanged` nodes are known to compute just what the reference's do, and are not rerun.

    `ranked` adds to `refuted` the tensors that prove to be paired wrongly, such as one whose
    channels were rescaled, with the inverse folded into the next weight.
    """

    def __init__(
        self,
        ours: Structure,
        alignment: Alignment,
        differences: Mapping[Address, Difference],
        gauge: Gauge,
        changes: Sequence[Change] = (),
        unchanged: Collection[str] = (),
    ) -> None:
        self._ours, self._alignment, self._differences = ours, alignment, differences
        self._gauge, self._unchanged = gauge, unchanged
        self._changed = {c.node for c in changes if c.node and c.kind != "added" and not c.rounding}
        self._rerunner = Rerunner(ours.run, self._anchor)
        self.refuted: set[Address] = set()

    def ranked(self) -> list[Blame]:
        suspects = list(self._suspects())
        worst: dict[str, Blame] = {}
        with ProgressBar("Blaming", len(suspects), enabled=self._ours.run.options.progress) as bar:
            for address in suspects:
                if blame := self._blame(address):
                    worst[blame.node_id] = min(
                        worst.get(blame.node_id, blame), blame, key=self._use
                    )
                bar.done += 1
        refuted = set(map(str, self.refuted))
        worst = {id: blame for id, blame in worst.items() if blame.tensor not in refuted}
        for blame in [blame for blame in worst.values() if blame.significant]:
            # Its fault also shows in each Loop, If or call around it.
            for frame in self._ours.graph.node(blame.node_id).frames():
                if frame.node_id not in self._changed:
                    worst.pop(frame.node_id or "", None)
        ranked = sorted([*worst.values(), *self._failures()], key=_rank)
        return [
            self._with_pattern(blame) if at < _MOST_PATTERNS and blame.significant else blame
            for at, blame in enumerate(ranked)
        ]

    def with_effects(
        self,
        ranked: Sequence[Blame],
        chosen: Collection[Blame] | None = None,
        outputs: Collection[str] | None = None,
    ) -> list[Blame]:
        """Put each node's own result alone into the reference, and rank by what its outputs become.

        Only the `chosen` nodes are tried, and only these `outputs` of the reference are judged.
        """
        theirs, graph = self._alignment.theirs, self._ours.graph
        if theirs is None or not theirs.run.is_live:
            raise OnnxscopeError(
                "Effects need a reference that can be run again: an ONNX model, without optimization."
            )
        tried = [b for b in (ranked if chosen is None else chosen) if b.own.problem is None]
        names = {b.tensor: self._alignment.pairs[graph.address(b.tensor)][0].name for b in tried}
        reference, effects = theirs.run, {}

        def own_value(tensor: str) -> Value:
            value = self._own_value(graph.address(tensor))
            return converted(value, reference.type(names[tensor]).dtype)

        with ProgressBar("Effects", len(names), enabled=self._ours.run.options.progress) as bar:
            for tensor, level in EffectMeter(reference, outputs).measure(names, own_value):
                effects[tensor] = level
                bar.done += 1
        found = [replace(blame, effect_snr_db=effects.get(blame.tensor)) for blame in ranked]
        return sorted(found, key=_rank_by_effect)

    def worth_trying(self, ranked: Sequence[Blame]) -> list[Blame]:
        """The nodes whose effects are measured unasked, because own error would mislead.

        Static quantization gives most nodes about the same own error, and a node that wipes out a
        channel of small values has hardly any.
        """
        theirs, graph = self._alignment.theirs, self._ours.graph
        if theirs is None or not theirs.run.is_live or theirs.run.failure or self._changed:
            return []
        if self._ours.run.failure or any(map(may_be_random, theirs.nodes)):
            return []
        ends = (self._differences.get(Address(tensor.id)) for tensor in graph.outputs)
        hiding = [found.tensor for found in ends if found and found.hides]
        is_static = any(node.op_type == "QuantizeLinear" for node in self._ours.nodes)
        weights = sum(tensor.stored_bytes for tensor in theirs.graph.initializers)
        if not (hiding or is_static) or weights > theirs.run.options.budget():
            return []
        by_tensor = {blame.tensor: blame for blame in ranked if blame.significant}
        near = (by_tensor[id] for id in upstream(graph, hiding) if id in by_tensor)
        run_bytes = 4 * sum(found.size for found in self._differences.values()) + 1
        most = int(min(max(_EFFECT_BYTES / run_bytes, _LEAST_EFFECTS), _MOST_EFFECTS))
        return [*islice(near, _NEAREST_TO_OUTPUT), *islice(by_tensor.values(), most)]

    def _use(self, blame: Blame) -> tuple[bool, bool, float]:
        """Of a classifier's results, its scores say more than the label that it picks from them."""
        dtype = self._ours.dtype(self._ours.graph.address(blame.tensor).id)
        is_label = self._ours.graph.node(blame.node_id).domain == ML and not is_float(dtype)
        return not blame.significant, is_label, blame.own_snr_db

    def _suspects(self) -> Iterator[Address]:
        tries: Counter[str] = Counter()
        for address, difference in self._differences.items():
            if (
                (difference.identical and difference.node not in self._changed)
                or difference.node is None
                or difference.node in self._unchanged
            ):
                continue
            slot = self._alignment.pairs[address][1]
            if self._rerunner.can_feed(address, slot):
                tries[address.id] += 1
                if tries[address.id] <= _MOST_ITERATIONS:
                    yield address

    def _anchor(self, address: Address) -> Anchor | None:
        difference = self._differences.get(address)
        if difference is None or address in self.refuted:
            return None
        return Anchor(self._alignment.pairs[address][1], not difference.identical)

    def _own_value(self, address: Address) -> Value:
        group = self._rerunner.group(address)
        assert group is not None
        return self._gauge.flowing_on(address.id, self._rerunner.value(group))

    def _blame(self, address: Address) -> Blame | None:
        total, group = self._differences[address], self._rerunner.group(address)
        if group is None:
            return None
        if self._only_repeats_rounding(group):
            return None
        reference = self._alignment.pairs[address][1]
        own: Metrics = total
        inherited = math.inf
        if group.stale:
            try:
                value = self._gauge.flowing_on(address.id, self._rerunner.value(group))
            except ExecutionError:
                return None
            own = self._gauge.measure(address, value, reference)
            if wrong := self._wrongly_paired(group, own, total):
                self.refuted |= wrong
                return self._blame(address)
            actual = self._gauge.flowing_on(address.id, real_slot(self._ours.run, address).read())
            inherited = measure(
                actual, value, least_magnitude=own.magnitude, masks=address.id in self._gauge.masked
            ).scaled_snr_db
        lead = self._lead(group)
        rounding = coarsest(self._gauge.precision(address.id), FLOAT32).own_snr_db
        significant = not own.match or (own.scaled_snr_db < rounding and is_float(total.dtype))
        negligible = own.scaled_snr_db > _NOT_WORTH_LISTING_DB and lead.id not in self._changed
        if own.identical or (negligible and not significant):
            return None
        return Blame(
            node=lead.label,
            node_id=lead.id,
            op_type=lead.op_type,
            nodes=tuple(node.id for node in group.nodes),
            tensor=str(address),
            reference_node=self._reference_node(address.id),
            own=Metrics(**{name: getattr(own, name) for name in Metrics.__slots__}),
            total_snr_db=total.scaled_snr_db,
            inherited_snr_db=inherited,
            significant=significant,
        )

    def _only_repeats_rounding(self, group: Group) -> bool:
        """Fed the reference's values it would round them, but in the model they are rounded."""
        run, others = self._ours.run, [n for n in group.nodes if n not in DEQUANTIZE_OPS]
        is_changed = not self._changed.isdisjoint(node.id for node in group.nodes)
        is_fed = bool(others or group.stale)
        return is_fed and not is_changed and all(repeats_rounding(run, n) for n in others)

    def _wrongly_paired(self, group: Group, own: Metrics, total: Metrics) -> set[Address]:
        """The group's inputs with which it does far worse than with the model's own."""
        limit = min(total.scaled_snr_db - _REFUTES_DB, _REFUTES_DB * 3)
        if own.scaled_snr_db >= limit:
            return set()
        graph, pairs = self._ours.graph, self._alignment.pairs
        reads = (graph.tensor(id).at(group.address.iterations) for id in group.anchors)
        return {
            at
            for at in reads
            if at in self._differences and self._differences[at].scaled_snr_db < limit
            if self._differences[at].node and pairs[at][0].how != "map"
            if all(tensor.id != at.id for tensor in graph.outputs)
        }

    def _reference_node(self, id: str) -> str | None:
        theirs, matched = self._alignment.theirs, self._alignment.matches.get(id)
        node = theirs.core(matched.name) if theirs and matched else None
        if theirs and node and node in CLAMP_OPS:  # A quantizer folds it into the node before.
            is_folded = self._ours.op(self._ours.root(id)) == theirs.op(node.inputs[0])
            node = theirs.core(node.inputs[0]) if is_folded else node
        return node.label if node else None

    def _lead(self, group: Group) -> Node:
        ours, last = self._ours, group.nodes[-1]
        if changed := [node for node in group.nodes if node.id in self._changed]:
            return changed[0]
        core = ours.core(group.address.id) or last
        workers = [
            node
            for node in group.nodes
            if not any(id in ours.carried or id in ours.constant for id in node.outputs)
        ]
        heavy = [node for node in workers if _HEAVY.search(node.op_type)]
        if core is not last or len(heavy) == 1:
            return core if core is not last else heavy[0]
        quantizers = [node for node in group.nodes if node in QUANTIZE_OPS]
        if last in DEQUANTIZE_OPS:
            return (workers or quantizers or [last])[-1]
        return last

    def _failures(self) -> Iterator[Blame]:
        """The nodes that fail on the very inputs that the reference's node takes."""
        graph, theirs = self._ours.graph, self._alignment.theirs
        for failure in self._ours.run.failures:
            node = failure.node
            if node is None or (theirs and theirs.run.failure) or node.id in self._unchanged:
                continue
            reads = (graph.tensor(id).at(failure.iterations) for id in node.reads)
            if any(not self._differences[at].match for at in reads if at in self._differences):
                continue
            id = next(filter(None, node.outputs), "")
            yield Blame(
                node=node.label,
                node_id=node.id,
                op_type=node.op_type,
                nodes=(node.id,),
                tensor=str(Address(id, failure.iterations)),
                reference_node=self._reference_node(id),
                own=incomparable("no value: its node failed"),
                total_snr_db=-math.inf,
                inherited_snr_db=math.inf,
                significant=True,
            )

    def _with_pattern(self, blame: Blame) -> Blame:
        address = self._ours.graph.address(blame.tensor)
        if address not in self._differences:
            return blame
        reference, precision = self._alignment.pairs[address][1], self._gauge.precision(address.id)
        pattern = pattern_of(self._own_value(address), reference.read(), precision)
        return replace(blame, pattern=pattern)


def _rank(blame: Blame) -> tuple[bool, float]:
    return not blame.significant, blame.own_snr_db


def _rank_by_effect(blame: Blame) -> tuple[bool, float, float]:
    unknown = -math.inf if blame.own.problem else math.inf
    effect = unknown if blame.effect_snr_db is None else blame.effect_snr_db
    return not blame.significant, effect, blame.own_snr_db
