"""Decides which side of a clash of sizes is at fault, and finds a size that works.

An input's axis is at fault when it is past a limit, is not a multiple, or disagrees with a learned
weight. When the axis is declared dynamic, but the export froze it in a constant, that constant is.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from onnxscope.diagnosis import resizing
from onnxscope.diagnosis.inquiry import Inquiry
from onnxscope.diagnosis.resizing import Edits, axis_text
from onnxscope.diagnosis.trials import RUNS
from onnxscope.diagnosis.unbaking import unbake
from onnxscope.display import count, join_words, shape_text
from onnxscope.findings import Edit, Fix, Source
from onnxscope.graph import Graph, Node
from onnxscope.provenance.extents import is_dynamic_input, likeliest_first
from onnxscope.runtime import Failure
from onnxscope.shapes import Analysis, DimOrigin, source_of
from onnxscope.shapes.constraints import Constraint
from onnxscope.shapes.objections import constraint_origins

_PINNING = ("equal", "same_count", "broadcast")
_EXPORT_AGAIN = "read that size from the tensor's shape, and export again"
_MOST_PROBED_AXES = 3


@dataclass(frozen=True)
class Clash:
    """`left` and `right` are where the two sizes were born."""

    failure: Failure
    node: Node
    constraint: Constraint | None
    left: Sequence[DimOrigin]
    right: Sequence[DimOrigin]

    @cached_property
    def origins(self) -> list[DimOrigin]:
        return [*self.left, *self.right]


@dataclass(frozen=True, slots=True)
class Blame:
    sources: Sequence[Source]
    path: tuple[str, ...] = ()
    cause: str | None = None
    fix: Fix | None = None


@dataclass(frozen=True, slots=True)
class Remedy:
    """At `size`, with these edits, the axis is no longer in the way. `sizes` are inference's symbols."""

    axis: DimOrigin
    size: int
    edits: Edits
    verified: bool
    sizes: Mapping[str, int] | None = None


def blame_for(inquiry: Inquiry, clash: Clash) -> Blame:
    axes = _dynamic_axes(inquiry, clash)
    if squeezed := _squeezed_away(inquiry, clash):
        return squeezed
    if fed := [origin for origin in clash.origins if origin.kind == "input_value"]:
        cause = f"the size comes from the value of the input {fed[0].tensor}"
        return _blame(inquiry, fed[0], clash, cause, _other_value(inquiry, clash, fed[0]))
    if not axes:
        return _fault_of_the_model(inquiry, clash)
    remedy = _remedy(inquiry, clash, axes)
    return _baked_size(inquiry, clash, remedy, axes) or _wrong_size(inquiry, clash, remedy, axes)


def _blame(
    inquiry: Inquiry, first: DimOrigin, clash: Clash, cause: str | None, fix: Fix | None
) -> Blame:
    opposite = clash.right if first in clash.left else clash.left
    rest = likeliest_first(inquiry.run, opposite)[:1] + likeliest_first(inquiry.run, clash.origins)
    origins = [
        first,
        *(origin for origin in rest if origin.tensor != first.tensor or origin.axis != first.axis),
    ]
    return Blame([source_of(inquiry.graph, origin) for origin in origins], first.path, cause, fix)


def _dynamic_axes(inquiry: Inquiry, clash: Clash) -> list[DimOrigin]:
    """One for each dim. Of inputs that share it, the model's first is the one that users think of."""
    order = {tensor.id: position for position, tensor in enumerate(inquiry.graph.inputs)}
    by_dim: dict[object, DimOrigin] = {}
    dynamic = [origin for origin in clash.origins if is_dynamic_input(inquiry.run, origin)]
    for origin in sorted(dynamic, key=lambda origin: order.get(origin.tensor, 0)):
        by_dim.setdefault(_symbol(inquiry, origin) or (origin.tensor, origin.axis), origin)
    # Between two inputs that disagree, the later one is more often meant to follow the other.
    return sorted(
        by_dim.values(), key=lambda origin: (origin.axis == 0, -order.get(origin.tensor, 0))
    )


def _symbol(inquiry: Inquiry, origin: DimOrigin) -> str | None:
    shape = inquiry.analysis.facts[origin.tensor].shape
    name = str(shape[origin.axis]) if shape and origin.axis is not None else None
    return name if name in inquiry.sizes else None


def _remedy(inquiry: Inquiry, clash: Clash, axes: Sequence[DimOrigin]) -> Remedy | None:
    inferred = list(_inferred_remedies(inquiry, clash, axes))
    for remedy in inferred:
        if inquiry.trials.passes(remedy.edits):
            return replace(remedy, verified=True)
    sides = (clash.constraint.left, clash.constraint.right) if clash.constraint else ()
    hints = [int(side.dim) for side in sides if isinstance(side.dim, int)]
    for axis in ([remedy.axis for remedy in inferred[:1]] or axes)[:_MOST_PROBED_AXES]:
        if found := resizing.nearest_that_works(inquiry, axis.tensor, axis.axis or 0, hints):
            return Remedy(axis, *found, verified=True)
    return inferred[0] if inferred else None


def _inferred_remedies(
    inquiry: Inquiry, clash: Clash, axes: Sequence[DimOrigin]
) -> Iterator[Remedy]:
    """Change one dim; failing that, several, as when both height and width are off."""
    analysis, fed = inquiry.analysis, inquiry.sizes
    symbols = {name: axis for axis in axes if (name := _symbol(inquiry, axis))}
    alone = [analysis.nearest_sizes(fed, fixed=fed.keys() - {name}) for name in symbols]
    for sizes in (*alone, analysis.nearest_sizes(fed)):
        changed = [name for name in symbols if sizes and sizes[name] != fed[name]]
        if sizes and changed:
            yield Remedy(
                symbols[changed[0]],
                sizes[changed[0]],
                resizing.edits_for_sizes(inquiry, sizes),
                False,
                sizes,
            )


def _baked_size(
    inquiry: Inquiry, clash: Clash, remedy: Remedy | None, axes: Sequence[DimOrigin]
) -> Blame | None:
    graph, analysis = inquiry.graph, inquiry.analysis
    objection = next(
        (
            c
            for c in analysis.constraints
            if c.node == clash.node.id and c.holds(inquiry.sizes) is False
        ),
        None,
    )
    constant = _pinning_constant(inquiry, clash, objection, remedy)
    mended = unbake(analysis, remedy.sizes, inquiry.sizes) if remedy and remedy.sizes else None
    fix = None
    if mended and mended.edits:
        if left := mended.analysis.violated(inquiry.sizes):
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
            fix = inquiry.trials.first_that_works([Fix(text, edits=mended.edits)])
            constant = (fix and _constant_of(inquiry, clash, first, remedy)) or constant
    if constant is None:
        return None
    axis = remedy.axis if remedy else axes[0]
    at = f" at {remedy.size:,}" if remedy else ""
    cause = (
        f"{axis_text(inquiry, axis.tensor, axis.axis or 0)} "
        f"is declared dynamic, but the export froze it{at} in this constant"
    )
    blame = _blame(inquiry, constant, clash, cause, fix or Fix(_EXPORT_AGAIN))
    return replace(blame, sources=[blame.sources[0], source_of(graph, axis), *blame.sources[1:]])


def _pinning_constant(
    inquiry: Inquiry, clash: Clash, objection: Constraint | None, remedy: Remedy | None
) -> DimOrigin | None:
    """The constant on the side of an equality that no input can move."""
    if clash.constraint is None or clash.constraint.relation not in _PINNING:
        return None
    dims = (objection.left.dim, objection.right.dim) if objection else (None, None)
    for origins, dim in zip((clash.right, clash.left), dims[::-1], strict=True):
        if isinstance(dim, int) or not any(is_dynamic_input(inquiry.run, o) for o in origins):
            if any(_is_learned(inquiry.graph, origin) for origin in origins):
                return None
            baked = [origin for origin in origins if origin.kind in ("constant", "weight")]
            return min(baked, key=lambda o: not (remedy and o.value == remedy.size), default=None)
    return None


def _constant_of(
    inquiry: Inquiry, clash: Clash, reshape: Node, remedy: Remedy | None
) -> DimOrigin | None:
    trace = inquiry.tracer.extents.at(clash.failure.iterations)
    requested = trace.facts[reshape.inputs[1]].values or ()
    baked = [o for dim in requested for o in trace.origins_of(dim) if o.kind == "constant"]
    found = min(baked, key=lambda o: not (remedy and o.value == remedy.size), default=None)
    on_the_way = (
        o for o in clash.origins if found and (o.tensor, o.index) == (found.tensor, found.index)
    )
    return next(on_the_way, found)


def _meets_a_weight(analysis: Analysis, constraint: Constraint) -> bool:
    return any(
        _is_learned(analysis.graph, origin)
        for origin in constraint_origins(analysis, constraint)[:1]
    )


def _is_learned(graph: Graph, origin: DimOrigin) -> bool:
    declared = graph.tensor(origin.tensor).declared
    return origin.kind == "weight" and not (
        declared and declared.dtype in ("int64", "int32", "bool")
    )


def _wrong_size(
    inquiry: Inquiry, clash: Clash, remedy: Remedy | None, axes: Sequence[DimOrigin]
) -> Blame:
    for axis in [remedy.axis] if remedy else axes:
        if fix := inquiry.trials.first_that_works(_transpositions(inquiry, clash, axis, remedy)):
            order = fix.edits[0].arguments["order"]
            layout = (
                "channels-last" if order[1] == len(order) - 1 and len(order) > 3 else "transposed"
            )
            shape = shape_text(inquiry.input_shapes[axis.tensor])
            return _blame(inquiry, axis, clash, f"{axis.tensor} {shape} looks {layout}", fix)
    if remedy is None:
        return _blame(inquiry, axes[0], clash, None, None)
    axis, size = remedy.axis, remedy.size
    limits = inquiry.analysis.limits.get(_symbol(inquiry, axis) or "")
    clauses = (
        [words.replace("frozen at", "exactly") for words, _ in limits.clauses()] if limits else []
    )
    needed = (
        f"it must be {join_words(clauses)}"
        if clauses
        else f"the nearest size that works is {size:,}"
    )
    cause = (
        f"{axis_text(inquiry, axis.tensor, axis.axis or 0)} has size {axis.value:,}, and {needed}"
    )
    shape = list(inquiry.input_shapes[axis.tensor])
    for edit in remedy.edits:
        if edit.target == axis.tensor:
            shape[edit.arguments["axis"]] = edit.arguments["size"]
    text = (
        f"give that axis size {size:,}, the nearest that works: {axis.tensor} {shape_text(shape)}"
    )
    outcome = RUNS if remedy.verified else "that alone is not enough"
    return _blame(inquiry, axis, clash, cause, Fix(text, remedy.verified, remedy.edits, outcome))


def _transpositions(
    inquiry: Inquiry, clash: Clash, axis: DimOrigin, remedy: Remedy | None
) -> Iterator[Fix]:
    """Where a weight demands the size that another axis of the same input has."""
    shape, place = inquiry.input_shapes[axis.tensor], axis.axis or 0
    if clash.constraint is None or clash.constraint.relation not in _PINNING:
        return
    demanded = (
        {remedy.size}
        if remedy
        else {origin.value for origin in clash.origins if origin.kind == "weight"}
    )
    if not any(_is_learned(inquiry.graph, origin) for origin in clash.origins):
        return
    for other in reversed(range(len(shape) > 2, len(shape))):
        if other != place and shape[other] in demanded:
            order = [at for at in range(len(shape)) if at != other]
            order.insert(place, other)
            text = f"transpose it by {tuple(order)}, to {shape_text(shape[at] for at in order)}"
            yield Fix(text, edits=(Edit("transpose", axis.tensor, {"order": order}),))


def _other_value(inquiry: Inquiry, clash: Clash, origin: DimOrigin) -> Fix | None:
    sides = (clash.constraint.left, clash.constraint.right) if clash.constraint else ()
    values = [
        int(side.dim) for side in sides if isinstance(side.dim, int) and side.dim != origin.value
    ]
    return inquiry.trials.first_that_works(
        Fix(
            f"feed {value} in its place",
            edits=(
                Edit("set_elements", origin.tensor, {"indices": [origin.index], "value": value}),
            ),
        )
        for value in values
    )


def _squeezed_away(inquiry: Inquiry, clash: Clash) -> Blame | None:
    """A Squeeze without axes also drops a dynamic axis, whenever that happens to be 1."""
    graph, trace = inquiry.graph, inquiry.tracer.extents.at(clash.failure.iterations)
    squeezes = [
        n
        for n in clash.node.graph.nodes
        if n.op_type == "Squeeze" and not (n.input(1) or n.attribute("axes"))
    ]
    upstream = set(graph.ancestors(clash.node)) if squeezes else set()
    for node in (node for node in squeezes if node in upstream):
        for axis, size in enumerate(trace.facts[node.inputs[0]].shape or ()):
            dynamic = [
                o
                for o in trace.origins(node.inputs[0], axis)
                if size == 1 and is_dynamic_input(inquiry.run, o)
            ]
            if dynamic and resizing.working_resizing(
                inquiry, dynamic[0].tensor, dynamic[0].axis or 0, 2
            ):
                where = axis_text(inquiry, dynamic[0].tensor, dynamic[0].axis or 0)
                cause = (
                    f"{node.label} has no axes, so it also drops {where} "
                    "when that is 1; at 2 the model runs"
                )
                fix = Fix("give squeeze() the axis to drop, and export again")
                return Blame(
                    [node.as_source(), source_of(graph, dynamic[0])], node.outputs, cause, fix
                )
    return None


def _fault_of_the_model(inquiry: Inquiry, clash: Clash) -> Blame:
    """No input's size has a part in it."""
    if not clash.origins:
        return Blame([clash.node.as_source()])
    by_values = [origin for origin in clash.origins if origin.kind == "data"]
    pins = clash.constraint is not None and clash.constraint.relation in _PINNING

    def likelihood(origin: DimOrigin) -> tuple[int, int]:
        kinds = ["constant", "data", "weight"] if pins else ["data", "constant", "weight"]
        return kinds.index(origin.kind) if origin.kind in kinds else len(kinds), len(origin.path)

    cause = "these sizes are fixed in the model, so it fails on any input"
    if by_values:
        cause = f"one size depends on the values, at {by_values[0].node}, and the model assumes what it is"
    elif any(origin.kind == "no_rule" for origin in clash.origins):
        cause = ""
    return _blame(inquiry, min(clash.origins, key=likelihood), clash, cause or None, None)
