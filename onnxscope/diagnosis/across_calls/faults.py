"""A fault of the loop, and the experiment that turns it into a finding."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from onnxscope.findings import Finding, Fix, Severity, Source
from onnxscope.inputs import Value
from onnxscope.phrases import Phrase, join_phrases, phrase, public
from onnxscope.runtime import ExecutionError, Options
from onnxscope.runtime.calls import Call
from onnxscope.verification import compare_outputs, seeded_outputs

CROSSED = phrase(
    "the loop pairs outputs with inputs in the wrong order; the shapes agree, so nothing fails"
)


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopFault:
    """What a `rule` found in one call. `meant` has the values that its inputs should have had.

    One that `needs_effect` is no fault unless those values change what the model does.
    """

    rule: str
    call: Call
    inputs: tuple[str, ...]
    message: Phrase
    cause: Phrase
    advice: Phrase
    meant: Mapping[str, Value] = field(default_factory=dict)
    severity: Severity = "error"
    needs_effect: bool = False


def as_finding(fault: LoopFault, repeats: int, options: Options) -> Finding | None:
    """`repeats` counts the later calls that have the same fault."""
    has_effect, outcome = _effect(fault, options)
    if fault.needs_effect and not has_effect:
        return None
    details = [("inputs", names_text(fault.inputs))] if len(fault.inputs) > 1 else []
    if repeats:
        details.append(("extent", phrase("this call and {more:,} later", more=public(repeats))))
    return Finding(
        kind="bad_feed",
        severity="warning" if has_effect is False else fault.severity,
        message=fault.message,
        cause=fault.cause,
        sources=tuple(Source("input", name) for name in fault.inputs),
        details=tuple(details),
        fix=Fix(fault.advice, outcome=outcome),
        location=fault.call.location,
        step=fault.call.step,
    )


def names_text(names: Iterable[str]) -> Phrase:
    return join_phrases([phrase("{input}", input=public(name)) for name in names], ", ", most=4)


def step_text(call: Call, seen_from: Call) -> Phrase:
    step = phrase("step {earlier:,}", earlier=public(call.step))
    if call.called is seen_from.called:
        return step
    return phrase("{step} of {model}", step=step, model=public(call.called.name))


def _effect(fault: LoopFault, options: Options) -> tuple[bool | None, Phrase | None]:
    """Whether the meant inputs change the outputs, and how. None if that could not be tried."""
    if not fault.meant:
        return None, None
    graph, feeds = fault.call.model, fault.call.inputs
    try:
        meant = seeded_outputs(graph, {**feeds, **fault.meant}, options)
    except ExecutionError:
        return None, None
    try:
        change = compare_outputs(seeded_outputs(graph, feeds, options), meant)
    except ExecutionError:
        return True, phrase("the call runs")
    if change:
        return False, phrase("this call's outputs stay the same")
    return True, phrase("{change}", change=change.text(change.mismatched[0]))
