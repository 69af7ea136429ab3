"""The result of a sweep."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from onnxscope.comparison import Comparison
from onnxscope.diagnosis import Report
from onnxscope.display import Block, Displayable, Heading, Paragraph, Span, Text, count, join_words
from onnxscope.findings import SCHEMA, Finding
from onnxscope.graph import Graph
from onnxscope.runtime import Run
from onnxscope.sweeps.accuracy import Accuracy, describe_accuracy
from onnxscope.sweeps.plan import Feeds

_MOST_SHOWN = 8


@dataclass(frozen=True, eq=False, repr=False)
class Group(Displayable):
    """The samples that fail for one cause.

    `samples` are their positions, from 0, and `names` their paths, where they have any. The
    `finding`, the `inputs` and the `example` are the first one's.

    >>> from onnxscope import example
    >>> model, samples = example("long_sequence.onnx"), example("long_sequence.samples.jsonl")
    >>> group = onnxscope.sweep(model, samples).groups[0]
    >>> group.samples, group.example.findings[0]
    """

    graph: Graph
    finding: Finding
    samples: tuple[int, ...]
    names: tuple[str, ...]
    inputs: Feeds | None
    _rerun: Callable[[Feeds], Report | Comparison]

    def __repr__(self) -> str:
        return f"<Group of {count(self.count, 'sample')}: {self.finding.message!r}>"

    @property
    def count(self) -> int:
        """How many samples fail for this cause."""
        return len(self.samples)

    @cached_property
    def example(self) -> Report | Comparison | None:
        """The first sample, run again with every tensor captured. None if it could not be read."""
        return None if self.inputs is None else self._rerun(self.inputs)

    @property
    def run(self) -> Run | None:
        """The run of the `example`, or None."""
        return self.example.run if self.example else None

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Its one `finding`, under the name that every result has."""
        return (self.finding,)

    def describe(self) -> Sequence[Block]:
        title: Text = [
            Span(count(self.count, "sample"), "name"),
            f": {join_words(self.names, most=4)}",
        ]
        return [Heading(title), *self.finding.describe()]

    def to_dict(self) -> dict[str, Any]:
        return {
            "count": self.count,
            "samples": list(self.samples),
            "names": list(self.names),
            "finding": self.finding.to_dict(),
        }


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Sweep(Displayable):
    """How many samples were run (`total`), and the `groups` of those that failed, largest first.

    With a reference, `accuracy` has each output's figures over all the samples. `warnings` tell of
    wrong preprocessing in samples that passed.

    >>> from onnxscope import example
    >>> model, samples = example("long_sequence.onnx"), example("long_sequence.samples.jsonl")
    >>> results = onnxscope.sweep(model, samples)
    >>> results.passed, [group.count for group in results.groups]
    """

    graph: Graph
    total: int
    groups: tuple[Group, ...]
    interrupted: bool = False
    notes: tuple[str, ...] = ()
    accuracy: Mapping[str, Accuracy] = field(default_factory=dict)
    warnings: tuple[Finding, ...] = ()

    def __repr__(self) -> str:
        return f"<Sweep of {self.graph.name!r}: {self._summary()}>"

    @property
    def failed(self) -> int:
        """How many samples failed."""
        return sum(group.count for group in self.groups)

    @property
    def passed(self) -> int:
        """How many samples passed."""
        return self.total - self.failed

    @property
    def ok(self) -> bool:
        """Whether every sample was run, and passed."""
        return not self.groups and not self.interrupted

    @property
    def findings(self) -> tuple[Finding, ...]:
        """One finding for each group, and then the warnings."""
        return (*(group.finding for group in self.groups), *self.warnings)

    @property
    def run(self) -> Run | None:
        """That of the largest group's example, so that the inspector opens on it."""
        return next((group.run for group in self.groups if group.inputs is not None), None)

    def describe(self) -> Sequence[Block]:
        blocks = [block for group in self.groups[:_MOST_SHOWN] for block in group.describe()]
        if hidden := self.groups[_MOST_SHOWN:]:
            more = count(len(hidden), "more cause")
            blocks.append(Heading(f"and {more}, in `.groups` or with --json"))
        blocks += (block for found in self.warnings[:_MOST_SHOWN] for block in found.describe())
        blocks += describe_accuracy(self.accuracy)
        summary = Span(self._summary(), "good" if self.ok and not self.warnings else "plain")
        notes = (Paragraph(Span(note, "muted")) for note in self.notes)
        return [*blocks, Heading([Span(self.graph.name, "name"), ": ", summary]), *notes]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": self.graph.name,
            "total": self.total,
            "passed": self.passed,
            "failed": self.failed,
            "interrupted": self.interrupted,
            "groups": [group.to_dict() for group in self.groups],
            "findings": [finding.to_dict() for finding in self.findings],
            "accuracy": {name: found.to_dict() for name, found in self.accuracy.items()},
            "notes": list(self.notes),
        }

    def _summary(self) -> str:
        samples, causes = count(self.total, "sample"), count(len(self.groups), "cause")
        text = f"{self.failed:,} of {samples} failed, with {causes}"
        text = text if self.groups else f"{samples} passed"
        text += f"; {count(len(self.warnings), 'warning')}" if self.warnings else ""
        return f"interrupted; so far {text}" if self.interrupted else text
