"""Convolution, pooling and resampling."""

from collections.abc import Sequence
from typing import Any

from onnxscope.graph.analysis import MICROSOFT
from onnxscope.shapes.algebra import (
    Dim,
    ceildiv,
    floordiv,
    maximum,
    minimum,
    product,
    truncdiv,
)
from onnxscope.shapes.algebra.reals import scaled
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts, Shape
from onnxscope.shapes.step import Step, UndecidedError, rule


def _geometry(step: Step, kernel: Sequence[Dim]) -> list[tuple[Dim, int, int, int]]:
    """For each spatial axis: the dilated kernel's extent, the stride, and the pads at each end."""
    count = len(kernel)
    strides = step.attribute("strides") or [1] * count
    dilations = step.attribute("dilations") or [1] * count
    is_padded = step.attribute("auto_pad", "NOTSET") in ("NOTSET", "")
    pads = (is_padded and step.attribute("pads")) or [0] * 2 * count
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    return list(zip(extents, strides, pads[:count], pads[count:], strict=True))


def _pads_to_same(step: Step) -> bool:
    return step.attribute("auto_pad", "").startswith("SAME")


def _fit_bias(step: Step, filters: Dim) -> None:
    if step.has(2) and step.inputs[2].shape is not None:
        step.ranked(2, 1, 1)
        step.same(step.side(2, 0), Side(filters, step.node.inputs[1]), "number of filters")


def convolved(step: Step, weight: int = 1) -> Shape:
    filters, channels, *kernel = step.ranked(weight, 3)
    shape = step.ranked(0, len(kernel) + 2, len(kernel) + 2)
    is_last = step.attribute("channels_last", 0)
    expected = Side(channels * step.attribute("group", 1), step.node.inputs[weight], 1)
    step.same(step.side(0, -1 if is_last else 1), expected, "channel count")
    sizes = []
    for at, (extent, stride, before, after) in enumerate(_geometry(step, kernel)):
        axis = at + (1 if is_last else 2)
        if _pads_to_same(step):
            sizes.append(ceildiv(shape[axis], stride))
            continue
        needed = Side(maximum(extent - before - after, 1), step.node.inputs[weight], at + 2)
        step.require("at_least", step.side(0, axis), needed)
        # A kernel's size is no origin of the result, so strip what it remembers.
        reach = int(extent) if isinstance(extent, int) else extent
        size = floordiv(shape[axis] + before + after - reach, stride) + 1
        sizes.append(maximum(size, 0) if isinstance(size, int) else size)
    return (shape[0], *sizes, filters) if is_last else (shape[0], filters, *sizes)


@rule("Conv DeformConv")
@rule("FusedConv", domain=MICROSOFT)
def _conv(step: Step) -> Facts:
    if step.node.op_type != "DeformConv":
        _fit_bias(step, step.ranked(1, 3)[0])
    return Facts(step.dtype or step.inputs[1].dtype, convolved(step))


@rule("ConvInteger")
def _integer_conv(step: Step) -> Facts:
    return Facts("int32", convolved(step))


@rule("QLinearConv")
@rule("QLinearConv", domain=MICROSOFT)
def _quantized_conv(step: Step) -> Facts:
    return Facts(step.inputs[7].dtype, convolved(step, 3))


@rule("ConvTranspose")
def _conv_transpose(step: Step) -> Facts:
    _, filters, *kernel = step.ranked(1, 3)
    batch, _, *sizes = step.ranked(0, len(kernel) + 2, len(kernel) + 2)
    step.same(step.side(0, 1), step.side(1, 0), "channel count")
    _fit_bias(step, filters * step.attribute("group", 1))
    extra = step.attribute("output_padding") or [0] * len(kernel)
    result = step.attribute("output_shape", [])[-len(kernel) :]
    for at, (extent, stride, before, after) in enumerate(() if result else _geometry(step, kernel)):
        reach = int(extent) if isinstance(extent, int) else extent
        size = (sizes[at] - 1) * stride + reach + extra[at] - before - after
        if _pads_to_same(step):
            size = minimum(size, sizes[at] * stride)  # Padding never goes below zero.
        step.require("at_least", Side(size, step.node.inputs[0], at + 2), Side(1), "output size")
        result.append(size)
    return Facts(step.dtype, (batch, filters * step.attribute("group", 1), *result))


@rule("AveragePool LpPool MaxPool")
@rule("NhwcMaxPool QLinearAveragePool", domain=MICROSOFT)
def _pool(step: Step) -> list[Facts]:
    kernel = step.attribute("kernel_shape")
    shape: list[Any] = list(step.ranked(0, len(kernel) + 2, len(kernel) + 2))
    for at, (extent, stride, before, after) in enumerate(_geometry(step, kernel)):
        axis = at + (
            1 if step.attribute("channels_last", step.node.op_type == "NhwcMaxPool") else 2
        )
        size = shape[axis]
        if _pads_to_same(step):
            if extent != kernel[at]:  # onnx's own inference would give a size that does not run.
                step.inference.gaps[step.node.id] = (
                    "runtimes disagree on dilation with SAME padding"
                )
            shape[axis] = ceildiv(size, stride) if extent == kernel[at] else None
            continue
        room = size + before + after - extent
        if step.attribute("ceil_mode"):  # The last window must start inside the input.
            shape[axis] = minimum(ceildiv(room, stride) + 1, ceildiv(size + before, stride))
        else:  # onnxruntime rounds toward zero, which lets a slightly short input pass.
            shape[axis] = (truncdiv if isinstance(room, int) else floordiv)(room, stride) + 1
        step.require(
            "at_least", Side(shape[axis], step.node.inputs[0], axis), Side(1), "pooled size"
        )
    return [Facts(step.dtype, tuple(shape)), Facts("int64", tuple(shape))]


@rule("MaxUnpool")
def _unpool(step: Step) -> Facts:
    if step.has(2):
        return Facts(step.dtype, tuple(step.values(2) or ()))
    batch, channels, *sizes = step.ranked(0, 3)
    pairs = zip(sizes, _geometry(step, step.attribute("kernel_shape")), strict=True)
    result = [(size - 1) * stride + extent - a - b for size, (extent, stride, a, b) in pairs]
    return Facts(step.dtype, (batch, channels, *result))


@rule("Resize")
@rule("Upsample")
def _resize(step: Step) -> Facts:
    shape: list[Any] = list(step.shape())
    axes = [step.axis(axis, len(shape)) for axis in step.attribute("axes") or range(len(shape))]
    if sizes := step.values(3):
        if step.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
            raise UndecidedError("it keeps the aspect ratio, which rounds in floating point")
        for axis, size in zip(axes, sizes, strict=True):
            shape[axis] = size
        return Facts(step.dtype, tuple(shape))
    crops = step.attribute("coordinate_transformation_mode") == "tf_crop_and_resize"
    scales = step.values(2 if step.opset >= 11 else 1, "scales") or ()
    for axis, scale in zip(axes, scales, strict=True):
        try:
            is_known = isinstance(scale, float) and not crops
            shape[axis] = scaled(shape[axis], scale) if is_known else None
        except ArithmeticError as error:
            step.inference.gaps[step.node.id], shape[axis] = str(error), None
    return Facts(step.dtype, tuple(shape))


@rule("GridSample")
@rule("GridSample", domain=MICROSOFT)
def _grid_sample(step: Step) -> Facts:
    shape = step.ranked(0, 3)
    grid = step.ranked(1, len(shape), len(shape))
    batch = step.same(step.side(0, 0), step.side(1, 0), "batch size")
    return Facts(step.dtype, (batch, shape[1], *grid[1:-1]))


@rule("RoiAlign MaxRoiPool")
def _regions(step: Step) -> Facts:
    default = step.attribute("output_height", 1), step.attribute("output_width", 1)
    sizes = step.attribute("pooled_shape", default)
    return Facts(step.dtype, (step.ranked(1, 2, 2)[0], step.ranked(0, 4, 4)[1], *sizes))


@rule("Col2Im")
def _col2im(step: Step) -> Facts:
    (batch, rows, _), block = step.ranked(0, 3, 3), step.values(2) or ()
    channels: Any = None if None in block else floordiv(rows, product(block))
    return Facts(step.dtype, (batch, channels, *(step.values(1) or ())))
