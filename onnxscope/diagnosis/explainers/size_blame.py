"""Decides which side of a clash of sizes is at fault, and finds a size that works.

An input's axis is at fault when it is past a limit, is not a multiple, or disagrees with a learned
weight. When the axis is declared dynamic, but the export froze it in a constant, that constant is.
"""

from collections.abc import Iterator, Sequence

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.empty_tensors import blame_emptiness
from onnxscope.diagnosis.explainers.fixed_windows import ADVICE, whole_map_pools, window_text
from onnxscope.diagnosis.explainers.freed_fixes import EXPORT_AGAIN
from onnxscope.diagnosis.explainers.frozen_dims import NeededByWeight, blame_frozen_dim
from onnxscope.diagnosis.explainers.needless_squeezes import blame_needless_squeeze
from onnxscope.diagnosis.explainers.size_conflicts import (
    Clash,
    SizeCause,
    blame_on,
)
from onnxscope.diagnosis.explainers.size_remedies import Remedy, find_remedy, symbol_of
from onnxscope.diagnosis.explainers.unexpanded_bias import blame_unexpanded_bias
from onnxscope.diagnosis.explainers.wrong_ranks import blame_rank
from onnxscope.diagnosis.input_sizes import axis_text
from onnxscope.display import join_words, shape_text
from onnxscope.findings import Edit, Fix
from onnxscope.provenance import is_dynamic_input
from onnxscope.shapes import PINNING, DimOrigin, by_symbol, is_designed_one, is_learned, limits_of

_IF_FOLDED = "; or, if the source model takes other sizes, export again with that axis dynamic"


def blame_for(context: Context, clash: Clash) -> SizeCause:
    if special := special_blame(context, clash):
        return special
    axes = _dynamic_axes(context, clash)
    if fed := [origin for origin in clash.origins if origin.kind == "input_value"]:
        cause = f"the size comes from the value of the input {fed[0].tensor}"
        return blame_on(context, fed[0], clash, cause, _other_value(context, clash, fed[0]))
    if not axes:
        return _fault_of_the_model(context, clash)
    remedy = find_remedy(context, clash, axes)
    found = blame_frozen_dim(context, clash, remedy, axes)
    if isinstance(found, SizeCause):
        return found
    return _wrong_size(context, clash, remedy, axes, found)


def special_blame(context: Context, clash: Clash) -> SizeCause | None:
    """The causes that have evidence of their own, whatever the failing node says."""
    explainers = (blame_emptiness, blame_unexpanded_bias, blame_needless_squeeze, blame_rank)
    return next(filter(None, (explainer(context, clash) for explainer in explainers)), None)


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
    context: Context,
    clash: Clash,
    remedy: Remedy | None,
    axes: Sequence[DimOrigin],
    by_weight: NeededByWeight | None,
) -> SizeCause:
    for axis in [remedy.axis] if remedy else axes:
        turned = _transpositions(context, clash, axis, remedy)
        proof = "the model runs, and only that axis has the size that its weights take"
        if fix := context.trials.first_that_works(turned, proof=proof):
            order = fix.edits[0].arguments["order"]
            layout = (
                "channels-last" if order[1] == len(order) - 1 and len(order) > 3 else "transposed"
            )
            fed = shape_text(context.input_shapes[axis.tensor])
            return blame_on(context, axis, clash, f"{axis.tensor} {fed} looks {layout}", fix)
    if remedy is None:
        return blame_on(context, axes[0], clash, None, None)
    axis, size = remedy.axis, remedy.size
    needed = _broken_limit(context, axis) or _broken_period(context, remedy) or f"{size:,} works"
    why, advice = _why_limited(context, clash, remedy)
    left = by_weight.limits.get(symbol_of(context, axis) or "") if by_weight else None
    if by_weight and left and left.frozen == size:
        needed, why = f"it must be exactly {size:,}", f", to fit the stored `{by_weight.weight}`"
        advice = _IF_FOLDED if by_weight.is_table else ""
    cause = (
        f"{axis_text(context, axis.tensor, axis.axis or 0)} has size {axis.value:,}, and {needed}"
    )
    shape = list(context.input_shapes[axis.tensor])
    for edit in remedy.evidence.edits:
        if edit.target == axis.tensor:
            shape[edit.arguments["axis"]] = edit.arguments["size"]
    nearest = ", the nearest that works" if remedy.is_nearest else ""
    text = f"give that axis size {size:,}{nearest}: {axis.tensor} {shape_text(shape)}"
    return blame_on(context, axis, clash, cause + why, remedy.evidence.fix(text + advice))


def _why_limited(context: Context, clash: Clash, remedy: Remedy) -> tuple[str, str]:
    """What the model was built around, and how to meet it without cutting the input."""
    limits = context.analysis.limits.get(symbol_of(context, remedy.axis) or "")
    if limits is None or limits.max is None or limits.frozen:
        return _learned_size(context, clash), ""
    if pool := next(whole_map_pools(context), None):
        return f", since {window_text(pool)}", f"; or, {ADVICE}"
    if any(map(is_designed_one, context.analysis.misfits(context.sizes)[:1])):
        why = f": the model needs it pooled to 1, which sizes from {limits.min:,} to {limits.max:,} give"
        return why, "; scale the input to such a size, best the one it was trained at"
    graph = context.graph
    stored = (graph.tensor(origin.tensor) for origin in clash.origins if origin.kind == "weight")
    table = next((t for t in stored if any(n.standard_op == "Slice" for n in t.consumers)), None)
    if table and remedy.size == limits.max:
        why = f", which is all that the stored `{table.name}` serves"
        return why, "; feed a longer input in chunks, or export with a longer table"
    return _learned_size(context, clash), ""


def _learned_size(context: Context, clash: Clash) -> str:
    """Names the weight that is all of one side of an equality."""
    if clash.constraint and clash.constraint.relation in PINNING:
        for side in (clash.left, clash.right):
            if len(side) == 1 and is_learned(context.graph, side[0]):
                return f", to fit the stored `{context.graph.tensor(side[0].tensor).name}`"
    return ""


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


def _broken_period(context: Context, remedy: Remedy) -> str | None:
    """A node may speak only of an area. With the other dims at sizes that work, one is left."""
    name, size = symbol_of(context, remedy.axis), remedy.axis.value
    if not (name and remedy.sizes and isinstance(size, int)):
        return None
    others = {other: its for other, its in remedy.sizes.items() if other != name}
    alone = [c.at(others) for c in by_symbol(context.analysis.meant_constraints)[name]]
    period = limits_of(name, 1, alone).multiple_of
    return f"it must be a multiple of {period}" if period and size % period else None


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
            moves_channels = len(shape) > 2 and {other, place} == {1, len(shape) - 1}
            is_certain = moves_channels and shape[1:].count(shape[other]) == 1
            doubt = None if is_certain else "its sizes may fit that way by chance"
            yield Fix(text, edits=(Edit("transpose", axis.tensor, {"order": order}),), loses=doubt)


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


def _fault_of_the_model(context: Context, clash: Clash) -> SizeCause:
    """No input's size has a part in it."""
    if not clash.origins:
        return SizeCause([clash.node.as_source()])
    by_values = [origin for origin in clash.origins if origin.kind == "data"]
    pins = clash.constraint is not None and clash.constraint.relation in PINNING

    def likelihood(origin: DimOrigin) -> tuple[int, int]:
        kinds = ["constant", "data", "weight"] if pins else ["data", "constant", "weight"]
        return kinds.index(origin.kind) if origin.kind in kinds else len(kinds), len(origin.path)

    first = min(clash.origins, key=likelihood)
    cause, fix = "these sizes are fixed in the model, so it fails on any input", None
    if by_values:
        cause = f"one size depends on the values, at {by_values[0].node}, and the model assumes what it is"
        if first.kind == "constant":
            cause += ": most likely the export froze its example's count in this constant"
            fix = Fix(EXPORT_AGAIN)
        elif clash.node.standard_op == "TopK":
            fix = Fix("make k the smaller of that count and its present value, in the graph")
    elif clash.constraint is None or any(origin.kind == "no_rule" for origin in clash.origins):
        cause = ""
    elif any(misfit.symbols for misfit in context.analysis.misfits(context.sizes)[:1]):
        cause = ""  # An input's size did not fit before this, and a -1 may have taken it up.
    return blame_on(context, first, clash, cause or None, fix)
