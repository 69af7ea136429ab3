"""The diagnosis of a recording: the calls that went wrong, and then the loop around them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from onnxscope.diagnosis.across_calls.rules import loop_findings
from onnxscope.diagnosis.calls_report import CallsReport
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.single_call import as_raised, diagnose_call
from onnxscope.display import count
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding, has_error
from onnxscope.incomplete import collect_incomplete, guarded
from onnxscope.phrases import phrase, public
from onnxscope.runtime import RunOptions
from onnxscope.runtime.calls import Call, CalledModel, CallSequence, fault_kind

# Each diagnosis runs a model several times.
_MOST_DIAGNOSED = 8

Placed = list[tuple[Call, Finding]]


def diagnose_calls(given: CallSequence, options: RunOptions) -> CallsReport:
    """Each way of going wrong is diagnosed once. So is each model's first call, for silent faults."""
    sequence = given.frozen()
    placed: Placed = []
    notes = [] if sequence.calls else ["No InferenceSession was called in this process."]
    first_fault: tuple[Call, Report] | None = None
    chosen = list(_calls_to_diagnose(sequence))
    for number, (call, repeats) in enumerate(chosen):
        findings: Sequence[Finding] = () if call.ok else [as_raised(call)]
        if number < _MOST_DIAGNOSED:
            try:
                report = diagnose_call(call, options)
            except OnnxscopeError as error:
                notes.append(f"Step {call.step:,} of {call.called.name} was not diagnosed. {error}")
            else:
                findings = _worth_reporting(call, report, notes)
                if has_error(findings) and not first_fault:
                    first_fault = call, report
                del report  # Its Run is large.
        placed += [(call, _in_context(f, call, repeats, sequence)) for f in findings]
    if skipped := len(chosen[_MOST_DIAGNOSED:]):
        notes.append(f"{count(skipped, 'more call')} went undiagnosed. Pass one to `diagnose`.")
    for model in sequence.models:
        for call, finding in _loop_findings(sequence, model, options, notes):
            if not _is_told(call, finding, placed):
                placed.append((call, _in_context(finding, call, 0, sequence)))
    if sequence.dropped:
        notes.append("The rules across calls saw only the calls that were kept.")
    # An earlier fault may be the cause of a later one.
    placed.sort(key=lambda pair: pair[0].index)
    indexed = tuple((call.index, finding) for call, finding in placed)
    result = CallsReport(sequence, indexed, tuple(dict.fromkeys(notes)), options)
    if first_fault and first_fault[0] is result.focus:
        return replace(result, known=first_fault[1])
    return result


def _calls_to_diagnose(sequence: CallSequence) -> Iterator[tuple[Call, int]]:
    """Each with the number of later calls that went wrong in the same way."""
    alike: dict[object, list[Call]] = {}
    for call in sequence.calls:
        if not call.ok:
            alike.setdefault(fault_kind(call), []).append(call)
    yield from ((calls[0], len(calls) - 1) for calls in alike.values())
    for model in sequence.models:
        # A warm-up feeds zeros or ones, and is nothing to judge a program's data by.
        first = next((call for call in sequence.calls_of(model) if not call.is_blank), None)
        if first and first.ok:
            yield first, 0


def _worth_reporting(call: Call, report: Report, notes: list[str]) -> Sequence[Finding]:
    """Of a call that ran, a warning that does not come from what it was fed is only a note."""
    if not call.ok:
        return report.findings
    kept = []
    for finding in report.findings:
        is_fed = any(source.kind == "input" for source in finding.sources)
        if finding.severity == "error" or (is_fed and finding.kind != "unused_input"):
            kept.append(finding)
        else:
            notes.append(f"{call.called.name}: {finding.message}.")
    return kept


def _loop_findings(
    sequence: CallSequence, model: CalledModel, options: RunOptions, notes: list[str]
) -> Placed:
    calls, found = sequence.calls_of(model), []
    with collect_incomplete() as incomplete, guarded("the loop"):
        try:
            found = loop_findings(sequence, model, options) if len(sequence.calls) > 1 else []
        except OnnxscopeError as error:
            notes.append(f"The loop around {model.name} was not checked. {error}")
    if any(call.unread for call in calls):
        notes.append(
            f"Some inputs of {model.name} could not be read, so their calls went unchecked."
        )
    return [*found, *((calls[0], finding) for finding in incomplete if calls)]


def _is_told(call: Call, finding: Finding, placed: Placed) -> bool:
    """A call's own diagnosis has a tried fix, so it speaks for the one input that it blames."""
    own = (f for other, f in placed if other is call and f.sources and f.severity == "error")
    blamed = {f.sources[0].name for f in own if f.kind != "index_out_of_bounds"}
    return len(finding.sources) == 1 and finding.sources[0].name in blamed


def _in_context(finding: Finding, call: Call, repeats: int, sequence: CallSequence) -> Finding:
    details = list(finding.details)
    if len(sequence.models) > 1:
        details.insert(0, ("model", phrase("{model}", model=public(call.called.name))))
    if repeats:
        details.append(("extent", phrase("this call and {more:,} later", more=public(repeats))))
    return replace(finding, step=call.step, details=tuple(details))
