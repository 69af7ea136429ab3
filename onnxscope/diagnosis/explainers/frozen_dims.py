"""Finds the constant in which an export froze an axis that it declares dynamic."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.size_conflicts import (
    PINNING,
    Clash,
    SizeCause,
    blame_on,
    is_learned,
)
from onnxscope.diagnosis.explainers.size_remedies import Remedy
from onnxscope.diagnosis.input_sizes import axis_text
from onnxscope.display import count, shape_text
from onnxscope.findings import Fix
from onnxscope.graph import Node
from onnxscope.provenance import is_dynamic_input
from onnxscope.shapes import Analysis, Constraint, DimOrigin, constraint_origins, source_of
from onnxscope.shapes.frozen_dims import free_reshapes

_EXPORT_AGAIN = "read that size from the tensor's shape, and export again"


def blame_frozen_dim(
    context: Context, clash: Clash, remedy: Remedy | None, axes: Sequence[DimOrigin]
) -> SizeCause | None:
    graph, analysis = context.graph, context.analysis
    objection = next(
        (
            c
            for c in analysis.constraints
            if c.node == clash.node.id and c.holds(context.sizes) is False
        ),
        None,
    )
    constant = _pinning_constant(context, clash, objection, remedy)
    mended = (
        free_reshapes(analysis, remedy.sizes, context.sizes) if remedy and remedy.sizes else None
    )
    fix = None
    if mended and mended.edits:
        if left := mended.analysis.violated(context.sizes):
            if _meets_a_weight(mended.analysis, left[0]):
                return None  # The constant only repeats what a weight demands.
        else:
            first = graph.node(mended.edits[0].target)
            shape = shape_text(mended.edits[0].arguments["shape"])
            others = (
                f", and likewise {count(len(mended.edits) - 1, 'more Reshape')}"
                if mended.edits[1:]
                else ""
            )
            text = f"{_EXPORT_AGAIN}; or give {first.label} the target {shape}{others}"
            fix = context.trials.first_that_works([Fix(text, edits=mended.edits)])
            constant = (fix and _constant_of(context, clash, first, remedy)) or constant
    if constant is None:
        return None
    axis = remedy.axis if remedy else axes[0]
    at = f" at {remedy.size:,}" if remedy and len(axes) == 1 else ""
    cause = (
        f"{axis_text(context, axis.tensor, axis.axis or 0)} "
        f"is declared dynamic, but the export froze it{at} in this constant"
    )
    blame = blame_on(context, constant, clash, cause, fix or Fix(_EXPORT_AGAIN))
    return replace(blame, sources=[blame.sources[0], source_of(graph, axis), *blame.sources[1:]])


def _pinning_constant(
    context: Context, clash: Clash, objection: Constraint | None, remedy: Remedy | None
) -> DimOrigin | None:
    """The constant on the side of an equality that no input can move."""
    if clash.constraint is None or clash.constraint.relation not in PINNING:
        return None
    dims = (objection.left.dim, objection.right.dim) if objection else (None, None)
    for origins, dim in zip((clash.right, clash.left), dims[::-1], strict=True):
        if isinstance(dim, int) or not any(is_dynamic_input(context.run, o) for o in origins):
            if any(is_learned(context.graph, origin) for origin in origins):
                return None
            frozen = [origin for origin in origins if origin.kind in ("constant", "weight")]
            frozen = [origin for origin in frozen if not _splits_a_weight(context, clash, origin)]
            return min(frozen, key=lambda o: not (remedy and o.value == remedy.size), default=None)
    return None


def _splits_a_weight(context: Context, clash: Clash, origin: DimOrigin) -> bool:
    """A count of heads is a constant too, but it divides a learned width and froze nothing."""
    trace = context.tracer.extents.at(clash.failure.iterations)
    makers = (context.graph.producer(id) for id in origin.path)
    reshape = next((node for node in makers if node and node.standard_op == "Reshape"), None)
    if reshape is None:
        return False
    data, result = (trace.facts[id].shape or () for id in (reshape.inputs[0], reshape.outputs[0]))
    sizes = [[size for size in shape if isinstance(size, int)] for shape in (data, result)]
    if sum(map(len, sizes)) < len(data) + len(result):
        return False
    old, new = (list(itertools.accumulate(shape, operator.mul, initial=1)) for shape in sizes)
    born = (origin.tensor, origin.index)
    made = [
        a
        for a in range(len(result))
        if any((o.tensor, o.index) == born for o in trace.origins(reshape.outputs[0], a))
    ]
    inside = [
        axis
        for axis, at in itertools.product(range(len(data)), made)
        if old[axis] <= new[at] < new[at + 1] <= old[axis + 1]
    ]
    return any(
        (origins := trace.origins(reshape.inputs[0], axis))
        and not any(is_dynamic_input(context.run, o) for o in origins)
        for axis in inside
    )


def _constant_of(
    context: Context, clash: Clash, reshape: Node, remedy: Remedy | None
) -> DimOrigin | None:
    trace = context.tracer.extents.at(clash.failure.iterations)
    requested = trace.facts[reshape.inputs[1]].values or ()
    frozen = [o for dim in requested for o in trace.origins_of(dim) if o.kind == "constant"]
    found = min(frozen, key=lambda o: not (remedy and o.value == remedy.size), default=None)
    on_the_way = (
        o for o in clash.origins if found and (o.tensor, o.index) == (found.tensor, found.index)
    )
    return next(on_the_way, found)


def _meets_a_weight(analysis: Analysis, constraint: Constraint) -> bool:
    return any(
        is_learned(analysis.graph, origin)
        for origin in constraint_origins(analysis, constraint)[:1]
    )
