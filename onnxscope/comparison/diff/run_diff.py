"""What differs between two models whose tensors were matched by running both."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from onnxscope.comparison.diff.node_comparison import (
    attribute_differences,
    is_same_value,
    op_version,
    operand_key,
)
from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Match
from onnxscope.comparison.quantization import Dequantized, real_slot
from onnxscope.comparison.value_patterns import pattern_of
from onnxscope.comparison.wording import decibel_text
from onnxscope.display import element_text, jsonable, number_text
from onnxscope.graph import Address, Node
from onnxscope.graph.io import MissingWeightError
from onnxscope.inputs import Value
from onnxscope.runtime import may_be_random
from onnxscope.verification import FLOAT32, coarsest, measure, precision_of

ChangeKind = Literal["weight", "attribute", "op", "inputs", "added", "removed"]
_MOST_LISTED = 6
_LEAST_FLOAT16 = 2e-7  # Converters raise a smaller weight, such as an epsilon, to about this.


@dataclass(frozen=True, slots=True)
class Change:
    """One difference between the files. `name` is the weight's or the attribute's.

    `node` is the model's, and None for a node that only the reference has. A change that is
    `rounding` is no more than a narrower dtype explains. `reference_name` is a weight's id in the
    reference.
    """

    kind: ChangeKind
    node: str | None
    reference_node: str | None
    text: str
    name: str | None = None
    snr_db: float | None = None
    index: tuple[int, ...] | None = None
    rounding: bool = False
    reference_name: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return jsonable({name: getattr(self, name) for name in self.__slots__})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Change":
        """Internal: the inverse of `to_dict`."""
        snr_db, index = data["snr_db"], data["index"]
        change = cls(**{name: data[name] for name in cls.__slots__ if name in data})
        return replace(
            change,
            snr_db=None if snr_db is None else float(snr_db),
            index=None if index is None else tuple(index),
        )


class ChangeFinder:
    """After `find`, `unchanged` has the nodes that apply the same op to the same things."""

    def __init__(self, ours: Structure, theirs: Structure, matches: Mapping[str, Match]) -> None:
        self._ours, self._theirs, self._matches = ours, theirs, matches
        self._weights: dict[tuple[str, str], Change | None] = {}
        self.unchanged: set[str] = set()

    def find(self) -> list[Change]:
        ours, theirs = self._ours, self._theirs
        changes: list[Change] = []
        ours_met, theirs_met = set[Node](), set[Node]()
        for node in ours.nodes:
            id = next((id for id in node.outputs if id in self._matches), None)
            if id is None:
                continue
            other = self._matches[id].name
            if self._matches[id].clamp:  # The node took the name of the Relu or Clip after it.
                other = theirs.graph.producers[other].inputs[0]
            if not (pair := self._counterparts(node, id, other)):
                continue
            found = list(self._of_node(*pair, id, other))
            changes += found
            ours_met.add(pair[0])
            theirs_met.add(pair[1])
            if not found and pair[0] is node and self._is_copy(*pair):
                self.unchanged.add(node.id)
        changes += [
            Change("added", node.id, None, f"{node.op_type} is only in the model")
            for node in ours.nodes
            if node not in ours_met
        ]
        return changes + [
            Change("removed", None, node.id, f"{node.op_type} is only in the reference")
            for node in theirs.nodes
            if node not in theirs_met
        ]

    def _counterparts(self, node: Node, id: str, other: str) -> tuple[Node, Node] | None:
        ours, theirs = self._ours, self._theirs
        literal, core, their_core = theirs.graph.producer(other), ours.core(id), theirs.core(other)
        if literal is None or core is None or their_core is None:
            return None
        if node.op_type == literal.op_type and core.op_type == their_core.op_type:
            return node, literal
        if id in ours.carried and (
            node.standard_op != "Identity" or self._matched(node.inputs[0]) == other
        ):
            return None
        same_reads = set(self._variables(id)) == set(self._their_variables(other))
        is_replaced = same_reads and len(core.outputs) == len(their_core.outputs)
        return (core, their_core) if ours.op(id) == theirs.op(other) or is_replaced else None

    def _matched(self, id: str) -> str | None:
        return self._matches[id].name if id in self._matches else None

    def _variables(self, id: str) -> list[str | None]:
        matches = map(self._matched, self._ours.variables(id))
        return [
            matched and self._theirs.original(self._theirs.root(matched)) for matched in matches
        ]

    def _their_variables(self, other: str) -> list[str]:
        return list(map(self._theirs.original, self._theirs.variables(other)))

    def _of_node(self, node: Node, other: Node, id: str, other_id: str) -> Iterator[Change]:
        ours, theirs, ids = self._ours, self._theirs, (node.id, other.id)
        if node.op_type == other.op_type:
            yield from _attribute_changes(node, other)
            yield from self._rewiring(node, other, id, other_id)
        elif ours.op(id) != theirs.op(other_id):
            yield Change("op", *ids, f"the op is {node.op_type}, not {other.op_type}")
            return
        constants = [
            [operand for operand in side.operands(made) if operand in side.constant]
            for side, made in ((ours, id), (theirs, other_id))
        ]
        pairs = list(zip(*constants, strict=True)) if len(set(map(len, constants))) == 1 else []
        if node.op_type == other.op_type:
            literal = zip(node.inputs, other.inputs, strict=False)
            stored = ((a, b) for a, b in literal if _is_stored(ours, a) and _is_stored(theirs, b))
            pairs += [(_origin(ours, a), _origin(theirs, b)) for a, b in stored]
        for pair in dict.fromkeys(pairs):
            if pair not in self._weights:
                change = self._weight_change(*pair)
                self._weights[pair] = change and replace(change, reference_name=pair[1])
            # A call only hands its weights on, to the node inside that reads them.
            if (change := self._weights[pair]) and not (node.is_call and node.bodies):
                yield replace(change, node=node.id, reference_node=other.id)

    def _rewiring(self, node: Node, other: Node, id: str, other_id: str) -> Iterator[Change]:
        literal = [
            read and (read in self._ours.constant or self._matched(read)) for read in node.inputs
        ]
        their_literal = [read in self._theirs.constant or read for read in other.inputs]
        if operand_key(node, literal) == operand_key(other, their_literal):
            return
        if Counter(literal) == Counter(their_literal):
            yield Change("inputs", node.id, other.id, "its inputs are in another order")
            return
        reads, their_reads = self._variables(id), self._their_variables(other_id)
        if None in reads:
            return
        pairs = zip(self._ours.variables(id), reads, strict=True)
        strange = [own for own, matched in pairs if matched not in their_reads]
        instead = [read for read in their_reads if read not in reads]
        if strange and instead:
            text = f"it reads {strange[0]}, where the reference reads its {instead[0]}"
            yield Change("inputs", node.id, other.id, text)

    def _weight_change(self, id: str, other: str) -> Change | None:
        ours, theirs = self._ours, self._theirs
        computed = not (_is_stored(ours, id) or _is_stored(theirs, other))
        if computed or id not in ours.run or other not in theirs.run:
            return None
        slots = real_slot(ours.run, Address(id)), real_slot(theirs.run, Address(other))
        encoded, plain = sorted(slots, key=lambda slot: not isinstance(slot, Dequantized))
        try:
            if ours.dtype(id) == theirs.dtype(other) and is_same_value(
                ours.run[id], theirs.run[other]
            ):
                return None
            if isinstance(encoded, Dequantized) and not isinstance(plain, Dequantized):
                snr_db = encoded.rounding_snr_db(plain.read())
                if snr_db is not None:
                    text = f"{id} is quantized ({decibel_text(snr_db)})"
                    return Change("weight", None, None, text, id, snr_db, rounding=True)
            return weight_change(id, *(slot.read() for slot in slots))
        except MissingWeightError:
            return None  # The run has failed on it, and says so.

    def _is_same_weight(self, id: str, other: str) -> bool:
        stored = _is_stored(self._ours, id) and _is_stored(self._theirs, other)
        pair = _origin(self._ours, id), _origin(self._theirs, other)
        return stored and self._weights.get(pair, True) is None

    def _is_copy(self, node: Node, other: Node) -> bool:
        ours, theirs = self._ours, self._theirs
        if node.op_type != other.op_type or len(node.inputs) != len(other.inputs):
            return False
        if may_be_random(node):
            return False  # It may draw differently in each run.
        if node.domain != other.domain or op_version(node) != op_version(other):
            return False
        inner = (n for body in node.bodies.values() for n in body.nodes if not n.is_constant)
        return all(n.id in self.unchanged for n in inner) and all(
            id == read == ""
            or (
                bool(id and read)
                and ours.dtype(id) == theirs.dtype(read)
                and (self._matched(id) == read or self._is_same_weight(id, read))
            )
            for id, read in zip(node.inputs, other.inputs, strict=True)
        )


def weight_change(name: str, value: Value, reference: Value) -> Change | None:
    """How a weight differs, if it does."""
    narrowed = value.dtype != reference.dtype
    metrics = measure(value, reference, masks=narrowed)
    if metrics.identical:
        return None
    precision = coarsest(precision_of(value.dtype.name), FLOAT32)
    coarser = coarsest(precision, precision_of(reference.dtype.name))
    is_tiny = narrowed and metrics.match and (metrics.max_abs or 0) < _LEAST_FLOAT16
    rounding = is_tiny or metrics.snr_db > coarser.own_snr_db + (10 if narrowed else 30)
    index = None
    if max(value.size, reference.size) <= _MOST_LISTED:
        text = f"{name} is {_value_text(value)}, not {_value_text(reference)}"
    elif rounding:
        text = f"{name} is rounded ({metrics.snr_db:.1f} dB)"
    elif pattern := pattern_of(value, reference, precision):
        text = f"{name} is {pattern}"
    elif metrics.problem:
        text = f"{name} has {metrics.problem}"
    elif metrics.mismatched == 1:
        index = metrics.worst_index
        numbers = map(number_text, (metrics.worst_value, metrics.worst_reference))
        text = f"{element_text(name, index)} is {', not '.join(numbers)}"
    else:
        text = f"{name} differs in {metrics.mismatched:,} of {metrics.size:,} elements"
        text += f", by up to {metrics.max_abs:.3g}" if metrics.max_abs else ""
    return Change("weight", None, None, text, name, metrics.snr_db, index, rounding)


def _attribute_changes(node: Node, other: Node) -> Iterator[Change]:
    for name, ours, theirs in attribute_differences(node, other):
        values = ["unset" if value is None else _value_text(value) for value in (ours, theirs)]
        text = f"the attribute {name} is {', not '.join(values)}"
        narrowed = name in ("to", "value") and _is_narrowing(ours, theirs)
        yield Change("attribute", node.id, other.id, text, name, rounding=narrowed)


def _is_narrowing(one: Any, other: Any) -> bool:
    """Whether a Cast's target, or a fill value, only moved between float dtypes."""
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        return one.dtype != other.dtype and measure(one, other, masks=True).match
    floats = (1, 10, 11, 16)  # TensorProto's FLOAT, FLOAT16, DOUBLE and BFLOAT16
    return isinstance(one, int) and isinstance(other, int) and one in floats and other in floats


def _origin(side: Structure, id: str) -> str:
    return side.graph.tensor(id).origin.id


def _is_stored(side: Structure, id: str) -> bool:
    return bool(id) and side.graph.tensor(id).origin.stored is not None


def _value_text(value: Any) -> str:
    if isinstance(value, np.ndarray | tuple):
        items = np.asarray(value)
        if items.ndim == 0:
            return number_text(items)
        shown = [number_text(item) for item in items.flat[:_MOST_LISTED]]
        return f"[{', '.join(shown + ['...'] * (items.size > _MOST_LISTED))}]"
    return number_text(value)
