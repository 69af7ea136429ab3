"""A cached step that differs from an uncached run, with the experiments that test a cause."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnxscope.findings import Source
from onnxscope.generation.departure import Departure, StepPair
from onnxscope.generation.distance import distance
from onnxscope.generation.loop import Turn
from onnxscope.graph.analysis import copies_from
from onnxscope.inputs import Value
from onnxscope.phrases import Phrase, phrase
from onnxscope.runtime import Run
from onnxscope.verification import Precision, measure


@dataclass(frozen=True, slots=True)
class Cause:
    """`headline` stands in the message, and `text` has the evidence."""

    headline: Phrase
    text: Phrase
    sources: tuple[Source, ...]
    advice: Phrase


class BadStep:
    """A cached `turn` that differs from the `uncached` one, which ran all of its prefix.

    `chain` leads from the earliest tensor that departs to the first activation that does.
    """

    def __init__(self, turn: Turn, uncached: Turn, precision: Precision) -> None:
        self.turn, self.uncached, self.precision = turn, uncached, precision
        self.wiring = turn.model.wiring
        self.run: Run = turn.capture()
        self.pair = StepPair(self.run, uncached.capture(), uncached.new, precision)
        fixed = (s.past for s in self.wiring.carried if s.axis is None and not s.is_buffer)
        states = {id for past in fixed for id in copies_from(self.run.graph, past)}
        self.chain = self.pair.departures(self.wiring.tokens, states)
        self.departure = self.chain[0] if self.chain else None
        self.seen = uncached.new - 1  # The tokens before this step's.

    def agrees(self, turn: Turn) -> bool:
        expected = self.uncached.logits[-1]
        return turn.ok and distance(turn.logits[-1], expected) <= self.precision.rtol

    def is_same(self, one: Value, other: Value) -> bool:
        found = measure(one, other, precision=self.precision)
        return found.problem is None and (found.relative or 0) <= self.precision.rtol

    def is_mended_at(self, found: Departure) -> bool:
        """Whether the step agrees once this tensor has the uncached run's value."""
        value = np.array(found.expected).reshape(found.value.shape)
        mended = self.run.override({found.tensor: value})
        return not mended.failure and self.agrees(replace(self.turn, outputs=mended.outputs))

    def mended_text(self, found: Departure) -> Phrase:
        if not self.is_mended_at(found):
            return phrase("")
        return phrase(". With the uncached run's value at this node, the step agrees")

    def changes_nothing(self, changed: Mapping[str, Value], outputs: list[str]) -> bool:
        other = self.turn.again(changed)
        return other.ok and all(
            np.array_equal(other.outputs[n], self.turn.outputs[n]) for n in outputs
        )
