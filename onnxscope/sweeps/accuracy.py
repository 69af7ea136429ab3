"""How close a model's outputs are to a reference's, over a whole dataset."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from onnxscope.comparison import decibel_text
from onnxscope.display import Block, Fields, Heading, Span, Text, count, join_words, jsonable
from onnxscope.verification import TaskFigures, merged_figures

_PERCENTILES = (0, 1, 5, 50, 95, 100)
_MOST_SHOWN = 4


class Score(NamedTuple):
    """One output of one sample, against the reference's."""

    snr_db: float
    task: TaskFigures | None


@dataclass(frozen=True, slots=True, kw_only=True)
class Accuracy:
    """One output over the `samples` on which both sides ran.

    `snr_db` maps a percentile to an SNR: 0 is the worst sample's, and 50 the median. For logits
    or labels, `task` has the agreement, and `flipped` the positions of the samples whose answer
    is not the reference's. `flipped_names` are their paths, where they have any.

    >>> results.accuracy["logits"].task.top1, results.accuracy["logits"].snr_db[5]
    """

    samples: int
    snr_db: Mapping[int, float]
    worst_sample: str
    task: TaskFigures | None
    flipped: tuple[int, ...]
    flipped_names: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        plain = {name: getattr(self, name) for name in self.__slots__}
        return jsonable({**plain, "snr_db": {str(at): level for at, level in self.snr_db.items()}})


class AccuracyTally:
    """Collects one output's scores, in any order."""

    def __init__(self) -> None:
        self._levels: list[float] = []
        self._worst = np.inf, np.inf, ""
        self._task: TaskFigures | None = None
        self._flipped: dict[int, str] = {}
        self._first_flip: tuple[int, Any] | None = None

    def add(self, at: int, name: str | None, score: Score) -> None:
        name = name or f"#{at}"
        self._levels.append(score.snr_db)
        self._worst = min(self._worst, (score.snr_db, at, name))
        if (task := score.task) is None:
            return
        self._task = merged_figures((None, part) for part in (self._task, task) if part)
        if task.first_flip:
            self._flipped[at] = name
            if self._first_flip is None or at < self._first_flip[0]:
                self._first_flip = at, replace(task.first_flip, sample=name)

    def result(self) -> Accuracy:
        # Real samples' levels, since an exact one is infinite and cannot be interpolated.
        levels, flipped = sorted(self._levels), sorted(self._flipped)
        flip = self._first_flip[1] if self._first_flip else None
        return Accuracy(
            samples=len(levels),
            snr_db={at: levels[at * (len(levels) - 1) // 100] for at in _PERCENTILES},
            worst_sample=self._worst[2],
            task=self._task and replace(self._task, first_flip=flip),
            flipped=tuple(flipped),
            flipped_names=tuple(self._flipped[at] for at in flipped),
        )


def describe_accuracy(outputs: Mapping[str, Accuracy]) -> Iterator[Block]:
    """The outputs with flipped answers first, then the others that have answers, then the worst."""
    ranked = sorted(
        outputs.items(), key=lambda o: (not o[1].flipped, not o[1].task, o[1].snr_db[0])
    )
    for name, accuracy in ranked[:_MOST_SHOWN]:
        worst, low, median = (decibel_text(accuracy.snr_db[at]) for at in (0, 5, 50))
        spread = f"median {median}, 5th percentile {low}, worst {worst} ({accuracy.worst_sample})"
        rows: list[tuple[str, Text]] = [
            ("SNR", "exact" if accuracy.snr_db[0] == np.inf else spread)
        ]
        if task := accuracy.task:
            rows.append(("answers", Span(task.text(), "error" if task.flips else "good")))
        if accuracy.flipped:
            names = join_words(accuracy.flipped_names, most=4)
            rows.append(("flipped", f"{count(len(accuracy.flipped), 'sample')}: {names}"))
        yield Heading([Span(name, "name"), f" over {count(accuracy.samples, 'sample')}"])
        yield Fields(rows)
    if more := ranked[_MOST_SHOWN:]:
        yield Heading(
            Span(f"and {count(len(more), 'more output')}, in `.accuracy` or with --json", "muted")
        )
