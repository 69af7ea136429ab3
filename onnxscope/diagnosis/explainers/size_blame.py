"""Decides which side of a clash of sizes is at fault, and finds a size that works.

An input's axis is at fault when it is past a limit, is not a multiple, or disagrees with a learned
weight. When the axis is declared dynamic, but the export froze it in a constant, that constant is.
"""

from collections.abc import Iterator, Sequence

from onnxscope.diagnosis import input_sizes
from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.frozen_dims import blame_frozen_dim
from onnxscope.diagnosis.explainers.size_conflicts import (
    PINNING,
    Clash,
    SizeCause,
    blame_on,
    is_learned,
)
from onnxscope.diagnosis.explainers.size_remedies import Remedy, find_remedy, symbol_of
from onnxscope.diagnosis.input_sizes import axis_text
from onnxscope.display import join_words, shape_text
from onnxscope.findings import Edit, Fix
from onnxscope.provenance import is_dynamic_input
from onnxscope.shapes import DimOrigin, source_of


def blame_for(context: Context, clash: Clash) -> SizeCause:
    axes = _dynamic_axes(context, clash)
    if squeezed := _squeezed_away(context, clash):
        return squeezed
    if fed := [origin for origin in clash.origins if origin.kind == "input_value"]:
        cause = f"the size comes from the value of the input {fed[0].tensor}"
        return blame_on(context, fed[0], clash, cause, _other_value(context, clash, fed[0]))
    if not axes:
        return _fault_of_the_model(context, clash)
    remedy = find_remedy(context, clash, axes)
    return blame_frozen_dim(context, clash, remedy, axes) or _wrong_size(
        context, clash, remedy, axes
    )


def _dynamic_axes(context: Context, clash: Clash) -> list[DimOrigin]:
    """One for each dim. Of inputs that share it, the model's first is the one that users think of."""
    order = {tensor.id: position for position, tensor in enumerate(context.graph.inputs)}
    by_dim: dict[object, DimOrigin] = {}
    dynamic = [origin for origin in clash.origins if is_dynamic_input(context.run, origin)]
    for origin in sorted(dynamic, key=lambda origin: order.get(origin.tensor, 0)):
        by_dim.setdefault(symbol_of(context, origin) or (origin.tensor, origin.axis), origin)
    # Between two inputs that disagree, the later one is more often meant to follow the other.
    return sorted(
        by_dim.values(), key=lambda origin: (origin.axis == 0, -order.get(origin.tensor, 0))
    )


def _wrong_size(
    context: Context, clash: Clash, remedy: Remedy | None, axes: Sequence[DimOrigin]
) -> SizeCause:
    for axis in [remedy.axis] if remedy else axes:
        if fix := context.trials.first_that_works(_transpositions(context, clash, axis, remedy)):
            order = fix.edits[0].arguments["order"]
            layout = (
                "channels-last" if order[1] == len(order) - 1 and len(order) > 3 else "transposed"
            )
            fed = shape_text(context.input_shapes[axis.tensor])
            return blame_on(context, axis, clash, f"{axis.tensor} {fed} looks {layout}", fix)
    if remedy is None:
        return blame_on(context, axes[0], clash, None, None)
    axis, size = remedy.axis, remedy.size
    needed = _broken_limit(context, axis) or f"{size:,} works"
    cause = (
        f"{axis_text(context, axis.tensor, axis.axis or 0)} has size {axis.value:,}, and {needed}"
    )
    shape = list(context.input_shapes[axis.tensor])
    for edit in remedy.evidence.edits:
        if edit.target == axis.tensor:
            shape[edit.arguments["axis"]] = edit.arguments["size"]
    nearest = ", the nearest that works" if remedy.is_nearest else ""
    text = f"give that axis size {size:,}{nearest}: {axis.tensor} {shape_text(shape)}"
    return blame_on(context, axis, clash, cause, remedy.evidence.fix(text))


def _broken_limit(context: Context, axis: DimOrigin) -> str | None:
    limits, size = context.analysis.limits.get(symbol_of(context, axis) or ""), axis.value
    if limits is None or not isinstance(size, int):
        return None
    if limits.frozen is not None:
        return f"it must be exactly {limits.frozen:,}"
    broken = {
        f"at least {limits.min:,}": size < limits.min,
        f"at most {limits.max or 0:,}": limits.max is not None and size > limits.max,
        f"a multiple of {limits.multiple_of}": size % (limits.multiple_of or 1) != 0,
    }
    words = join_words(clause for clause, is_broken in broken.items() if is_broken)
    return f"it must be {words}" if words else None


def _transpositions(
    context: Context, clash: Clash, axis: DimOrigin, remedy: Remedy | None
) -> Iterator[Fix]:
    """Where a weight demands the size that another axis of the same input has."""
    shape, place = context.input_shapes[axis.tensor], axis.axis or 0
    if clash.constraint is None or clash.constraint.relation not in PINNING:
        return
    demanded = (
        {remedy.size}
        if remedy
        else {origin.value for origin in clash.origins if origin.kind == "weight"}
    )
    if not any(is_learned(context.graph, origin) for origin in clash.origins):
        return
    for other in reversed(range(len(shape) > 2, len(shape))):
        if other != place and shape[other] in demanded:
            order = [at for at in range(len(shape)) if at != other]
            order.insert(place, other)
            text = f"transpose it by {tuple(order)}, to {shape_text(shape[at] for at in order)}"
            yield Fix(text, edits=(Edit("transpose", axis.tensor, {"order": order}),))


def _other_value(context: Context, clash: Clash, origin: DimOrigin) -> Fix | None:
    sides = (clash.constraint.left, clash.constraint.right) if clash.constraint else ()
    values = [
        int(side.dim) for side in sides if isinstance(side.dim, int) and side.dim != origin.value
    ]
    return context.trials.first_that_works(
        Fix(
            f"feed {value} in its place",
            edits=(
                Edit("set_elements", origin.tensor, {"indices": [origin.index], "value": value}),
            ),
        )
        for value in values
    )


def _squeezed_away(context: Context, clash: Clash) -> SizeCause | None:
    """A Squeeze without axes also drops a dynamic axis, whenever that happens to be 1."""
    graph, trace = context.graph, context.tracer.extents.at(clash.failure.iterations)
    squeezes = [
        n
        for n in clash.node.graph.nodes
        if n.standard_op == "Squeeze" and not (n.input(1) or n.attribute("axes"))
    ]
    upstream = set(graph.ancestors(clash.node)) if squeezes else set()
    for node in (node for node in squeezes if node in upstream):
        for axis, size in enumerate(trace.facts[node.inputs[0]].shape or ()):
            dynamic = [
                o
                for o in trace.origins(node.inputs[0], axis)
                if size == 1 and is_dynamic_input(context.run, o)
            ]
            if dynamic and input_sizes.working_resizing(
                context, dynamic[0].tensor, dynamic[0].axis or 0, 2
            ):
                where = axis_text(context, dynamic[0].tensor, dynamic[0].axis or 0)
                cause = (
                    f"{node.label} has no axes, so it also drops {where} "
                    "when that is 1; at 2 the model runs"
                )
                fix = Fix("give squeeze() the axis to drop, and export again")
                return SizeCause(
                    [node.as_source(), source_of(graph, dynamic[0])], node.outputs, cause, fix
                )
    return None


def _fault_of_the_model(context: Context, clash: Clash) -> SizeCause:
    """No input's size has a part in it."""
    if not clash.origins:
        return SizeCause([clash.node.as_source()])
    by_values = [origin for origin in clash.origins if origin.kind == "data"]
    pins = clash.constraint is not None and clash.constraint.relation in PINNING

    def likelihood(origin: DimOrigin) -> tuple[int, int]:
        kinds = ["constant", "data", "weight"] if pins else ["data", "constant", "weight"]
        return kinds.index(origin.kind) if origin.kind in kinds else len(kinds), len(origin.path)

    cause = "these sizes are fixed in the model, so it fails on any input"
    if by_values:
        cause = f"one size depends on the values, at {by_values[0].node}, and the model assumes what it is"
    elif clash.constraint is None or any(origin.kind == "no_rule" for origin in clash.origins):
        cause = ""
    return blame_on(context, min(clash.origins, key=likelihood), clash, cause or None, None)
