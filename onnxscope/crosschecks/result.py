"""Crosscheck: all that `crosscheck` found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxscope.comparison import Comparison
from onnxscope.crosschecks.programs import Program
from onnxscope.display import Block, Displayable, Fields, Heading, Paragraph, Span, Text, count
from onnxscope.findings import SCHEMA, Finding, has_error
from onnxscope.graph import Graph
from onnxscope.runtime import Run

_MOST_SHOWN = 8


@dataclass(frozen=True, slots=True)
class Written:
    """The folder of one finding's reproduction. It is `verified` if its files showed the fault."""

    path: Path
    nodes: int
    verified: bool

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return {"path": str(self.path), "nodes": self.nodes, "verified": self.verified}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Crosscheck(Displayable):
    """A model in another `runtime`, which was called `runs` times. `run` is onnxruntime's.

    `comparison` has the runtime's tensors as its reference, if any differ. `precision` is the
    narrower dtype that the runtime computes in, or None. `notes` are remarks that are no fault.
    `repaired` is the model with every finding's repair, if the runtime then gets it right.
    `reproductions` has a folder for each finding, if an output was asked for.

    >>> result = onnxscope.crosscheck("model.onnx", runtime="openvino")  # doctest: +SKIP
    >>> result.ok, result.findings[0].node, result.runs  # doctest: +SKIP
    """

    run: Run
    runtime: Program
    runs: int
    findings: tuple[Finding, ...]
    notes: tuple[str, ...] = ()
    comparison: Comparison | None = None
    precision: str | None = None
    generated: bool = False
    repaired: Graph | None = None
    reproductions: tuple[Written, ...] = ()
    repaired_path: Path | None = None

    def __repr__(self) -> str:
        return f"<Crosscheck of {self.graph.name!r} in {self.runtime}: {self._tally()}>"

    @property
    def graph(self) -> Graph:
        """The model that was checked."""
        return self.run.graph

    @property
    def ok(self) -> bool:
        """Whether the runtime runs the model, and gives onnxruntime's results up to rounding."""
        return not has_error(self.findings)

    @property
    def parts(self) -> tuple[object, ...]:
        """Internal: what the inspector shows of it, and a snapshot keeps."""
        return self.graph, self.run, self.comparison, *self.findings

    def describe(self) -> Sequence[Block]:
        blocks = [block for finding in self.findings[:_MOST_SHOWN] for block in finding.describe()]
        if hidden := self.findings[_MOST_SHOWN:]:
            more = count(len(hidden), "more finding")
            blocks.append(Heading(f"and {more}, in `.findings` or with --json"))
        tally = Span(self._tally(), "plain" if self.findings else "good")
        runs = f"; {count(self.runs, 'run')}"
        blocks.append(
            Heading([Span(self.graph.name, "name"), f" in {self.runtime}: ", tally, runs])
        )
        rows: list[tuple[str, Text]] = []
        for at, written in enumerate(self.reproductions):
            state = "verified" if written.verified else "it did not show the fault again"
            note = Span(f"  ({count(written.nodes, 'node')}, {state})", "muted")
            rows.append(("" if at else "wrote", [Span(str(written.path), "name"), note]))
        rows += [("repaired", Span(str(self.repaired_path), "name"))] if self.repaired_path else []
        notes = (Paragraph(Span(note, "muted")) for note in self.notes)
        return [*blocks, *([Fields(rows)] if rows else ()), *notes]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": self.graph.name,
            "runtime": {"name": self.runtime.name, "version": self.runtime.version},
            "runs": self.runs,
            "ok": self.ok,
            "findings": [finding.to_dict() for finding in self.findings],
            "precision": self.precision,
            "generated_inputs": self.generated,
            "notes": list(self.notes),
            "reproductions": [written.to_dict() for written in self.reproductions],
            "repaired": self.repaired_path and str(self.repaired_path),
        }

    def _tally(self) -> str:
        return count(len(self.findings), "fault") if self.findings else "no fault found"
