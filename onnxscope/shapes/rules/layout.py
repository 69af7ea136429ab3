"""Ops that rearrange, join or repeat elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.shapes.algebra import Dim, derived, floordiv, lower, never_equal, product, shortened
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts, is_small, of_array
from onnxscope.shapes.step import Step, UndecidedError, as_dim, rule


def _reshaped(data: Facts, shape: Sequence[Any]) -> Facts:
    keeps_values = (
        data.values is not None and is_small(shape) and product(shape) == len(data.values)
    )
    ramp = data.ramp if len(shape) == 1 else None
    return Facts(data.dtype, tuple(shape), data.values if keeps_values else None, data.span, ramp)


@rule("Shape")
def _shape(step: Step) -> Facts:
    shape = step.inputs[0].shape
    if shape is None:
        step.inference.gaps[step.node.id] = "an operand's rank is unknown"
        return Facts("int64", (step.unknown(0),))
    dims = shape[step.attribute("start") : step.attribute("end")]
    return Facts("int64", (len(dims),), dims)


@rule("Size")
def _size(step: Step) -> Facts:
    shape = step.inputs[0].shape
    return Facts("int64", (), None if shape is None else (product(shape),))


@rule("Reshape")
def _reshape(step: Step) -> Facts:
    data, given = step.inputs[0], step.values(1, "shape")
    if given is None:
        raise UndecidedError("it has no target")
    target: list[Any] = list(given)
    for axis, dim in enumerate(target):
        if dim == 0 and not step.attribute("allowzero"):
            target[axis] = None if data.shape is None else step.ranked(0, axis + 1)[axis]
    negative = [axis for axis, dim in enumerate(target) if isinstance(dim, int) and dim < 0]
    if len(negative) > 1 or any(target[axis] != -1 for axis in negative):
        raise UndecidedError("its target has more than one -1, or another negative size")
    if not negative and target.count(None) == 1 and all(d is None or lower(d) > 0 for d in target):
        negative = [target.index(None)]  # Whatever it holds, only one size fits.
        target[negative[0]] = -1
    if data.shape is None or None in target:
        return Facts(data.dtype, tuple(None if dim == -1 else dim for dim in target))  # type: ignore[misc]

    # Dims that both sides share say nothing, so leave them out.
    have, want = list(data.shape), []
    for dim in target:
        if dim != -1:
            if dim in have and (negative or not isinstance(dim, int) or dim):
                have.remove(dim)
            else:
                want.append(dim)
    left, right = Side(product(have), step.node.inputs[0]), Side(product(want), step.node.input(1))
    if not negative:
        if all(lower(dim) > 0 for dim in data.shape):
            step.require("same_count", left, right, "element count")
        else:
            left, right = (
                left._replace(dim=product(data.shape)),
                right._replace(dim=product(target)),
            )
            step.require("same_count", left, right, "element count")
    else:
        step.require("multiple_of", left, right, "element count")
        if right.dim == 0:
            raise UndecidedError("its -1 could be any size")
        # A -1 beside a baked-in 1 absorbs what that 1 was at export, so the 1 is among its origins.
        baked = [dim for dim in given if isinstance(dim, int) and dim == 1]
        target[negative[0]] = derived(floordiv(left.dim, right.dim), *have, *want, *baked)
    return _reshaped(data, target)


@rule("Flatten")
def _flatten(step: Step) -> Facts:
    shape, axis = step.shape(), step.attribute("axis", 1)
    return _reshaped(step.inputs[0], (product(shape[:axis]), product(shape[axis:])))


@rule("Squeeze")
def _squeeze(step: Step) -> Facts:
    shape, given = step.shape(), step.integers(1, "axes")
    if given:
        axes = {step.axis(axis, len(shape)) for axis in given}
        for axis in sorted(axes):
            step.require("equal", step.side(0, axis), Side(1), "squeezed size")
    else:
        axes = {axis for axis, dim in enumerate(shape) if dim == 1}
        if not all(dim == 1 or never_equal(dim, 1) for dim in shape):
            raise UndecidedError("it has no axes, so its rank depends on which dims are 1")
    return _reshaped(step.inputs[0], [dim for axis, dim in enumerate(shape) if axis not in axes])


@rule("Unsqueeze")
def _unsqueeze(step: Step) -> Facts:
    data, shape, given = step.inputs[0], list(step.shape()), step.integers(1, "axes") or ()
    rank = len(shape) + len(given)
    for axis in sorted([step.axis(axis, rank) for axis in given]):
        shape.insert(axis, 1)
    return Facts(data.dtype, tuple(shape), data.values, data.span)


@rule("Transpose")
def _transpose(step: Step) -> Facts:
    data, order = step.inputs[0], step.attribute("perm")
    shape = step.ranked(0, len(order), len(order)) if order else step.shape()
    order = order or range(len(shape))[::-1]
    moved = tuple([shape[axis] for axis in order])
    if data.values is None:
        return Facts(data.dtype, moved, None, data.span)
    return of_array(data.dtype, moved, data.array().transpose(order))


@rule("Concat")
def _concat(step: Step) -> Facts:
    inputs = step.inputs
    dtype = next((facts.dtype for facts in inputs if facts.dtype), None)
    shapes = {at: facts.shape for at, facts in enumerate(inputs) if facts.shape is not None}
    if not shapes:
        return Facts(dtype)
    rank = max(map(len, shapes.values()))
    axis = step.axis(step.attribute("axis", 1), rank)
    # onnxruntime skips an operand without elements, whatever its other dims.
    filled = [at for at, shape in shapes.items() if 0 not in shape] or list(shapes)
    result: list[Any] = list(step.ranked(filled[0], rank))
    for position in filled[1:]:
        for at, dim in enumerate(step.ranked(position, rank)):
            if at != axis and dim != shapes[filled[0]][at]:
                agreed = step.same(step.side(filled[0], at), step.side(position, at))
                result[at] = agreed if not isinstance(result[at], int) else result[at]
    parts = [shape[axis] for shape in shapes.values() if len(shape) == rank]
    result[axis] = shortened(sum(parts[1:], parts[0])) if len(shapes) == len(inputs) else None
    if not is_small(result) or not any(facts.values for facts in inputs):
        return Facts(dtype, tuple(result))
    # The result can be small while an operand is not, if their sizes clash or one is empty.
    if not all(is_small(shapes[at]) for at in filled):
        return Facts(dtype, tuple(result))
    if rank == 1:
        values = [value for facts in inputs for value in facts.values or facts.array().tolist()]
        return Facts(dtype, tuple(result), tuple(values))
    arrays = [inputs[at].array() for at in filled]
    if len({(*a.shape[:axis], *a.shape[axis + 1 :]) for a in arrays}) > 1:
        return Facts(dtype, tuple(result))
    return of_array(dtype, tuple(result), np.concatenate(arrays, axis))


@rule("Expand")
def _expand(step: Step) -> Facts:
    data, target = step.inputs[0], [as_dim(value) for value in step.values(1) or ()]
    shape = step.broadcast((0, step.shape()), (1, target), by_value=1)
    sizes: list[Any] = list(shape)
    if data.values is not None and is_small(shape):
        return of_array(data.dtype, shape, np.broadcast_to(data.array(), sizes))
    return Facts(data.dtype, shape, None, data.extremes)


@rule("Tile")
def _tile(step: Step) -> Facts:
    data = step.inputs[0]
    repeats: Any = step.values(1) if is_small(step.inputs[1].shape) else [None] * len(step.shape())
    repeats = repeats or ()
    pairs = zip(step.ranked(0, len(repeats), len(repeats)), repeats, strict=True)
    shape: Any = tuple(None if times is None else dim * times for dim, times in pairs)
    if data.values is not None and is_small(shape):
        return of_array(data.dtype, shape, np.tile(data.array(), [int(n) for n in repeats]))
    return Facts(data.dtype, shape, None, data.extremes)


@rule("Pad")
def _pad(step: Step) -> Facts:
    data, shape = step.inputs[0], step.shape()
    given = step.integers(3)
    axes = range(len(shape)) if given is None else [step.axis(a, len(shape)) for a in given]
    pads = step.values(1, "pads") or step.attribute("paddings", ())
    if len(pads) != 2 * len(axes):
        step.require(
            "equal",
            Side(len(pads), step.node.input(1) or None, 0),
            Side(2 * len(axes)),
            "number of pads",
        )
        raise UndecidedError("it has the wrong number of pads")
    result: list[Any] = list(shape)
    for at, axis in enumerate(axes):
        before, after = pads[at], pads[at + len(axes)]
        if before is None or after is None:
            result[axis] = None
        elif before != 0 or after != 0:
            result[axis] = shortened(shape[axis] + before + after)
            if lower(result[axis]) < 0:
                step.require(
                    "at_least", step.side(0, axis), Side(-before - after, step.node.input(1))
                )
            if step.attribute("mode") == "reflect":
                for element, pad in ((at, before), (at + len(axes), after)):
                    reach = Side(pad + 1, step.node.input(1) or None, None, element)
                    step.require("at_least", step.side(0, axis), reach, "reflected size")
    is_plain = step.attribute("mode", "constant") == "constant" and len(shape) == 1
    if data.values is not None and is_plain and is_small(result) and is_small(pads):
        filler = step.scalar(2, 0 if data.dtype in ("int64", "int32") else None)
        return Facts(
            data.dtype, tuple(result), (*[filler] * pads[0], *data.values, *[filler] * pads[1])
        )
    return Facts(data.dtype, tuple(result))


@rule("DepthToSpace")
def _depth_to_space(step: Step) -> Facts:
    (batch, channels, height, width), block = step.ranked(0, 4, 4), step.attribute("blocksize")
    step.require("multiple_of", step.side(0, 1), Side(block * block), "channel count")
    return Facts(
        step.dtype, (batch, floordiv(channels, block * block), height * block, width * block)
    )


@rule("SpaceToDepth")
def _space_to_depth(step: Step) -> Facts:
    (batch, channels, *sizes), block = step.ranked(0, 4, 4), step.attribute("blocksize")
    for axis in (2, 3):
        step.require("multiple_of", step.side(0, axis), Side(block))
    smaller: list[Dim] = [floordiv(size, block) for size in sizes]
    return Facts(step.dtype, (batch, channels * block * block, *smaller))


@rule("CenterCropPad")
def _center_crop(step: Step) -> Facts:
    shape: list[Any] = list(step.shape())
    for axis, size in zip(
        step.attribute("axes", range(len(shape))), step.values(1) or (), strict=True
    ):
        shape[axis] = size
    return Facts(step.dtype, tuple(shape))
