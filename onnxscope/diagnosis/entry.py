"""`diagnose`, which takes a model, an exception, a call or a recording."""

from __future__ import annotations

from dataclasses import replace
from typing import Unpack, overload

from onnxscope.diagnosis.calls_report import CallsReport, calls_report_of
from onnxscope.diagnosis.engine import diagnose_model
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.single_call import diagnose_call
from onnxscope.errors import OnnxscopeError
from onnxscope.inputs import InputsLike, collect_input_notes
from onnxscope.runtime import ModelLike, Options, RunOptions, resolve, with_run_options
from onnxscope.runtime.calls import Call, CallSequence


@overload
def diagnose(  # type: ignore[overload-overlap]
    model: CallSequence, **options: Unpack[RunOptions]
) -> CallsReport: ...


@overload
def diagnose(
    model: ModelLike, inputs: InputsLike | None = None, **options: Unpack[RunOptions]
) -> Report: ...


@with_run_options
def diagnose(
    model: ModelLike, inputs: InputsLike | None = None, **options: Unpack[RunOptions]
) -> Report | CallsReport:
    """Run a model, and say what is wrong, where it came from, and what fix was tried.

    Args:
        model: Anything that `load` takes; an exception that onnxruntime raised, or one chained to
            it; or a recording. A Run is diagnosed as it is, and a Snapshot gives its own report.
        inputs: As for `run`. Without them, plausible ones are generated, at several sizes. An
            exception and a recording bring their own.
        **options: The run options below.

    Returns:
        The findings. For a recording: those of its failed calls, then those of the loop.

    >>> from onnxscope import example
    >>> model, inputs = example("long_sequence.onnx"), example("long_sequence.inputs.npz")
    >>> report = onnxscope.diagnose(model, inputs)
    >>> report.ok, report.findings[0].sources[0].name
    (False, 'input_ids')
    """
    Options.of(**options)
    if isinstance(model, CallSequence):
        if inputs is not None:
            raise OnnxscopeError("A recording has its own inputs. Give these to one of its calls.")
        from onnxscope.diagnosis.recorded_calls import diagnose_calls  # Slow to import.

        return diagnose_calls(model, options)
    given = resolve(model)
    if inputs is None and isinstance(given.source, Call):
        return diagnose_call(given.source, options)
    if inputs is None and (saved := calls_report_of(given.source)):
        return saved
    with collect_input_notes() as done:
        report = diagnose_model(given, inputs, options)
    return replace(report, notes=(*done, *report.notes)) if done else report
