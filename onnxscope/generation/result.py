"""Generation: the steps of a decoding loop, with the error of each and what was found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnxscope.diagnosis import CallsReport, Report
from onnxscope.display import (
    Block,
    Displayable,
    Fields,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    count,
    jsonable,
)
from onnxscope.findings import SCHEMA, Finding, has_error
from onnxscope.graph import Graph
from onnxscope.runtime import Run
from onnxscope.runtime.calls import Call, CallSequence
from onnxscope.verification import TaskFigures, merged_figures

_MOST_ROWS = 40


@dataclass(frozen=True, slots=True, kw_only=True)
class Step:
    """One call of the loop. An error is the distance between two rows of logits, over their spread.

    Attributes:
        step: Its number. The prompt is step 0.
        token: The token that it chose; None if it failed.
        text: That token's text, if there is a tokenizer.
        error: Against an uncached run of the same tokens; None where there is none.
        reference_error: Against the reference.
        figures: Agreement and KL, against the reference.
    """

    step: int
    token: int | None
    text: str | None = None
    error: float | None = None
    reference_error: float | None = None
    figures: TaskFigures | None = None

    @property
    def kl(self) -> float | None:
        """KL(reference || model) in nats."""
        return self.figures.kl if self.figures else None

    @property
    def agrees(self) -> bool | None:
        """Whether the reference would have chosen the same token."""
        return not self.figures.flips if self.figures else None

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        names = ("step", "token", "text", "error", "reference_error", "kl", "agrees")
        figures = self.figures and self.figures.to_dict()
        return jsonable({name: getattr(self, name) for name in names} | {"figures": figures})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Step:
        """Internal: the inverse of `to_dict`."""
        errors = {n: data[n] and float(data[n]) for n in ("error", "reference_error")}
        figures = data["figures"] and TaskFigures.from_dict(data["figures"])
        return cls(
            step=data["step"], token=data["token"], text=data["text"], figures=figures, **errors
        )


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Generation(Displayable):
    """What `generate` returns.

    Attributes:
        steps: One for each call, with its token and its errors.
        findings: Each has the `step` that it shows in.
        prompt: The prompt's token ids. `tokens` has those that followed.
        text: The text of `tokens`, if there is a tokenizer.
        sequence: The calls, with their inputs and outputs. `calls[n].capture()` gives every tensor.
        run: The first bad step with every tensor, or None.
        wiring: What each input was fed, in the form that `wiring=` takes.
        checks: In words, what was checked.
        notes: Remarks that are no fault.

    >>> from onnxscope import example
    >>> steps = onnxscope.generate(example("decoder.onnx"), [3, 9, 27], steps=2)
    >>> steps.ok, len(steps.tokens)
    (True, 2)
    """

    graph: Graph
    prompt: tuple[int, ...]
    steps: tuple[Step, ...]
    findings: tuple[Finding, ...]
    sequence: CallSequence
    run: Run | None = None
    text: str | None = None
    reference: str | None = None
    wiring: Mapping[str, str | None]
    checks: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<Generation of {self.graph.name!r}: {self._verdict()}>"

    @property
    def ok(self) -> bool:
        """Whether no error was found. There may be warnings."""
        return not has_error(self.findings)

    @property
    def first_bad_step(self) -> int | None:
        """The first step that has an error, or None."""
        bad = (f.step for f in self.findings if f.severity == "error" and f.step is not None)
        return min(bad, default=None)

    @property
    def tokens(self) -> list[int]:
        """The token that each step chose."""
        return [step.token for step in self.steps if step.token is not None]

    @property
    def calls(self) -> tuple[Call, ...]:
        """The steps as calls, each with its inputs and outputs."""
        return self.sequence.calls

    @property
    def figures(self) -> TaskFigures | None:
        """Agreement and KL against the reference, over all steps."""
        return merged_figures((None, step.figures) for step in self.steps if step.figures)

    @cached_property
    def calls_report(self) -> CallsReport:
        """Internal: the steps as the calls of a recording, which is how they are shown and saved."""
        kept = [call.index for call in self.calls]
        at: dict[int | None, int] = {index: index for index in kept}
        return CallsReport(
            self.sequence,
            tuple((at.get(finding.step, kept[0]), finding) for finding in self.findings),
            tuple(note for note in self.notes if note not in self.sequence.notes),
            focus_index=at.get(self.first_bad_step, kept[0]),
            known=None if self.run is None else Report((), self.run),
            generation=self.to_dict(),
        )

    @property
    def parts(self) -> tuple[object, ...]:
        """Internal: what shows the first bad step, or else the prompt's."""
        return self.calls_report.parts

    def describe(self) -> Sequence[Block]:
        rows: list[tuple[str, Text]] = [("text", repr(self.text))] if self.text else []
        rows += [("" if at else "checked", line) for at, line in enumerate(self.checks)]
        if figures := self.figures:
            share = f"{figures.positions - figures.flips:,} of {count(figures.positions, 'step')}"
            rows.append(("reference", f"same token in {share}, mean KL {figures.kl:.2g}"))
        verdict = Span(self._verdict(), "good" if self.ok else "error")
        return [
            *(block for finding in self.findings for block in finding.describe()),
            Heading([Span(self.graph.name, "name"), ": ", verdict]),
            Fields(rows),
            self._table(),
            *(Paragraph(Span(note, "muted")) for note in self.notes),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": self.graph.name,
            "ok": self.ok,
            "first_bad_step": self.first_bad_step,
            "prompt": list(self.prompt),
            "tokens": self.tokens,
            "text": self.text,
            "steps": [step.to_dict() for step in self.steps],
            "reference": self.reference,
            "figures": self.figures and self.figures.to_dict(),
            "wiring": dict(self.wiring),
            "checks": list(self.checks),
            "notes": list(self.notes),
            "findings": [finding.to_dict() for finding in self.findings],
        }

    @classmethod
    def from_calls(cls, report: CallsReport) -> Generation | None:
        """Internal: the generation whose `calls_report` this is, or None for other calls."""
        if (data := report.generation) is None:
            return None
        return cls(
            graph=report.graph,
            sequence=report.recording,
            run=report.known.run
            if report.known and report.focus.index == data["first_bad_step"]
            else None,
            steps=tuple(map(Step.from_dict, data["steps"])),
            findings=tuple(map(Finding.from_dict, data["findings"])),
            prompt=tuple(map(int, data["prompt"])),
            checks=tuple(data["checks"]),
            notes=tuple(data["notes"]),
            **{name: data[name] for name in ("text", "reference", "wiring")},
        )

    def _verdict(self) -> str:
        if self.first_bad_step is not None:
            return f"step {self.first_bad_step:,} is the first bad one of {len(self.steps):,}"
        steps = count(len(self.steps), "step")
        if not self.ok:
            return f"{steps} could not be fully checked"
        if not self.checks:
            return f"{steps} ran, but only a reference can check them"
        return f"no fault found in {steps}"

    def _table(self) -> Table:
        bad = self.first_bad_step
        start = max(0, min((bad or 0) - _MOST_ROWS // 2, len(self.steps) - _MOST_ROWS))
        cells: dict[str, list[Text]] = {}
        for step in self.steps[start : start + _MOST_ROWS]:
            row: dict[str, Text] = {
                "step": Span(str(step.step), "error" if step.step == bad else "plain"),
                "token": "" if step.token is None else str(step.token),
                "text": "" if step.text is None else repr(step.text),
                "vs uncached": _figure(step.error),
                "vs reference": _figure(step.reference_error),
                "KL": _figure(step.kl),
                "same token": {True: "yes", False: "no", None: ""}[step.agrees],
                "": Span("first bad step", "error") if step.step == bad else "",
            }
            for column, cell in row.items():
                cells.setdefault(column, []).append(cell)
        cells = {column: own for column, own in cells.items() if any(own)}
        numeric = [at for at, name in enumerate(cells) if name not in ("text", "same token", "")]
        rows: list[Sequence[Text]] = list(zip(*cells.values(), strict=True))
        if more := len(self.steps) - len(rows):
            rows.append([Span(f"{more:,} more", "muted"), *[""] * (len(cells) - 1)])
        return Table(list(cells), rows, numeric)


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.1e}" if value < 0.01 else f"{value:.2f}"
