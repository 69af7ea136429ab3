"""Ops that pick or place elements by index, and those whose size depends on what they find."""

from typing import Any

from onnxscope.shapes.algebra import Expr, lower, never_equal, product
from onnxscope.shapes.algebra.reals import Ratio
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts, is_small, of_array
from onnxscope.shapes.rules import scalars
from onnxscope.shapes.step import Step, UndecidedError, as_dim, rule


def _require_in_bounds(step: Step, axis: int) -> None:
    extremes = step.inputs[1].extremes
    if extremes is None or 0 in step.shape(1):
        return
    table, indices = step.side(0, axis), step.node.inputs[1]
    if isinstance(extremes[1], Expr) or extremes[1] >= 0:
        step.require("at_most", Side(extremes[1] + 1, indices), table, "number of rows indexed")
    if lower(extremes[0]) < 0:
        step.require("at_most", Side(-extremes[0], indices), table, "number of rows indexed")


@rule("Gather")
def _gather(step: Step) -> Facts:
    data, indices = step.inputs
    shape = step.ranked(0, 1)
    axis = step.axis(step.attribute("axis", 0), len(shape))
    result = (*shape[:axis], *step.shape(1), *shape[axis + 1 :])
    picks = indices.values
    if data.values is not None and picks is not None and is_small(result):
        size: Any = shape[axis]
        if all(isinstance(pick, int) and -size <= pick < size for pick in picks):
            if len(shape) == 1:
                return Facts(data.dtype, result, tuple([data.values[pick] for pick in picks]))
            return of_array(data.dtype, result, data.array().take([*map(int, picks)], axis))
    _require_in_bounds(step, axis)
    if data.ramp and picks and all(isinstance(pick, int) for pick in picks):
        start, delta = data.ramp
        places = (pick + shape[0] if pick < 0 else pick for pick in picks)
        return Facts(data.dtype, result, tuple(start + place * delta for place in places))
    return Facts(data.dtype, result)


@rule("GatherElements")
def _gather_elements(step: Step) -> Facts:
    rank = len(step.shape())
    shape, axis = step.ranked(1, rank, rank), step.axis(step.attribute("axis", 0), rank)
    for other in range(rank):
        if other != axis:
            step.require("at_most", step.side(1, other), step.side(0, other))
    _require_in_bounds(step, axis)
    return Facts(step.dtype, shape)


@rule("GatherND")
def gather_nd(step: Step) -> Facts:
    *leading, depth = step.ranked(1, 1)
    if not isinstance(depth, int):
        raise UndecidedError("the last dim of its indices is not constant, so neither is its rank")
    skipped = step.attribute("batch_dims", 0) + depth
    if depth == 1:
        _require_in_bounds(step, skipped - 1)
    return Facts(step.dtype, (*leading, *step.ranked(0, skipped)[skipped:]))


@rule("ScatterND")
def _scatter_nd(step: Step) -> Facts:
    data, indices, updates = step.inputs
    if data.shape is None or not indices.shape or updates.shape is None:
        return Facts(data.dtype, data.shape)
    *leading, depth = indices.shape
    if isinstance(depth, int):
        sides = [step.side(1, axis) for axis in range(len(leading))]
        sides += [step.side(0, axis) for axis in range(depth, len(data.shape))]
        step.ranked(2, len(sides), len(sides))
        for axis, side in enumerate(sides):
            step.same(step.side(2, axis), side)
    if (
        data.values is None
        or not indices.is_constant
        or step.attribute("reduction", "none") != "none"
    ):
        return Facts(data.dtype, data.shape)
    if not is_small(updates.shape):
        return Facts(data.dtype, data.shape)
    array, rows = data.array(), indices.array().reshape(-1, int(depth))  # type: ignore[arg-type]
    for row, update in zip(
        rows, updates.array().reshape(len(rows), *array.shape[len(rows[0]) :]), strict=True
    ):
        array[tuple(row)] = update
    return of_array(data.dtype, data.shape, array)


@rule("Scatter ScatterElements")
def _scatter_elements(step: Step) -> Facts:
    data, indices, updates = step.inputs
    if data.shape and indices.shape and updates.shape and len(indices.shape) == len(updates.shape):
        for axis in range(len(indices.shape)):
            step.same(step.side(1, axis), step.side(2, axis))
        _require_in_bounds(step, step.axis(step.attribute("axis", 0), len(data.shape)))
    return Facts(data.dtype, data.shape)


@rule("OneHot")
def _one_hot(step: Step) -> Facts:
    shape, depth = list(step.shape()), step.scalar(1)
    depth = scalars.cast(depth, "int64") if isinstance(depth, float | Ratio) else depth
    shape.insert(step.axis(step.attribute("axis", -1), len(shape) + 1), depth)
    return Facts(step.inputs[2].dtype, tuple(shape))


@rule("TopK")
def _top_k(step: Step) -> list[Facts]:
    shape = list(step.shape())
    axis, k = (
        step.axis(step.attribute("axis", -1), len(shape)),
        as_dim(step.scalar(1, step.attribute("k"))),
    )
    wanted = Side(k, step.node.inputs[1], None, 0) if step.has(1) else Side(k)
    step.require("at_least", step.side(0, axis), wanted)
    shape[axis] = step.unknown(axis) if k is None else k
    return [Facts(step.dtype, tuple(shape)), Facts("int64", tuple(shape))]


@rule("NonZero")
def _non_zero(step: Step) -> Facts:
    data = step.inputs[0]
    rank: Any = None if data.shape is None else max(len(data.shape), 1)
    if data.is_constant and data.shape:
        found = data.array().astype(bool).nonzero()
        shape = (rank, len(found[0]))
        rows = [row.tolist() for row in found]
        return of_array("int64", shape, rows) if is_small(shape) else Facts("int64", shape)
    if data.shape and data.span and data.span[0] == data.span[1] and never_equal(data.span[0], 0):
        count = product(data.shape)  # Before Range existed, this was how to count.
        return Facts("int64", (rank, count), None, (0, count - 1) if rank == 1 else None)
    return Facts("int64", (rank, step.from_data(1)))


@rule("NonMaxSuppression")
def _non_max_suppression(step: Step) -> Facts:
    if all(len(facts.shape or ()) == 3 for facts in step.inputs[:2]):
        step.same(step.side(0, 0), step.side(1, 0), "batch size")
        step.same(step.side(0, 1), step.side(1, 2), "number of boxes")
    return Facts("int64", (step.from_data(0), 3))


@rule("Compress")
def _compress(step: Step) -> Facts:
    if step.attribute("axis") is None:
        return Facts(step.dtype, (step.from_data(0),))
    shape = list(step.shape())
    axis = step.axis(step.attribute("axis"), len(shape))
    shape[axis] = step.from_data(axis)
    return Facts(step.dtype, tuple(shape))


@rule("Unique")
def _unique(step: Step) -> list[Facts]:
    is_flat = step.attribute("axis") is None
    shape = [product(step.shape())] if is_flat else list(step.shape())
    axis = 0 if is_flat else step.axis(step.attribute("axis"), len(shape))
    total, shape[axis] = shape[axis], step.from_data(axis, least=int(lower(shape[axis]) > 0))
    each = Facts("int64", (shape[axis],))
    return [Facts(step.dtype, tuple(shape)), each, Facts("int64", (total,)), each]
