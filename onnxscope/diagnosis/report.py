"""The result of a diagnosis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from onnxscope.diagnosis.branches import nodes_that_ran
from onnxscope.display import Block, Displayable, Heading, Paragraph, Span, count
from onnxscope.findings import SCHEMA, Finding, has_error
from onnxscope.graph import Graph
from onnxscope.runtime import Run

_MOST_SHOWN = 8


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Report(Displayable):
    """What `diagnose` found in a model.

    Attributes:
        findings: The faults, errors first.
        run: The run behind them, with every tensor.
        generated: Whether the inputs were made up. They are `run.inputs`.
        notes: Remarks that are no fault.
        nodes_ran: How many nodes ran at any depth, if `run` was one of several runs.

    >>> from onnxscope import example
    >>> report = onnxscope.diagnose(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> report.ok, report.findings
    (True, ())
    """

    findings: tuple[Finding, ...]
    run: Run
    generated: bool = False
    notes: tuple[str, ...] = ()
    nodes_ran: int | None = None

    def __repr__(self) -> str:
        return f"<Report on {self.graph.name!r}: {tally_of(self.findings)}>"

    @property
    def graph(self) -> Graph:
        """The model that was diagnosed."""
        return self.run.graph

    @property
    def ok(self) -> bool:
        """Whether no error was found. There may be warnings."""
        return not has_error(self.findings)

    def describe(self) -> Sequence[Block]:
        blocks = describe_findings(self.findings)
        ran, total = self._node_counts()
        extent = (
            f"all {count(ran, 'node')} ran"
            if ran == total
            else f"{ran:,} of {count(total, 'node')} ran"
        )
        tally = Span(tally_of(self.findings), "plain" if self.findings else "good")
        summary = Heading([Span(self.graph.name, "name"), ": ", tally, f"; {extent}"])
        return [*blocks, summary, *(Paragraph(Span(note, "muted")) for note in self.notes)]

    def to_dict(self) -> dict[str, Any]:
        ran, total = self._node_counts()
        return {
            "schema": SCHEMA,
            "model": self.graph.name,
            "findings": [finding.to_dict() for finding in self.findings],
            "generated_inputs": self.generated,
            "inputs": {name: slot.type.to_dict() for name, slot in self.run.given.items()},
            "notes": list(self.notes),
            "nodes": total,
            "nodes_ran": ran,
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], run: Run) -> Report:
        """Internal: the inverse of `to_dict`, given the run."""
        findings = tuple(map(Finding.from_dict, data["findings"]))
        notes = tuple(data["notes"])
        return cls(findings, run, data["generated_inputs"], notes, data.get("nodes_ran"))

    def _node_counts(self) -> tuple[int, int]:
        ran = len(nodes_that_ran(self.run)) if self.nodes_ran is None else self.nodes_ran
        return ran, sum(1 for _ in self.graph.walk())


def describe_findings(findings: Sequence[Finding]) -> list[Block]:
    blocks = [block for finding in findings[:_MOST_SHOWN] for block in finding.describe()]
    if hidden := findings[_MOST_SHOWN:]:
        blocks.append(
            Heading(f"and {count(len(hidden), 'more finding')}, in `.findings` or with --json")
        )
    return blocks


def tally_of(findings: Sequence[Finding]) -> str:
    errors = sum(finding.severity == "error" for finding in findings)
    numbers = {"error": errors, "warning": len(findings) - errors}
    return ", ".join(count(n, word) for word, n in numbers.items() if n) or "no fault found"
