"""Finds the constant in which an export froze an axis that it declares dynamic."""

import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.freed_fixes import EXPORT_AGAIN, freed_fix
from onnxscope.diagnosis.explainers.size_conflicts import Clash, SizeCause, blame_on
from onnxscope.diagnosis.explainers.size_remedies import Remedy, symbol_of
from onnxscope.diagnosis.input_sizes import axis_text
from onnxscope.findings import Fix
from onnxscope.graph import Node
from onnxscope.graph.analysis import BROADCAST_OPS, Dependence, dependence_of, pattern_of, upstream
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.provenance import is_dynamic_input
from onnxscope.shapes import (
    PINNING,
    Analysis,
    Constraint,
    DimOrigin,
    Limits,
    constraint_origins,
    is_designed_one,
    is_learned,
    source_of,
)
from onnxscope.shapes.frozen_dims import FreedSizes, free_sizes, traced_sizes

# Each question walks the history of a dim, and layers repeat the same answer.
_MOST_ASKED = 8


@dataclass(frozen=True, slots=True)
class NeededByWeight:
    """With every constant freed, the `weight` still refuses the size, and these `limits` remain.

    A table that is broadcast may be a slice of a longer one, which the export folded.
    """

    weight: str
    limits: Mapping[str, Limits]
    is_table: bool


def blame_frozen_dim(
    context: Context, clash: Clash, remedy: Remedy | None, axes: Sequence[DimOrigin]
) -> SizeCause | NeededByWeight | None:
    analysis = context.analysis
    broken = (c for c in analysis.constraints if c.node == clash.node.id)
    objection = next((c for c in broken if c.holds(context.sizes) is False), None)
    if objection and is_designed_one(objection):
        return None
    constant, fix = _pinning_constant(context, clash, objection, remedy), None
    working = remedy and remedy.sizes and (traced_sizes(analysis, context.sizes) or remedy.sizes)
    is_scale = constant and constant.kind == "constant" and constant.index is None
    if working and not is_scale:
        freed = free_sizes(analysis, working, context.sizes)
        if left := freed.analysis.misfits(context.sizes):
            # The constant may only repeat what a weight demands, here or further on.
            if needed := _needed_by_weight(freed.analysis, left):
                return needed
            if constant is None and freed.edits and _is_stored_pattern(freed.analysis, left[0]):
                constant = _freed_constant(context, clash, freed, remedy)
        elif freed.edits and (fix := freed_fix(context, freed, working)):
            constant = _freed_constant(context, clash, freed, remedy) or constant
    if constant is None:
        return None
    axis = remedy.axis if remedy else axes[0]
    name = symbol_of(context, axis) or ""
    size = working.get(name) if working else remedy.size if remedy else None
    limits = analysis.limits.get(name)
    is_known = limits and (limits.frozen or (len(axes) == 1 and limits.max == size))
    cause = frozen_cause(context, axis.tensor, axis.axis or 0, size if is_known else None, constant)
    blame = blame_on(context, constant, clash, cause, fix or Fix(EXPORT_AGAIN))
    sources = [blame.sources[0], source_of(context.graph, axis), *blame.sources[1:]]
    return replace(blame, sources=sources)


def frozen_cause(
    context: Context, input: str, axis: int, size: int | None, constant: DimOrigin
) -> Phrase:
    """Says that an export froze an input's axis, at `size` if that is known."""
    is_stored = constant.kind == "weight"
    pattern = is_stored and pattern_of(context.graph, constant.tensor, constant.axis or 0)
    return phrase(
        "{where} is declared dynamic, but the export froze it{at} in this constant{holding}",
        where=public(axis_text(context, input, axis)),
        at=phrase(" at {size:,}", size=public(size)) if size else phrase(""),
        holding=phrase(
            ", which holds only {pattern} and nothing that was learned at that size",
            pattern=public(pattern),
        )
        if pattern
        else phrase(""),
    )


def _freed_constant(
    context: Context, clash: Clash, freed: FreedSizes, remedy: Remedy | None
) -> DimOrigin | None:
    """The constant behind the edit that bears on this clash, or else behind the first."""
    baked = [o.origin for o in freed.operands if context.graph.has_tensor(o.origin.tensor)]
    places = {(origin.tensor, origin.index, origin.axis) for origin in baked}
    if here := next((o for o in clash.origins if (o.tensor, o.index, o.axis) in places), None):
        return here
    is_data_fixed = clash.constraint and clash.constraint.right.tensor == clash.node.input(0)
    if clash.node.standard_op == "Reshape" and is_data_fixed and clash.right:
        return clash.right[0]  # The target follows the batch. The data was stored for one sample.
    if freed.edits[0].action == "set_reshape_target":
        return _constant_of(context, clash, context.graph.node(freed.edits[0].target), remedy)
    return next(iter(baked), None)


def _pinning_constant(
    context: Context, clash: Clash, objection: Constraint | None, remedy: Remedy | None
) -> DimOrigin | None:
    """The constant on the side of an equality that no input can move."""
    if clash.constraint is None or clash.constraint.relation not in PINNING:
        return None
    dims = (objection.left.dim, objection.right.dim) if objection else (None, None)
    for origins, dim in zip((clash.right, clash.left), dims[::-1], strict=True):
        if isinstance(dim, int) or not any(is_dynamic_input(context.run, o) for o in origins):
            if learned := [origin for origin in origins if is_learned(context.graph, origin)]:
                return _resizing_scales(context, learned)
            frozen = [origin for origin in origins if origin.kind in ("constant", "weight")]
            frozen = [origin for origin in frozen if not _splits_a_weight(context, clash, origin)]
            return min(frozen, key=lambda o: not (remedy and o.value == remedy.size), default=None)
    return None


def _resizing_scales(context: Context, learned: Sequence[DimOrigin]) -> DimOrigin | None:
    """A learned table is interpolated so that it fits the input. Stored scales fit only one."""
    graph = context.graph
    for origin in learned:
        for at, id in enumerate(origin.path):
            node = graph.producer(id)
            if node and node.standard_op in ("Resize", "Upsample"):
                scales = node.input(2 if (node.opset or 0) >= 11 else 1)
                # A map that the inputs made is scaled by design, as in a decoder's upsampling.
                if scales and dependence_of(graph)[id] == Dependence.CONSTANT:
                    stored = (
                        i for i in upstream(graph, [scales]) if graph.tensor(i).stored is not None
                    )
                    first = next(stored, scales)
                    path = (first, *origin.path[at:])
                    return DimOrigin("constant", first, None, None, None, origin.value, path)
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


def _needed_by_weight(analysis: Analysis, misfits: Sequence[Constraint]) -> NeededByWeight | None:
    graph = analysis.graph
    for misfit in misfits[:_MOST_ASKED]:
        for origin in constraint_origins(analysis, misfit)[:1]:
            if is_learned(graph, origin):
                is_table = graph.node(misfit.node) in BROADCAST_OPS
                return NeededByWeight(graph.tensor(origin.tensor).name, analysis.limits, is_table)
    return None


def _is_stored_pattern(analysis: Analysis, misfit: Constraint) -> bool:
    """Whether what could not be freed was folded too, as a rotary table or a bias by distance."""
    first = constraint_origins(analysis, misfit)[:1]
    return misfit.relation in PINNING and any(origin.kind == "weight" for origin in first)
