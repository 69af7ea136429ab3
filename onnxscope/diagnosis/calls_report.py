"""CallsReport: the findings about several calls, each with the call that it shows in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from onnxscope.diagnosis.report import Report, describe_findings, tally_of
from onnxscope.diagnosis.single_call import diagnose_call
from onnxscope.display import Block, Displayable, Heading, Paragraph, Span
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding, errors_first, has_error
from onnxscope.graph import Graph
from onnxscope.runtime import Run, RunOptions
from onnxscope.runtime.calls import Call, CallSequence


@dataclass(frozen=True, eq=False, repr=False)
class CallsReport(Displayable):
    """The diagnosis of a recording. Each of its `findings` has the `step` that it shows in.

    `graph` and `run` are those of the `focus`: the call of the first finding, or the first call.

    Attributes:
        recording: The calls.
        placed: Each finding, after the `index` of its call.
        remarks: What is no fault. `notes` has the recording's own too.
        options: Run options, over those of each call's session.
        focus_index: The `index` of another call to focus on.
        known: The focus's Report, if it has been made. A Run is large, so no other is kept.
        generation: If `generate` made the calls, its JSON. A step is the call with that `index`.

    >>> from onnxscope import example
    >>> import contextlib, numpy, onnxruntime
    >>> session = onnxruntime.InferenceSession(example("cnn.onnx"))
    >>> with onnxscope.record() as recording, contextlib.suppress(Exception):
    ...     session.run(None, {"image": numpy.ones((1, 3, 12, 12), "float64")})
    >>> report = onnxscope.diagnose(recording)
    >>> report.findings[0].kind
    'bad_feed'
    """

    recording: CallSequence
    placed: tuple[tuple[int, Finding], ...]
    remarks: tuple[str, ...] = ()
    options: RunOptions = field(default_factory=RunOptions)
    focus_index: int | None = None
    known: Report | None = None
    generation: Mapping[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<CallsReport on {self.recording.summary}: {tally_of(self.findings)}>"

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The faults of all calls, errors first."""
        return errors_first(finding for _, finding in self.placed)

    @property
    def ok(self) -> bool:
        """Whether no error was found. There may be warnings."""
        return not has_error(self.findings)

    @property
    def notes(self) -> tuple[str, ...]:
        """Remarks that are no fault, including what the recording dropped."""
        return (*self.recording.notes, *self.remarks)

    @property
    def calls(self) -> tuple[Call, ...]:
        """The calls that the recording kept."""
        return self.recording.calls

    @cached_property
    def focus(self) -> Call:
        """The call that the inspector opens on. Where it can, it is one that can be made again."""
        if self.focus_index is not None:
            return self._call(self.focus_index)
        if not (calls := [*map(self.call_of, self.findings), *self.calls]):
            raise OnnxscopeError("The recording is empty: no InferenceSession was called in it.")
        return next((c for c in calls if not c.unread and c.called.can_be_opened), calls[0])

    @property
    def graph(self) -> Graph:
        """The model of the `focus`."""
        return self.focus.model

    @property
    def run(self) -> Run:
        """The `focus`, made again with every tensor captured."""
        return self.report.run

    @cached_property
    def report(self) -> Report:
        """The focus, made again with every tensor captured, and the findings that show in it."""
        call = self.focus
        findings = self.findings_at(call)
        if self.known:
            return replace(self.known, findings=findings or self.known.findings)
        if call.is_load or not (call.ok or findings):  # It repeats an earlier call's fault.
            return diagnose_call(call, self.options)
        return Report(findings, call.capture(self.options))

    @property
    def parts(self) -> tuple[object, ...]:
        """Internal: what shows the focus. Other calls' findings may be about other models."""
        if self.focus.unread:
            return self.graph, *self.findings_at(self.focus)
        return self.graph, self.report

    def call_of(self, finding: Finding) -> Call:
        """Find the call that a finding shows in.

        Args:
            finding: One of `findings`.

        Returns:
            The call, with its inputs and the caller's line.

        >>> report.call_of(report.findings[0]).status
        'failed'
        """
        return self._call(next(index for index, other in self.placed if other is finding))

    def findings_at(self, call: Call) -> tuple[Finding, ...]:
        """List the findings that show in one call.

        Args:
            call: One of `calls`.

        Returns:
            Its findings, errors first.

        >>> report.findings_at(report.calls[0])
        """
        return errors_first(finding for index, finding in self.placed if index == call.index)

    def focused_on(self, index: int) -> CallsReport:
        """Choose the call that `run` and the inspector show.

        Args:
            index: The call's `index`.

        Returns:
            The same report, with that call as its `focus`.

        >>> report.focused_on(0).focus
        """
        if self._call(index) is self.focus:
            return self
        return replace(self, focus_index=index, known=None)

    def describe(self) -> Sequence[Block]:
        tally = Span(tally_of(self.findings), "plain" if self.findings else "good")
        return [
            *describe_findings(self.findings),
            Heading([f"{self.recording.summary}: ", tally] if self.calls else "No call was made"),
            *self.recording.model_table(),
            *(Paragraph(Span(note, "muted")) for note in self.notes),
        ]

    def to_dict(self) -> dict[str, Any]:
        """Convert it to plain data.

        Returns:
            The calls and the findings, ready for JSON. Each finding also has its `model`, and the
            index of its `call`.

        >>> report.to_dict()["findings"][0]["call"]
        0
        """
        findings = [
            finding.to_dict() | {"model": call.called.name, "call": call.index}
            for finding, call in ((f, self.call_of(f)) for f in self.findings)
        ]
        return self.recording.to_dict() | {"findings": findings, "notes": list(self.notes)}

    def _call(self, index: int) -> Call:
        if (call := self.recording.at(index)) is None:
            raise OnnxscopeError(f"The recording has no call {index!r}, or has dropped it.")
        return call


def calls_report_of(result: object) -> CallsReport | None:
    """A result about several calls is one, or has one as its `calls_report`."""
    if isinstance(result, CallsReport):
        return result
    return getattr(result, "calls_report", None) if isinstance(result, Displayable) else None
