"""Pairs what names and hashes leave open: across fused groups, casts and changed nodes.

Structure proposes, and values decide. Below a fault no value matches the reference's, so a
tensor is first computed again from the reference's values: if that gives one of the reference's
tensors, the two graphs are back in step.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnxscope.comparison.metrics import Array, coarsest, is_float, precision_of
from onnxscope.comparison.pairs import How, Twin
from onnxscope.comparison.quantization import real_slot
from onnxscope.comparison.rerunning import Anchor, Rerunner
from onnxscope.comparison.sketches import Sketches, distance, is_distinctive, sketch
from onnxscope.comparison.structure import Structure
from onnxscope.graph import Address
from onnxscope.runtime import ExecutionError

_MOST_RERUN = 48
_FLOAT32_NOISE, _QUANTIZATION_NOISE = 2e-5, 0.2
_LEAST_WEIGHT_SIZE = 8
_FOLDED_INTO_QUANTIZERS = ("Relu", "Clip")


@dataclass(frozen=True, slots=True)
class Hint:
    """A likely counterpart. With `same_below`, all that follows it is alike in both graphs."""

    name: str
    how: How
    same_below: bool = False


class Bridge:
    def __init__(
        self,
        ours: Structure,
        theirs: Structure,
        twins: dict[str, Twin],
        hints: Mapping[str, Sequence[Hint]],
    ) -> None:
        self._ours, self._theirs, self._twins, self._hints = ours, theirs, twins, hints
        self._claimed = {twin.name for twin in twins.values()}

    def complete(self) -> None:
        """Add to `twins`, in running order."""
        ours = self._ours
        for id in (id for node in ours.nodes for id in node.outputs if id):
            if id in self._twins:
                continue
            twin = self._in_the_same_place(id)
            if twin is None and id in ours.internal:
                twin = self._same_workings(id)
            elif twin is None and id in ours.first:
                twin = self._for_carrier(id) if id in ours.carried else self._by_value(id)
            if twin:
                self._twins[id] = twin
                self._claimed.add(twin.name)

    def _in_the_same_place(self, id: str) -> Twin | None:
        """Whatever its op, a tensor that is made from the same things and used in the same way."""
        for hint in self._hints.get(id, ()):
            if hint.same_below and self._reads_the_same(id, hint.name):
                return Twin(hint.name, hint.how)
        return None

    def _reads_the_same(self, id: str, other: str) -> bool:
        ours, theirs = self._ours, self._theirs
        if (id in ours.internal) != (other in theirs.internal):
            return False
        wanted = {self._twin_root(operand) for operand in ours.variables(id)}
        return wanted == set(theirs.variables(other))

    def _twin_root(self, id: str) -> str | None:
        return self._theirs.root(self._twins[id].name) if id in self._twins else None

    def _literal_siblings(self, id: str) -> list[str]:
        """The outputs of the reference's nodes that apply the same op to the same first input."""
        node = self._ours.graph.producer(id)
        if node is None or node.input(0) not in self._twins:
            return []
        at = node.outputs.index(id)
        readers = self._theirs.graph.consumers(self._twins[node.inputs[0]].name)
        return [r.outputs[at] for r in readers if r.op_type == node.op_type and r.outputs[at:]]

    def _same_workings(self, id: str) -> Twin | None:
        named = [hint.name for hint in self._hints.get(id, ())]
        others = [o for o in named or self._literal_siblings(id) if o in self._theirs.internal]
        if not named and len(others) > 1:
            return self._identical(id, others, self._forced(id))
        return Twin(others[0], "name" if named else "structure") if others else None

    def _for_carrier(self, id: str) -> Twin | None:
        ours, theirs = self._ours, self._theirs
        hints = [*self._hints.get(id, ()), *self._hints.get(ours.root(id), ())]
        hints = [hint for hint in hints if theirs.shape(hint.name) == ours.shape(id)]
        source = self._twins.get(ours.carried[id])
        own = [hint for hint in hints if hint in self._hints.get(id, ())]
        if source is None:  # A weight being decoded belongs to the node that reads it.
            if id in ours.constant:
                return Twin(own[0].name, own[0].how) if own else None
            return self._by_value(id)
        names = [hint.name for hint in own] + self._literal_siblings(id)
        names += [source.name, *(hint.name for hint in hints)]
        after = theirs.readers.get(source.name, [])
        names += [o for o in after if theirs.op(o) in _FOLDED_INTO_QUANTIZERS and self._is_free(o)]
        names = [name for name in dict.fromkeys(names) if name in theirs.first] or [source.name]
        if len(names) > 1:
            sample = self._our_sketches.get(id)
            # Another encoding of the same tensor is the better twin, even where it is no nearer.
            names.sort(key=lambda n: self._distance(sample, n) * (1 if n == source.name else 0.5))
        return Twin(names[0], "name" if names[0] == id else "structure", source.sure)

    def _by_value(self, id: str) -> Twin | None:
        ours, theirs = self._ours, self._theirs
        hints, shape = self._hints.get(id, ()), ours.shape(id)
        hinted = [hint.name for hint in hints]
        own = self._our_sketches.get(id)
        if twin := self._identical(id, hinted, own):
            return twin
        neighbors = self._neighbors(id)
        same_op = [other for other in neighbors if theirs.op(other) == ours.op(id)]
        sample = self._forced(id)
        if twin := self._identical(id, hinted + same_op, sample):
            return twin
        elsewhere: list[str] = []
        if sample is not None and is_distinctive(sample):
            elsewhere = self._their_sketches.near(sample, shape, self._noise)
        if free := next(filter(self._is_free, elsewhere), None):
            return Twin(free, "value", sure=False)
        # From here on the node itself differs, if it has a counterpart at all.
        guesses = [
            other
            for other in (*hinted, *filter(self._is_free, neighbors), *self._same_weights(id))
            if self._is_credible(id, other, other in hinted)
        ]
        if guesses:
            best = min(guesses, key=lambda other: self._distance(sample, other))
            hint = next((hint for hint in hints if hint.name == best), None)
            sure = bool(hint and (self._reads_the_same(id, best) or hinted.count(best) > 1))
            return Twin(best, hint.how if hint else "structure", sure)
        if not elsewhere and sample is not None and self._is_quantized_result(id):
            near = self._their_sketches.near(sample, shape, _QUANTIZATION_NOISE)
            elsewhere = list(filter(self._is_free, near))
        return Twin(elsewhere[0], "value", sure=False) if elsewhere else None

    def _identical(self, id: str, others: Sequence[str], sample: Array | None) -> Twin | None:
        noise = self._noise if is_float(self._ours.dtype(id)) else 0
        same = [
            other
            for other in others
            if self._theirs.shape(other) == self._ours.shape(id)
            and self._distance(sample, other) <= noise
        ]
        if not same:
            return None
        best = min(same, key=lambda other: (other != id, not self._is_free(other)))
        return Twin(best, "name" if best == id else "structure", sure=best == id)

    def _neighbors(self, id: str) -> list[str]:
        """What the reference makes from the counterparts of this tensor's operands."""
        roots = filter(None, map(self._twin_root, self._ours.operands(id)))
        found = [other for root in roots for other in self._theirs.readers.get(root, ())]
        if id in self._ours.constant or not self._ours.variables(id):
            found += self._their_constants.get(self._ours.op(id), [])
        return list(dict.fromkeys(found))

    def _is_credible(self, id: str, other: str, is_hinted: bool) -> bool:
        ours, theirs = self._ours, self._theirs
        same_shape, same_op = ours.shape(id) == theirs.shape(other), ours.op(id) == theirs.op(other)
        same_kind = is_float(ours.dtype(id)) == is_float(theirs.dtype(other))
        if is_hinted:
            return (same_shape and same_kind) or (same_op and self._reads_the_same(id, other))
        if not (same_shape and same_kind) or id in ours.constant:
            return False
        uses = {ours.op(reader) for reader in ours.readers.get(id, ())}
        their_uses = {theirs.op(reader) for reader in theirs.readers.get(other, ())}
        if not same_op:
            return uses == their_uses and self._reads_the_same(id, other)
        known = {self._twin_root(operand) for operand in ours.variables(id)} - {None}
        return bool(uses & their_uses) and known <= set(theirs.variables(other))

    def _same_weights(self, id: str) -> Iterator[str]:
        for key in _weight_keys(self._ours, id):
            yield from list(filter(self._is_free, self._their_weights.get(key, ())))[:1]

    def _is_quantized_result(self, id: str) -> bool:
        """Whether it is the last step of a quantized op, whose bias may still be to come."""
        ours = self._ours

        def is_quantized(id: str) -> bool:
            node = ours.core(id)
            makers = [ours.graph.producer(read) for read in node.reads] if node else []
            reads_decoded = any(maker and "uantize" in maker.op_type for maker in makers)
            return bool(node and (reads_decoded or node.op_type != ours.op(id)))

        def adds_bias(id: str) -> bool:
            return ours.op(id) == "Add" and len(ours.variables(id)) == 1

        if any(map(adds_bias, ours.readers.get(id, ()))):
            return False
        return is_quantized(ours.variables(id)[0] if adds_bias(id) else id)

    def _forced(self, id: str) -> Array | None:
        """A sketch of the tensor as it comes out of the reference's values."""
        group = self._rerunner.group(self._ours.first[id], _MOST_RERUN)
        try:
            if group and group.stale:
                return sketch(self._rerunner.value(group))
        except ExecutionError:
            pass
        return self._our_sketches.get(id)

    def _anchor(self, address: Address) -> Anchor | None:
        if (twin := self._twins.get(address.id)) is None:
            return None
        other = self._theirs.graph.tensor(twin.name).at(address.iterations)
        if other not in self._theirs.run:
            return None
        differs = self._distance(self._our_sketches.get(address.id), twin.name) > self._noise / 8
        return Anchor(real_slot(self._theirs.run, other), differs)

    def _distance(self, sample: Array | None, other: str) -> float:
        return distance(sample, self._their_sketches.get(other))

    def _is_free(self, other: str) -> bool:
        return other not in self._claimed

    @cached_property
    def _noise(self) -> float:
        """How far rounding alone takes one node's result."""
        runs = (self._ours.run, self._theirs.run)
        dtypes = {slot.type.dtype for run in runs for slot in run.slots.values()}
        return max(coarsest(*map(precision_of, {None, *dtypes})).rtol / 8, _FLOAT32_NOISE)

    @cached_property
    def _rerunner(self) -> Rerunner:
        return Rerunner(self._ours.run, self._anchor)

    @cached_property
    def _our_sketches(self) -> Sketches:
        return _sketches(self._ours)

    @cached_property
    def _their_sketches(self) -> Sketches:
        return _sketches(self._theirs)

    @cached_property
    def _their_constants(self) -> dict[str | None, list[str]]:
        found: dict[str | None, list[str]] = {}
        for id in self._theirs.results:
            if not self._theirs.variables(id):
                found.setdefault(self._theirs.op(id), []).append(id)
        return found

    @cached_property
    def _their_weights(self) -> dict[object, list[str]]:
        found: dict[object, list[str]] = {}
        for id in filter(self._is_free, self._theirs.results):
            for key in _weight_keys(self._theirs, id):
                found.setdefault(key, []).append(id)
        return found


def _sketches(side: Structure) -> Sketches:
    computed = (at for at in side.first.values() if side.graph.tensor(at.id).stored is None)
    return Sketches((at.id, real_slot(side.run, at)) for at in computed)


def _weight_keys(side: Structure, id: str) -> Iterator[object]:
    for operand in side.operands(id):
        stored = side.graph.tensor(operand).stored
        if stored is None or not is_float(side.dtype(operand)) or operand not in side.run:
            continue
        sample = sketch(side.run[operand])
        if sample is not None and sample.size >= _LEAST_WEIGHT_SIZE and is_distinctive(sample):
            yield side.op(id), sample.tobytes()
