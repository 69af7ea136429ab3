"""suspicious_value: what onnxruntime lets pass, and PyTorch or common sense would not."""

from collections.abc import Iterator

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.display import count, number_text
from onnxscope.findings import Finding, Fix
from onnxscope.graph import is_float, numpy_dtype
from onnxscope.graph.analysis import Dependence, dependence_of, lookup_of
from onnxscope.provenance import Step


def explain(context: Context) -> Iterator[Finding]:
    """One finding for each source, however many nodes it reaches."""
    dependence, blamed = dependence_of(context.graph), set()
    for node in context.graph.walk():
        examine = {"Gather": _wrapped_index, "Cast": _overflowing_cast}.get(node.standard_op)
        if examine is None or not (node.inputs and node.inputs[-1]):
            continue
        if dependence[node.inputs[-1]] == Dependence.VALUES and not context.mattering.isdisjoint(
            node.outputs
        ):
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
