"""Slice and Split."""

from collections.abc import Sequence
from typing import Any

from onnxscope.shapes.algebra import (
    Dim,
    ceildiv,
    floordiv,
    less,
    lower,
    maximum,
    minimum,
    select,
    shortened,
    upper,
)
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts, counting, is_small, of_array
from onnxscope.shapes.step import Step, UndecidedError, rule

# Exporters write the largest int32 or int64 for "to the end".
_ENDLESS = 2**31 - 1


@rule("Slice")
def _slice(step: Step) -> Facts:
    data, shape = step.inputs[0], step.shape()
    starts, ends = step.values(1, "starts") or (), step.values(2, "ends") or ()
    axes = step.values(3, "axes") or range(len(starts))
    strides = step.values(4) or [1] * len(starts)
    if not all(isinstance(axis, int) for axis in axes):
        return Facts(data.dtype, (None,) * len(shape))  # type: ignore[arg-type]
    result: list[Any] = list(shape)
    cuts: list[Any] = [slice(None)] * len(shape)
    for axis, start, end, stride in zip(axes, starts, ends, strides, strict=True):
        axis = step.axis(axis, len(shape))
        result[axis] = cuts[axis] = None
        if start is None or end is None or stride is None:
            continue
        first, result[axis] = _extent(shape[axis], start, end, stride)
        if data.ramp and data.values is None:
            origin, delta = data.ramp
            return counting(data.dtype, result[axis], origin + first * delta, delta * stride)
        if isinstance(first, int) and isinstance(stride, int) and isinstance(result[axis], int):
            stop = int(first + result[axis] * stride)
            cuts[axis] = (
                slice(int(first), stop if stop >= 0 else None, int(stride))
                if result[axis]
                else slice(0)
            )
    if data.values is None or None in cuts:
        is_whole = tuple(result) == shape
        return Facts(data.dtype, tuple(result), None, data.span if is_whole else None)
    if len(shape) == 1:
        return Facts(data.dtype, tuple(result), data.values[cuts[0]])
    return of_array(data.dtype, tuple(result), data.array()[tuple(cuts)])


def _extent(size: Dim, start: Dim, end: Dim, stride: Dim) -> tuple[Dim, Dim]:
    """The first index of a slice, and its length."""
    if lower(stride) >= 1:
        first, stop = _index(start, size, 0, size), _index(end, size, 0, size)
        # Clamping the start to the size as well would only lengthen the expression.
        skipped = start if lower(start) >= 0 else first
        length = stop if skipped == 0 else maximum(shortened(stop - skipped), 0)
        return first, length if stride == 1 else ceildiv(length, stride)
    if upper(stride) <= -1:
        first = _index(start, size, 0, size - 1)
        # onnxruntime reads the largest integer as "to the end" in this direction too.
        is_endless = isinstance(end, int) and end in (_ENDLESS, 2**63 - 1)
        stop = -1 if is_endless else _index(end, size, -1, size - 1)
        return first, ceildiv(maximum(first - stop, 0), -stride)
    raise UndecidedError("its step is 0, or of unknown sign")


def _index(given: Dim, size: Dim, least: Dim, most: Dim) -> Dim:
    if isinstance(given, int) and abs(given) >= _ENDLESS:
        return most if given > 0 else minimum(least, most)
    if lower(given) >= 0:
        return minimum(given, most)
    from_end = minimum(maximum(given + size, least), most)
    return from_end if upper(given) < 0 else select(less(given, 0), from_end, minimum(given, most))


@rule("Split")
def _split(step: Step) -> list[Facts]:
    shape, count = step.shape(), len(step.node.outputs)
    axis = step.axis(step.attribute("axis", 0), len(shape))
    sizes = step.values(1, "split")
    if sizes:
        require_total(step, axis, sizes)
    elif step.attribute("num_outputs") is None:
        step.require("multiple_of", step.side(0, axis), Side(count), "split size")
        sizes = [floordiv(shape[axis], count)] * count
    else:
        each = ceildiv(shape[axis], count)
        step.require("at_least", step.side(0, axis), Side(each * (count - 1)), "split size")
        sizes = [*[each] * (count - 1), shape[axis] - each * (count - 1)]
    return pieces(step.inputs[0], axis, sizes)


def require_total(step: Step, axis: int, sizes: Sequence[Any]) -> None:
    if None not in sizes:
        total = Side(sum(sizes), step.node.input(1) or None)
        step.require("equal", step.side(0, axis), total, "split size")


def pieces(data: Facts, axis: int, sizes: Sequence[Any]) -> list[Facts]:
    shape = data.shape or ()
    shapes = [(*shape[:axis], size, *shape[axis + 1 :]) for size in sizes]
    if data.values is None or not all(map(is_small, shapes)) or sum(sizes) != shape[axis]:
        return [Facts(data.dtype, piece) for piece in shapes]
    array, found, start = data.array(), [], 0
    for piece, size in zip(shapes, sizes, strict=True):
        found.append(of_array(data.dtype, piece, array.take(range(start, start + size), axis)))
        start += size
    return found
