"""Each node's own error: what it adds when it is given the reference's inputs."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnxscope.comparison.diff.run_diff import Change
from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Alignment
from onnxscope.comparison.quantization import real_slot
from onnxscope.comparison.rerunning import Anchor, Group, Rerunner, converted
from onnxscope.comparison.tensor_differences import Difference, Gauge
from onnxscope.comparison.value_patterns import pattern_of
from onnxscope.display import ProgressBar, jsonable
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Address, Node, is_float
from onnxscope.graph.analysis import DEQUANTIZE_OPS, QUANTIZE_OPS
from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError
from onnxscope.verification import (
    FLOAT32,
    Metrics,
    coarsest,
    decibels,
    incomparable,
    measure,
    metric_fields,
)

_MOST_ITERATIONS = 32
_MOST_PATTERNS = 5
_NOT_WORTH_LISTING_DB = 110.0
# Parts of names, so that fused and quantized variants count. They only choose a group's label.
_HEAVY = ("MatMul", "Conv", "Gemm", "Attention", "LSTM", "GRU", "Norm", "Softmax")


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
        return self.own.scaled_snr_db

    def to_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in self.__slots__}
        return jsonable({"node": self.node, "own_snr_db": self.own_snr_db, **plain})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Blame":
        plain = {name: data[name] for name in cls.__slots__}
        plain |= {k: float(v) for k, v in plain.items() if k.endswith("_db") and v is not None}
        own = Metrics(**metric_fields(data["own"]))
        return cls(**{**plain, "nodes": tuple(data["nodes"]), "own": own})


class Blamer:
    """`unchanged` nodes are known to compute just what the reference's do, and are not rerun."""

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
        self._changed = {c.node for c in changes if c.kind != "added" and not c.rounding}
        self._rerunner = Rerunner(ours.run, self._anchor)

    def ranked(self) -> list[Blame]:
        suspects = list(self._suspects())
        worst: dict[str, Blame] = {}
        with ProgressBar("Blaming", len(suspects), enabled=self._ours.run.options.progress) as bar:
            for address in suspects:
                if blame := self._blame(address):
                    worst[blame.node_id] = min(worst.get(blame.node_id, blame), blame, key=_rank)
                bar.done += 1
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

    def with_effects(self, ranked: Sequence[Blame]) -> list[Blame]:
        """Put each node's own result alone into the reference, and see what its outputs become."""
        theirs = self._alignment.theirs
        if theirs is None or not theirs.run.is_live:
            raise OnnxscopeError(
                "Effects need a reference that can be run again: an ONNX model, without optimization."
            )
        reference, found = theirs.run, []
        expected = reference.outputs
        with ProgressBar("Effects", len(ranked), enabled=self._ours.run.options.progress) as bar:
            for blame in ranked:
                address, effect = self._ours.graph.address(blame.tensor), None
                if blame.own.problem is None:
                    other = self._alignment.pairs[address][0].name
                    value = converted(self._own_value(address), reference.type(other).dtype)
                    effect = _snr_of_outputs(reference.override({other: value}).outputs, expected)
                found.append(replace(blame, effect_snr_db=effect))
                bar.done += 1
        return found

    def _suspects(self) -> Iterator[Address]:
        tries: Counter[str] = Counter()
        for address, difference in self._differences.items():
            if (
                difference.identical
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
        if difference is None:
            return None
        return Anchor(self._alignment.pairs[address][1], not difference.identical)

    def _own_value(self, address: Address) -> Value:
        group = self._rerunner.group(address)
        assert group is not None
        return self._rerunner.value(group)

    def _blame(self, address: Address) -> Blame | None:
        total, group = self._differences[address], self._rerunner.group(address)
        if group is None:
            return None
        reference = self._alignment.pairs[address][1]
        own: Metrics = total
        inherited = math.inf
        if group.stale:
            try:
                value = self._rerunner.value(group)
            except ExecutionError:
                return None
            own = self._gauge.measure(address, value, reference)
            actual = real_slot(self._ours.run, address).read()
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

    def _reference_node(self, id: str) -> str | None:
        theirs, matched = self._alignment.theirs, self._alignment.matches.get(id)
        node = theirs.core(matched.name) if theirs and matched else None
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
        heavy = [node for node in workers if any(word in node.op_type for word in _HEAVY)]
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


def _snr_of_outputs(outputs: Mapping[str, Value], expected: Mapping[str, Value]) -> float:
    """That of the worst output."""
    return min(
        (measure(outputs[id], value).snr_db if id in outputs else decibels(0, 1))
        for id, value in expected.items()
    )
