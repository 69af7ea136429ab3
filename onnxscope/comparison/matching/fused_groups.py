"""Pairs what names and hashes leave open: across fused groups, casts and changed nodes.

Structure proposes, and values decide. Below a fault no value matches the reference's, so a
tensor is first computed again from the reference's values: if that gives one of the reference's
tensors, the two graphs are back in step.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.closeness import Probe
from onnxscope.comparison.matching.pairs import How, Match
from onnxscope.comparison.matching.value_samples import is_distinctive, sketch
from onnxscope.comparison.quantization import real_slot
from onnxscope.graph import is_float
from onnxscope.graph.analysis import reachable
from onnxscope.verification import Array

_LOOK_AHEAD = 6
_QUANTIZATION_NOISE = 0.2
_LEAST_WEIGHT_SIZE = 8
_FOLDED_INTO_QUANTIZERS = frozenset({"Relu", "Clip"})


@dataclass(frozen=True, slots=True)
class Hint:
    """A likely counterpart. With `same_below`, all that follows it is alike in both graphs."""

    name: str
    how: How
    same_below: bool = False


class FusedGroupMatcher:
    def __init__(
        self,
        ours: Structure,
        theirs: Structure,
        matches: dict[str, Match],
        hints: Mapping[str, Sequence[Hint]],
        probe: Probe,
    ) -> None:
        self._probe = probe
        self._ours, self._theirs, self._matches, self._hints = ours, theirs, matches, hints
        self._claimed = {matched.name for matched in matches.values()}

    def complete(self) -> None:
        """Add to `matches`, in running order."""
        ours = self._ours
        for id in (id for node in ours.nodes for id in node.outputs if id):
            if id in self._matches:
                continue
            matched = self._in_the_same_place(id)
            if matched is None and id in ours.internal:
                matched = self._same_workings(id)
            elif matched is None and id in ours.first:
                matched = self._for_carrier(id) if id in ours.carried else self._by_value(id)
            if matched:
                self._matches[id] = matched
                self._claimed.add(matched.name)

    def _in_the_same_place(self, id: str) -> Match | None:
        """Whatever its op, a tensor that is made from the same things and used in the same way."""
        hints = self._hints.get(id, ())
        if any(hint.how == "name" for hint in hints):  # Values must settle it if the two disagree.
            hints = [hint for hint in hints if hint.how == "name"]
        for hint in hints:
            if hint.same_below and self._reads_the_same(id, hint.name):
                return Match(hint.name, hint.how)
        return None

    def _reads_the_same(self, id: str, other: str) -> bool:
        ours, theirs = self._ours, self._theirs
        if (id in ours.internal) != (other in theirs.internal):
            return False
        wanted = {self._matched_root(operand) for operand in ours.variables(id)}
        return wanted == self._their_variables(other)

    def _matched_root(self, id: str) -> str | None:
        matched = self._matches.get(id)
        return self._theirs.original(self._theirs.root(matched.name)) if matched else None

    def _their_variables(self, other: str) -> set[str]:
        return set(map(self._theirs.original, self._theirs.variables(other)))

    def _literal_siblings(self, id: str) -> list[str]:
        """The outputs of the reference's nodes that apply the same op to the same first input."""
        node = self._ours.graph.producer(id)
        if node is None or node.input(0) not in self._matches:
            return []
        at = node.outputs.index(id)
        readers = self._theirs.graph.consumers(self._matches[node.inputs[0]].name)
        return [r.outputs[at] for r in readers if r.op_type == node.op_type and r.outputs[at:]]

    def _same_workings(self, id: str) -> Match | None:
        named = [hint.name for hint in self._hints.get(id, ())]
        others = [o for o in named or self._literal_siblings(id) if o in self._theirs.internal]
        if not named and len(others) > 1:
            return self._identical(id, others, *self._probe.forced(id))
        return Match(others[0], "name" if named else "structure") if others else None

    def _for_carrier(self, id: str) -> Match | None:
        ours, theirs = self._ours, self._theirs
        hints = [*self._hints.get(id, ()), *self._hints.get(ours.root(id), ())]
        hints = [hint for hint in hints if theirs.shape(hint.name) == ours.shape(id)]
        source = self._matches.get(ours.carried[id])
        own = [hint for hint in hints if hint in self._hints.get(id, ())]
        if source is None:  # A weight being decoded belongs to the node that reads it.
            if id in ours.constant:
                return Match(own[0].name, own[0].how) if own else None
            return self._by_value(id)
        names = [hint.name for hint in own] + self._literal_siblings(id)
        names += [source.name, *(hint.name for hint in hints)]
        if ours.op(id) == "Identity" and (dropped := self._dropped_after(source.name, id)):
            return Match(dropped, "structure", sure=False)
        names += self._activations_after(source.name, id)
        names = [name for name in dict.fromkeys(names) if name in theirs.first] or [source.name]
        if len(names) > 1:
            sample = self._probe.our_sketches.get(id)
            # Another encoding of the same tensor is the better match, even where it is no nearer.
            names.sort(
                key=lambda n: self._probe.distance(sample, n) * (1 if n == source.name else 0.5)
            )
        return Match(names[0], "name" if names[0] == id else "structure", source.sure)

    def _dropped_after(self, other: str, id: str) -> str | None:
        """The reference's node where the model has an Identity."""
        ours, theirs = self._ours, self._theirs
        if ours.uses(id) & theirs.uses(other):
            return None
        readers = filter(self._is_free, theirs.readers.get(other, ()))
        fitting = (r for r in readers if theirs.shape(r) == ours.shape(id))
        return next((r for r in fitting if theirs.uses(r) == ours.uses(id)), None)

    def _by_value(self, id: str) -> Match | None:
        ours, theirs = self._ours, self._theirs
        hints = self._hints.get(id, ())
        hinted = [hint.name for hint in hints]
        if matched := self._identical(id, hinted, self._probe.our_sketches.get(id), ours.shape(id)):
            return matched
        neighbors = self._neighbors(id)
        same_op = [other for other in neighbors if theirs.op(other) == ours.op(id)]
        sample, shape = self._probe.forced(id)
        if matched := self._identical(id, hinted + same_op, sample, shape):
            return matched
        elsewhere: list[str] = []
        if sample is not None and is_distinctive(sample):
            elsewhere = self._probe.their_sketches.near(sample, shape, self._probe.noise)
        if free := next(filter(self._is_free, elsewhere), None):
            return Match(free, "value", sure=False)
        if matched := self._guess(id, sample, shape, neighbors, bool(elsewhere)):
            return matched
        if not elsewhere and sample is not None and self._is_quantized_result(id):
            near = self._probe.their_sketches.near(sample, shape, _QUANTIZATION_NOISE)
            elsewhere = list(filter(self._is_free, near))
        return Match(elsewhere[0], "value", sure=False) if elsewhere else None

    def _identical(
        self, id: str, others: Sequence[str], sample: Array | None, shape: object
    ) -> Match | None:
        noise = self._probe.noise if is_float(self._ours.dtype(id)) else 0
        same = [
            other
            for other in others
            if self._theirs.shape(other) == shape and self._probe.distance(sample, other) <= noise
        ]
        if not same:
            return None
        best = min(same, key=lambda other: (other != id, not self._is_free(other)))
        return Match(best, "name" if best == id else "structure", sure=best == id)

    def _neighbors(self, id: str) -> list[str]:
        """What the reference makes from the counterparts of this tensor's operands."""
        roots = filter(None, map(self._matched_root, self._ours.operands(id)))
        found = [other for root in roots for other in self._theirs.readers.get(root, ())]
        if id in self._ours.constant or not self._ours.variables(id):
            found += self._their_constants.get(self._ours.op(id), [])
        return list(dict.fromkeys(found))

    def _guess(
        self,
        id: str,
        sample: Array | None,
        shape: object,
        neighbors: Sequence[str],
        is_repeat: bool,
    ) -> Match | None:
        """The counterpart of a node that computes something else than any of the reference's.

        A node `is_repeat` if it gives a value that is paired already, as a Mul by ones does.
        """
        ours, theirs, hints = self._ours, self._theirs, self._hints.get(id, ())
        hinted = [hint.name for hint in hints]
        guesses = [other for other in hinted if self._fits(id, shape, other)]
        for other in (*filter(self._is_free, neighbors), *self._same_weights(id)):
            if self._is_credible(id, shape, other, self._probe.distance(sample, other)):
                guesses += [other, *self._activations_after(other, id)]
        if not guesses:
            return None
        best = min(guesses, key=lambda other: self._probe.distance(sample, other))
        hint = next((hint for hint in hints if hint.name == best), None)
        same_op = theirs.op(best) == ours.op(id)
        if hint and same_op and self._reads_the_same(id, best):
            return Match(best, hint.how)
        is_quantized = same_op and ours.core(id) is not ours.graph.producer(id)
        if not is_quantized and self._rejoins_later(id, is_repeat):
            return None
        if hint:
            return Match(best, hint.how, self._reads_the_same(id, best))
        return Match(best, "structure", sure=False)

    def _fits(self, id: str, shape: object, other: str) -> bool:
        ours, theirs = self._ours, self._theirs
        same_kind = is_float(_real_dtype(ours, id)) == is_float(_real_dtype(theirs, other))
        if shape == theirs.shape(other) and same_kind:
            return True
        return ours.op(id) == theirs.op(other) and self._reads_the_same(id, other)

    def _is_credible(self, id: str, shape: object, other: str, distance: float) -> bool:
        ours, theirs = self._ours, self._theirs
        if id in ours.constant or not self._fits(id, shape, other):
            return False
        # Sizes and shapes are alike by chance, and a wrong one seldom lets a model run.
        is_size = not is_float(_real_dtype(ours, id)) and len(ours.shape(id) or ()) < 2
        if (is_size or shape != theirs.shape(other)) and not ours.run.failure:
            return False
        if ours.op(id) != theirs.op(other):
            return ours.uses(id) == theirs.uses(other) and self._reads_the_same(id, other)
        known = {self._matched_root(operand) for operand in ours.variables(id)} - {None}
        used_alike = bool(ours.uses(id) & theirs.uses(other)) or distance < _QUANTIZATION_NOISE
        is_folded = bool(self._activations_after(other, id))
        used_alike |= ours.run.failure is not None and self._reads_the_same(id, other)
        return (used_alike or is_folded) and known <= self._their_variables(other)

    def _activations_after(self, other: str, id: str) -> list[str]:
        """A quantizer drops a Relu or a Clip, and clamps by its range instead."""
        return [
            reader
            for reader in self._theirs.readers.get(other, ())
            if self._theirs.op(reader) in _FOLDED_INTO_QUANTIZERS - self._ours.uses(id)
            and self._is_free(reader)
        ]

    def _rejoins_later(self, id: str, is_repeat: bool) -> bool:
        """Whether the next few nodes turn this tensor into one of the reference's.

        Then nothing is wrong here: the reference takes other steps to the same result.
        """
        ours, probe = self._ours, self._probe

        def readers(id: str) -> list[str]:
            return [
                r for r in ours.readers.get(id, ()) if is_float(ours.dtype(r)) and r in ours.first
            ]

        for reader in islice(reachable([id], readers), 1, _LOOK_AHEAD + 1):
            if probe.is_rounded(reader):
                continue  # It cannot come that near, so running it would be wasted.
            sample, shape = probe.forced(reader)
            if sample is not None and is_distinctive(sample):
                # Stricter than elsewhere, since a real fault may fade within a few nodes.
                same = probe.their_sketches.near(sample, shape, probe.noise / 4)
                matched = self._matches.get(reader)
                if any(
                    is_repeat or self._is_free(o) or (matched and o == matched.name) for o in same
                ):
                    return True
        return False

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

    def _is_free(self, other: str) -> bool:
        return other not in self._claimed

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


def _real_dtype(side: Structure, id: str) -> str | None:
    return real_slot(side.run, side.first[id]).type.dtype if id in side.first else None


def _weight_keys(side: Structure, id: str) -> Iterator[object]:
    for operand in side.operands(id):
        stored = side.graph.tensor(operand).stored
        if stored is None or not is_float(side.dtype(operand)) or operand not in side.run:
            continue
        sample = sketch(side.run[operand])
        if sample is not None and sample.size >= _LEAST_WEIGHT_SIZE and is_distinctive(sample):
            yield side.op(id), sample.tobytes()
