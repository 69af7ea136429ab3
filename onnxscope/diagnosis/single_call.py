"""The diagnosis of a call that a program made. It is made again, with the session's options."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath

from onnxscope.diagnosis.engine import diagnose_model
from onnxscope.diagnosis.report import Report
from onnxscope.errors import near_matches
from onnxscope.findings import Finding, Fix, Source, errors_first
from onnxscope.phrases import join_phrases, phrase, public
from onnxscope.runtime import RunOptions, resolve
from onnxscope.runtime.calls import Call
from onnxscope.runtime.ort import clean

# The kinds of error that a model can have while it runs to its end.
_SILENT = ("non_finite", "nondeterministic", "suspicious_value", "unused_input", "mismatch")
_UNKNOWN_OUTPUT = re.compile(r"Invalid output name:(.*)", re.IGNORECASE)
_NO_ARRAY = re.compile(
    r"Input must be a list of dictionaries or a single numpy array for input '(.*)'"
)
_UNKNOWN_TYPE = re.compile(r"Unable to handle object of type <class '(.*?)'>")
_WRONG_ARGUMENTS = "incompatible function arguments"


def diagnose_call(call: Call, options: RunOptions) -> Report:
    """What the program met stays a finding, even if it does not happen again."""
    given = resolve(call)
    report = diagnose_model(resolve(given.runnable()), given.inputs(None), given.options(options))
    findings, notes = list(report.findings), report.notes
    failures = report.run.failures
    if not call.is_load and any(
        f.stage == "load" and f.reason.kind == "unknown_op" for f in failures
    ):
        findings = []  # The program's own session has the op.
        notes = (
            *notes,
            "The session has custom ops. To look inside, pass their library as custom_ops.",
        )
    errors = [finding for finding in findings if finding.severity == "error"]
    if call.error:
        is_explained = any(failures or finding.kind not in _SILENT for finding in errors)
    else:
        # An output of +Inf may be meant, as a distance's is. A NaN never is.
        has_nan = any("nan" in str(_extreme(call, name)) for name in call.non_finite)
        is_explained = not has_nan or any(finding.kind == "non_finite" for finding in findings)
    if unknown := _UNKNOWN_OUTPUT.search(str(call.error)):
        findings.insert(0, _unknown_output(call, unknown[1]))
    elif not is_explained and (refusal := _refused_argument(call)):
        findings.insert(0, refusal)
    elif not is_explained:
        cause = phrase("it does not happen when the model is run again on the same inputs")
        advice = phrase(
            "look at what else the program passed: the run options, the bound buffers, and "
            "inputs that are not NumPy arrays"
        )
        own = as_raised(call)
        findings.insert(0, own if failures else replace(own, cause=cause, fix=Fix(advice)))
    placed = (_with_caller(finding, call) for finding in findings)
    return replace(report, findings=errors_first(placed), notes=notes)


def as_raised(call: Call) -> Finding:
    """What went wrong in a call, as far as that is known without making it again."""
    if call.error:
        message = phrase("{error}", error=clean(str(call.error)))
        return Finding(
            kind="runtime_error", severity="error", message=message, location=call.location
        )
    message = phrase("the output {output} holds NaN or Inf", output=public(call.non_finite[0]))
    return Finding(kind="non_finite", severity="error", message=message, location=call.location)


def _unknown_output(call: Call, name: str) -> Finding:
    names = [tensor.name for tensor in call.model.outputs]
    listed = join_phrases([phrase("{name}", name=public(own)) for own in names], ", ", most=6)
    near = near_matches(name, names, most=1) or [own for own in names if name in own][:1]
    return replace(
        as_raised(call),
        message=phrase("the model has no output {name}", name=public(name)),
        cause=phrase("its outputs are {names}", names=listed),
        fix=Fix(
            phrase("ask for {name}", name=public(near[0]))
            if near
            else phrase("ask for one of those, or pass None to get them all")
        ),
    )


def _refused_argument(call: Call) -> Finding | None:
    """The call is made again with arrays, so what Python's binding refuses does not recur."""
    error, own = str(call.error), replace(as_raised(call), kind="bad_feed") if call.error else None
    if own and (found := _NO_ARRAY.search(error)):
        return replace(
            own,
            cause=phrase(
                "{name} was fed as something other than a NumPy array", name=public(found[1])
            ),
            sources=(Source("input", found[1]),),
            fix=Fix(phrase("convert it: tensor.detach().cpu().numpy(), or numpy.asarray(value)")),
        )
    if own and (found := _UNKNOWN_TYPE.search(error)):
        scalars = [name for name, value in call.inputs.items() if getattr(value, "ndim", 0) == 0]
        return replace(
            own,
            cause=phrase("a {type} was fed, and a session takes arrays", type=public(found[1])),
            sources=tuple(Source("input", name) for name in scalars if len(scalars) == 1),
            fix=Fix(phrase("wrap it as numpy.array(value, dtype), also if it is a single number")),
        )
    if own and _WRONG_ARGUMENTS in error:
        return replace(
            own,
            message=phrase("the session was called with arguments of the wrong types"),
            cause=phrase(
                "it takes None or a list of output names, then a dict from input names to arrays, "
                "and then RunOptions"
            ),
            fix=Fix(phrase("put a single output name in a list, and pass names, not NodeArgs")),
        )
    return None


def _extreme(call: Call, name: str) -> object:
    value = call.returned[name].read()
    return value.max() if hasattr(value, "max") else value


def _with_caller(finding: Finding, call: Call) -> Finding:
    """`location` is the line that made the node, where the file has it. Else it is the caller's."""
    if call.location is None or finding.location in (None, call.location):
        return replace(finding, location=finding.location or call.location)
    called = phrase(
        "{file}:{line}  {code}",
        file=public(PureWindowsPath(call.location.file).name),
        line=public(call.location.line),
        code=call.location.code or "",
    )
    return replace(finding, details=(("called at", called), *finding.details))
