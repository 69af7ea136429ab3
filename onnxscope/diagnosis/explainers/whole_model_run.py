"""Holds the instrumented run against the user's own, and says where the two disagree."""

import re
from collections.abc import Iterator
from dataclasses import replace

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import declarations, load_errors, non_finite, scalar_operands
from onnxscope.diagnosis.explainers.amplification import amplifies_rounding
from onnxscope.findings import Finding, Fix, Kind
from onnxscope.graph import Node
from onnxscope.graph.analysis import DEQUANTIZE_OPS, op_set
from onnxscope.runtime import ExecutionError
from onnxscope.runtime.ort import Reason
from onnxscope.verification import (
    EXACT,
    OPTIMIZED,
    OPTIMIZED_LOW_PRECISION,
    RUNS,
    Agreement,
    Outputs,
    Precision,
    compare_outputs,
    precision_of_run,
)

_QUANTIZED_OPS = DEQUANTIZE_OPS | op_set(microsoft="MatMulNBits")
_COARSE_DTYPES = re.compile(r"float16|float8|int[248]$")


def explain(context: Context, *, is_random: bool) -> Iterator[Finding]:
    """For a run that did not fail."""
    wrong, untouched = declarations.contradictions(context), context.untouched
    if isinstance(untouched, ExecutionError):
        harm = (
            "refuses the model"
            if untouched.stage == "load"
            else f"fails: {untouched.reason.summary or untouched}"
        )
        yield declarations.harmful(context, wrong, harm) or _own_failure(context, untouched)
        return
    if not is_random and not (
        change := _compare(context, untouched, precision_of_run(context.run))
    ):
        if id := _harmed_output(context, untouched):
            harm = f"gives a wrong result: {change.text(id)}"
            if finding := declarations.harmful(
                context, wrong, harm, lambda outputs: not _harmed_output(context, outputs)
            ):
                yield finding
                return
            if amplifies_rounding(context, id, change.metrics[id]):
                context.notes.append(
                    f"With onnxruntime's default optimizations, {change.text(id)}. The model "
                    "amplifies rounding: changing the last digit of its inputs moves it as far."
                )
            else:
                message = f"with onnxruntime's default optimizations, {change.text(id)}"
                yield _mismatch(context, id, message, "an optimizer changes the result")
        else:
            text = change.text(change.mismatched[0])
            context.notes.append(f"With onnxruntime's default optimizations, {text}.")
    yield from _float16_shift(context)
    yield from declarations.harmless(wrong)


def _float16_shift(context: Context) -> Iterator[Finding]:
    shifted = {id: slot.read() for id, slot in context.run.shifted.items()}
    change = _compare(context, shifted)
    cause = (
        "onnxruntime computes chains of float16 ops in float32, and capturing rounds between them"
    )
    if id := _harmed_output(context, shifted):
        cause += "; a runtime that really computes in float16 may go wrong in the same way"
        finding = _mismatch(context, id, f"with every tensor captured, {change.text(id)}", cause)
        if first := non_finite.only_when_captured(context, id):
            advice = f"keep {first.label} in float32, with the nodes that read its result"
            source = replace(first.as_source(), note="it makes the first NaN or Inf")
            finding = replace(finding, sources=(source,), fix=Fix(advice))
        yield finding
    elif id := next((id for id, found in change.metrics.items() if not found.identical), None):
        context.notes.append(
            f"With every tensor captured, {change.text(id)}: {cause}. "
            "The outputs shown are a plain run's."
        )


def _mismatch(context: Context, output: str, message: str, cause: str) -> Finding:
    maker = context.graph.producer(output)
    return Finding(
        kind="mismatch",
        severity="warning",
        **(maker.place() if maker else {}),
        message=message,
        cause=cause,
        path=(output,),
        fix=Fix("`onnxscope compare` finds the first tensor that changes"),
    )


def _own_failure(context: Context, error: ExecutionError) -> Finding:
    """The user's own session fails, although every node that we ran did not."""
    node = _named_node(context, error.reason)
    failure = error.as_failure(node)
    if (
        refusal := load_errors.explain_node(context, failure)
        if node
        else load_errors.explain_model(context, error.reason)
    ):
        return refusal
    only_optimized = context.unoptimized.attempt()
    lower = "lower the session's graph_optimization_level"
    kind: Kind = (
        "invalid_model" if error.stage == "load" and not only_optimized else "runtime_error"
    )
    finding = Finding(
        kind="crash" if error.stage == "crash" else kind,
        severity="error",
        **(node.place() if node else {}),
        message=str(error),
        cause="it fails only with onnxruntime's optimizations on"
        if only_optimized
        else "it fails only as a whole: each node that these inputs reach runs",
        sources=(node.as_source(),) if node else (),
        fix=only_optimized.fix(lower, f"at ORT_DISABLE_ALL, {RUNS}") if only_optimized else None,
    )
    return scalar_operands.reblame(context, finding) if only_optimized else finding


def note_if_hidden(context: Context, finding: Finding) -> Finding:
    """For a run that failed: say so if the user's own does not."""
    if isinstance(context.untouched, ExecutionError):
        return finding
    remark = (
        "the untouched model runs with default optimizations, which remove or rewrite this node"
    )
    return replace(finding, details=(*finding.details, ("note", remark)))


def failing_node(context: Context) -> Node | None:
    """The node that the user's own run names, if it fails."""
    error = context.untouched
    return _named_node(context, error.reason) if isinstance(error, ExecutionError) else None


def _named_node(context: Context, reason: Reason) -> Node | None:
    names, ops = reason.nodes, reason.op_types
    nodes = [node for node in context.graph.walk() if node.name in names or node.op_type in ops]
    unreached = [node for node in nodes if context.run.status(node) != "ran"]
    return (unreached or nodes)[-1] if nodes else None


def _compare(context: Context, outputs: Outputs, precision: Precision = EXACT) -> Agreement:
    captured = {id: value for id, value in context.run.outputs.items() if id in outputs}
    return compare_outputs(outputs, captured, precision=precision)


def _harmed_output(context: Context, outputs: Outputs) -> str | None:
    """The first output that is further from the captured one than an optimizer may move it."""
    # onnxruntime fuses a product with a quantized weight into one that rounds its data to 8 bits.
    is_coarse = any(node in _QUANTIZED_OPS for node in context.graph.walk()) or any(
        _COARSE_DTYPES.search(slot.type.dtype or "") for slot in context.run.slots.values()
    )
    limit = OPTIMIZED_LOW_PRECISION if is_coarse else OPTIMIZED
    for id, found in _compare(context, outputs, limit).metrics.items():
        # Integers are compared exactly, but rounding alone flips a few results of an ArgMax.
        if found.problem or found.mismatched > (0 if found.rtol else limit.rtol * found.size):
            return id
    return None
