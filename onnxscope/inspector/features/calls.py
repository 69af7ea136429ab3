"""Lists the calls of a recording by model, and opens any one."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.subject import Subject, is_analysis
from onnxscope.runtime.calls import Call, CallSequence

if TYPE_CHECKING:
    from onnxscope.diagnosis import CallsReport

_MOST_INPUTS = 3


class Calls(Feature):
    """Any result that is a CallsReport, or has one as its `calls_report`, gets this list."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject)
        self.report = shown_calls(subject)

    @staticmethod
    def unpack(result: object) -> Iterable[object] | None:
        if not isinstance(result, CallSequence | Call | BaseException):
            return None
        from onnxscope.diagnosis import diagnose

        return [diagnose(result)]

    def applies(self) -> bool:
        return self.report is not None

    def state(self) -> Any:
        if (report := self.report) is None:
            return None
        recording, focus = report.recording, report.focus
        tones = {report.call_of(f).index: f.severity for f in reversed(report.findings)}
        return {
            "models": [
                {
                    "name": model.name,
                    "total": recording.tallies[model].calls,
                    "calls": [
                        [call.index, call.step, tones.get(call.index), call.status, _fed(call)]
                        for call in recording.calls_of(model)
                    ],
                }
                for model in recording.models
            ],
            "open": focus.index,
            "line": focus.location and str(focus.location),
            "links": [[name, *link] for name, link in focus.links.items()],
            "elsewhere": [
                {"call": call.index, "severity": finding.severity, "message": finding.message}
                for finding in report.findings
                if (call := report.call_of(finding)) is not focus
            ],
        }

    @request
    def open(self, index: int) -> None:
        """Make the call again, and show its graph and values in place of those on the screen."""
        if self.report is not None:
            show_call(self.subject, self.report.focused_on(index))


def show_call(subject: Subject, chosen: "CallsReport", *results: object) -> None:
    """Put a report's focus on the screen, with further results about it."""
    from onnxscope.diagnosis import CallsReport, calls_report_of

    chosen.run  # noqa: B018  If the call cannot be made again, the screen stays as it is.
    holders = (r for r in subject.results if calls_report_of(r) and not isinstance(r, CallsReport))
    subject.show([chosen, *results], beside=list(holders))


def shown_calls(subject: Subject) -> "CallsReport | None":
    """The calls among a subject's results. Its `focus` is the one on the screen."""
    if not any(map(is_analysis, subject.results)):
        return None
    from onnxscope.diagnosis import calls_report_of

    return next(filter(None, map(calls_report_of, subject.results)), None)


def _fed(call: Call) -> str:
    first = list(call.given.items())[:_MOST_INPUTS]
    return "\n".join(f"{name}  {slot.type}" for name, slot in first)
