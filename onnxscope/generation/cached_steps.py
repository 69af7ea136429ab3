"""Says why a cached step differs from an uncached run. Each cause is tried before it is named."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding, Fix, Source
from onnxscope.generation.departure import Departure, StepPair, made_from
from onnxscope.generation.distance import distance
from onnxscope.generation.loop import Turn
from onnxscope.generation.wiring import State
from onnxscope.graph import is_float
from onnxscope.graph.analysis import SHAPE_OPS, Dependence, dependence_of, upstream
from onnxscope.inputs import Value
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import Run
from onnxscope.verification import Precision, is_mask_fill, measure

_MOST_PRINTED = 4


@dataclass(frozen=True, slots=True)
class Cause:
    """`headline` stands in the message, and `text` has the evidence."""

    headline: Phrase
    text: Phrase
    sources: tuple[Source, ...]
    advice: Phrase


class BadStep:
    """A cached `turn` that differs from the `uncached` one, which ran all of its prefix."""

    def __init__(self, turn: Turn, uncached: Turn, precision: Precision) -> None:
        self.turn, self.uncached, self.precision = turn, uncached, precision
        self.wiring = turn.model.wiring
        self.run: Run = turn.capture()
        pair = StepPair(self.run, uncached.capture(), uncached.new, precision)
        self.departure = pair.first_departure(self.wiring.tokens)

    def finding(self, step: int) -> Finding:
        tries = (self._short_cache, self._wrong_cache, self._idle_positions, self._idle_cache)
        cause = next(filter(None, (attempt() for attempt in (*tries, self._hidden_tokens))), None)
        found = self.departure
        error = distance(self.turn.logits[-1], self.uncached.logits[-1])
        symptom = phrase(
            "the cached step differs from an uncached run of the same {length:,} tokens, "
            "by {error:.2g} of the logits' spread",
            length=public(self.uncached.new),
            error=public(error),
        )
        finding = Finding(
            kind="mismatch",
            severity="error",
            **(found.node.place() if found else {}),
            step=step,
            message=cause.headline if cause else symptom,
            details=(
                *([("symptom", symptom)] if cause else []),
                *([("departs", _values_text(found))] if found else []),
            ),
        )
        if cause:
            return replace(finding, cause=cause.text, sources=cause.sources, fix=Fix(cause.advice))
        return self._unexplained(finding, found) if found else finding

    def _agrees(self, turn: Turn) -> bool:
        expected = self.uncached.logits[-1]
        return turn.ok and distance(turn.logits[-1], expected) <= self.precision.rtol

    def _changes_nothing(self, changed: Mapping[str, Value]) -> bool:
        other = self.turn.again(changed)
        return other.ok and np.array_equal(other.logits, self.turn.logits)

    def _growing(self) -> list[tuple[State, int]]:
        return [(s, s.axis) for s in self.wiring.carried if s.axis is not None]

    def _short_cache(self) -> Cause | None:
        seen = self.uncached.new - 1
        for state, axis in self._growing():
            if (held := self.turn.feeds[state.past].shape[axis]) < seen:
                facts = {"present": public(state.present), "held": public(held)}
                return Cause(
                    phrase("{present} holds {held:,} of {seen:,} tokens", **facts, seen=public(seen)),
                    phrase("the cache drops tokens that an uncached run still attends to"),
                    (Source("input_dim", state.past, axis=axis, value=held),),
                    phrase("return the past with the new tokens behind it, as {present}", **facts),
                )
        return None

    def _wrong_cache(self) -> Cause | None:
        """A cache that the step leaves must equal the one that the uncached run leaves."""
        length, feeds = self.uncached.new - 1, self.turn.feeds
        wanted: dict[str, Value] = {}
        for state, axis in self._growing():
            # What a Concat appends to tells what its past should hold, whatever the outputs' names.
            found = self.departure
            if found and state.past in found.node.inputs and found.node.standard_op == "Concat":
                if found.expected.ndim == feeds[state.past].ndim:
                    wanted[state.past] = found.expected.take(range(length), axis)
        for past, value in wanted.items():
            for other in self.wiring.carried:
                if other.past != past and self._is_same(feeds[other.past], value):
                    return self._crossed(past, other)
            state = next(s for s in self.wiring.carried if s.past == past)
            if not self._is_same(feeds[past], value):
                facts = {"present": public(state.present), "past": public(past)}
                return Cause(
                    phrase("{present} is not what {past} needs in the next step", **facts),
                    phrase(
                        "for the cached tokens, an uncached run uses other values here than the "
                        "step before returned"
                    ),
                    (Source("input", past),),
                    phrase("return as {present} the very tensor that attention reads", **facts),
                )
        return None

    def _is_same(self, one: Value, other: Value) -> bool:
        found = measure(one, other, precision=self.precision)
        return found.problem is None and (found.relative or 0) <= self.precision.rtol

    def _crossed(self, past: str, other: State) -> Cause:
        own = next(state for state in self.wiring.carried if state.past == past)
        if own.paired_by == "order":
            raise OnnxscopeError(
                f"Cannot tell the wiring: by order {past!r} would take {own.present!r}, but its "
                f"values come out as {other.present!r}. Give each pair with --map INPUT=OUTPUT, "
                "or in Python with `wiring=`."
            )
        facts = {"past": public(past), "own": public(own.present), "other": public(other.present)}
        advice = phrase("export again, with the outputs named in the order that they are returned")
        return Cause(
            phrase("the caches are swapped: {past} needs {other}, not {own}", **facts),
            phrase("{other} holds the values that an uncached run uses in place of {past}", **facts),
            (Source("input", past), Source("input", other.past)),
            phrase("wire {past} to {other}", **facts) if own.paired_by == "map" else advice,
        )

    def _idle_positions(self) -> Cause | None:
        """Positions may be idle by right, so the departure must lie where positions are made."""
        names, found = self.wiring.named("positions"), self.departure
        if found is None or found.tensor in made_from(self.run, self.wiring.tokens):
            return None
        if found.value.dtype == bool or _hides(found.value).any():
            return None
        if names and self._changes_nothing({n: np.zeros_like(self.turn.feeds[n]) for n in names}):
            facts = {"input": public(names[0])}
            return Cause(
                phrase("{input} has no effect", **facts),
                phrase(
                    "the logits stay the same bit for bit when {input} is 0, so the new token is "
                    "not placed after the cached ones{mended}",
                    **facts,
                    mended=self._mended_text(found),
                ),
                (Source("input", names[0]), *self._constants(found)),
                phrase("export again, taking the positions from {input}", **facts),
            )
        return None

    def _idle_cache(self) -> Cause | None:
        feeds, carried = self.turn.feeds, self.wiring.carried
        if not self._changes_nothing({s.past: feeds[s.past] + 1 for s in carried}):
            return None
        facts = {"past": public(carried[0].past)}
        return Cause(
            phrase("the caches have no effect"),
            phrase("the logits stay the same bit for bit when {past} and the rest change", **facts),
            tuple(Source("input", state.past) for state in carried),
            phrase("export again from a step that has a past, so that its branch is traced"),
        )

    def _hidden_tokens(self) -> Cause | None:
        found, length = self.departure, self.uncached.new
        if found is None or found.value.shape[-1:] != (length,):
            return None
        if found.value.dtype == bool:
            wrong = found.value != found.expected
        else:
            wrong = _hides(found.value) != _hides(found.expected)
        if not (number := int(wrong.reshape(-1, length).any(0).sum())):
            return None
        return Cause(
            phrase(
                "the mask is wrong for {number:,} of the {length:,} tokens in a cached step",
                number=public(number),
                length=public(length),
            ),
            phrase(
                "the mask does not follow the length of the past{mended}",
                mended=self._mended_text(found),
            ),
            (found.node.as_source(), *self._constants(found)),
            phrase("export again, taking the mask's offset from the cache's shape as a tensor"),
        )

    def _unexplained(self, finding: Finding, found: Departure) -> Finding:
        pasts = [Source("input", s.past) for s in self.wiring.carried if s.past in found.node.inputs]
        if any(s.paired_by == "order" for s in self.wiring.carried):
            note = phrase("the caches were wired by order and shape; if that is wrong, give a map")
            finding = replace(finding, details=(*finding.details, ("wiring", note)))
        is_position = found.value.dtype.kind in "iu"
        cause = phrase(
            "{what}{mended}",
            what=phrase("the new token gets another index here than its place in the sequence gives")
            if is_position
            else phrase("this node is the first to compute something else for the new token"),
            mended=self._mended_text(found),
        )
        sources = (*pasts, *self._constants(found)) or (found.node.as_source(),)
        return replace(finding, cause=cause, sources=sources)

    def _mended_text(self, found: Departure) -> Phrase:
        mended = self.run.override({found.tensor: np.ascontiguousarray(found.expected).reshape(found.value.shape)})
        if mended.failure or not self._agrees(replace(self.turn, outputs=mended.outputs)):
            return phrase("")
        return phrase(". With the uncached run's value at this node, the step agrees")

    def _constants(self, found: Departure) -> Sequence[Source]:
        """The stored integers that are added on the way to an index or a mask."""
        if is_float(found.value.dtype.name) and not _hides(found.value).any():
            return ()
        return [
            Source("constant", self.run.graph.tensor(id).name, value=value, id=id)
            for id, value in stored_offsets(self.run, found.tensor).items()
        ]


def stored_offsets(run: Run, id: str, avoid: set[str] | None = None) -> dict[str, int]:
    """The constant integers above 1 that shift a count on the way to a tensor, nearest first."""
    graph, found = run.graph, {}
    levels = dependence_of(graph)
    for reached in upstream(graph, [id], lambda node, _: node not in SHAPE_OPS):
        node = graph.producers.get(reached)
        if node and node.standard_op in ("Add", "Sub", "Range", "Trilu"):
            if reached in (avoid or ()):
                continue
            for operand in (i for i in node.inputs if i and levels[i] == Dependence.CONSTANT):
                if operand in run and set(run.type(operand).shape or ()) <= {1}:
                    value = run[operand]
                    if value.dtype.kind in "iu" and value.item() > 1:
                        found[operand] = value.item()
    return found


def _hides(value: Value) -> Value:
    with np.errstate(over="ignore"):
        return is_mask_fill(value.astype(np.float64)) | (value.astype(np.float64) <= -6e4)


def _values_text(found: Departure) -> Phrase:
    if found.value.size <= _MOST_PRINTED:
        return phrase(
            "{tensor} is {value}, where the uncached run has {expected}",
            tensor=public(found.tensor),
            value=found.value.ravel(),
            expected=found.expected.ravel(),
        )
    metrics = measure(found.value, found.expected)
    return phrase(
        "{tensor} differs in {wrong:,} of {size:,} elements",
        tensor=public(found.tensor),
        wrong=public(metrics.mismatched),
        size=public(metrics.size),
    )
