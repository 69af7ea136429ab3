"""suspicious_value: what onnxruntime lets pass, and PyTorch or common sense would not."""

from collections.abc import Iterator

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.display import count, number_text
from onnxscope.findings import Finding, Fix
from onnxscope.graph import is_float, numpy_dtype
from onnxscope.graph.analysis import Dependence, dependence_of, lookup_of
from onnxscope.phrases import phrase, public
from onnxscope.provenance import Step
from onnxscope.runtime import ExecutionError
from onnxscope.verification import Array, Trials, compare_outputs


def explain(context: Context) -> Iterator[Finding]:
    """One finding for each source, however many nodes it reaches."""
    dependence, blamed = dependence_of(context.graph), set()
    for node in context.graph.walk():
        examine, position = _SUSPECTS.get(node.standard_op, (None, 0))
        if examine is None or not node.input(position):
            continue
        is_fed = dependence[node.inputs[position]] == Dependence.VALUES
        if is_fed and not context.mattering.isdisjoint(node.outputs):
            finding = next(
                filter(None, (examine(context, step) for step in context.executions(node))), None
            )
            if finding and finding.sources[0].name not in blamed:
                blamed.add(finding.sources[0].name)
                yield finding


def _wrapped_index(context: Context, step: Step) -> Finding | None:
    lookup = lookup_of(step.node)
    declared = lookup and lookup.table.declared
    if (
        not lookup
        or not declared
        or not (len(declared.shape or ()) > 1 or is_float(declared.dtype))
    ):
        return None
    indices = step.input(1)
    negative = indices.array < 0
    if not negative.any():
        return None
    element = indices.at_flat(indices.array.argmin())
    trace, index = context.tracer.trace(element), step.values.of(element)
    if trace.source.kind != "input" or not trace.source.value < 0:
        return None
    hint = "-100 is PyTorch's label to ignore, not an id. " if index == -100 else ""
    return Finding(
        kind="suspicious_value",
        severity="warning",
        **step.node.place(step.iterations),
        message=f"index {index} wraps around a table of {count(lookup.rows, 'row')}, "
        f"and reads row {lookup.rows + index:,}",
        cause=f"{hint}ONNX counts a negative index from the end; PyTorch's embedding would raise",
        details=(
            ("table", f"{lookup.table.id}  {declared}"),
            ("extent", f"{int(negative.sum()):,} of {count(negative.size, 'index', 'indices')}"),
        ),
        sources=trace.sources,
        path=trace.path,
        fix=Fix(
            f"replace the negative values in {trace.source.name} with a real id, such as the padding's"
        ),
    )


def _overflowing_cast(context: Context, step: Step) -> Finding | None:
    target = numpy_dtype(step.node.attribute("to", 0))
    given = context.run.type(step.data.address).dtype
    if (
        target is None
        or target.kind not in "iu"
        or given in (None, "string", "bool")
        or np.can_cast(given, target)
    ):
        return None
    values, limits = step.data.array, np.iinfo(target)
    if values.dtype.kind not in "iu":
        values = np.trunc(values.astype(np.float64))
    lost = ~((values >= limits.min) & (values <= limits.max))
    if not lost.any():
        return None
    element = step.data.at_flat(lost.argmax())
    trace = context.tracer.trace(element)
    before, after = step.values.of(element), step.result.array[element.index]
    own = step.node.as_source()
    return Finding(
        kind="suspicious_value",
        severity="warning",
        **step.node.place(step.iterations),
        message=f"{number_text(before)} does not fit {target.name}, and becomes {after}",
        cause=f"{target.name} holds {limits.min:,} to {limits.max:,}, and onnxruntime does not check",
        details=(("extent", f"{int(lost.sum()):,} of {count(lost.size, 'element')}"),),
        sources=(trace.source, own) if trace.source.kind != "node" else (own,),
        path=trace.path,
        fix=Fix("cast to a wider dtype, or clamp before the cast"),
    )


def _class_past_the_depth(context: Context, step: Step) -> Finding | None:
    """A negative class is how TensorFlow asks for a row of zeros, so it is left alone."""
    depth = int(step.input(1).array.flat[0])
    if not (past := step.data.array >= depth).any():
        return None
    element = step.data.at_flat(past.argmax())
    trace = context.tracer.trace(element)
    if trace.source.kind != "input" or _are_masked(context, step, past):
        return None
    return Finding(
        kind="suspicious_value",
        severity="warning",
        **step.node.place(step.iterations),
        message=phrase(
            "class {index} is past a depth of {depth:,}, so its row marks no class",
            index=step.values.of(element),
            depth=public(depth),
        ),
        cause="ONNX's OneHot lets such a class pass; PyTorch's one_hot would raise",
        details=(("extent", f"{int(past.sum()):,} of {count(past.size, 'index', 'indices')}"),),
        sources=trace.sources,
        path=trace.path,
        fix=Fix("correct that value; or, if the class is real, export with a larger depth"),
    )


def _are_masked(context: Context, step: Step, rows: Array) -> bool:
    """Whether no output depends on these rows of a OneHot, as for a label that a loss ignores."""
    result, chosen = step.result.array, np.expand_dims(rows, step.node.attribute("axis", -1))
    marked = np.where(chosen, step.input(2).array[1], result)
    overrides = {**context.run.overrides, step.result.address: marked}
    try:
        outputs = Trials(context.graph, context.feeds, context.run.options, overrides).outputs()
    except ExecutionError:
        return False
    return bool(compare_outputs(outputs, context.run.outputs))


# What examines an op, and the operand that must depend on the inputs' values.
_SUSPECTS = {
    "Gather": (_wrapped_index, 1),
    "Cast": (_overflowing_cast, 0),
    "OneHot": (_class_past_the_depth, 0),
}
