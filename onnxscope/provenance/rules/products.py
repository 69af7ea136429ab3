"""Sums of products, and sliding windows. They lead to the factors of the largest term."""

import numpy as np

from onnxscope.provenance.rules.reductions import heaviest, one
from onnxscope.provenance.steps import Element, Index, Operand, Step, element_rules, magnitudes


@element_rules.register("MatMul MatMulInteger")
def _matmul(step: Step, index: Index) -> list[Element]:
    left, right = step.input(0), step.input(1)
    has_row, has_column = len(left.shape) > 1, len(right.shape) > 1
    batch = index[: len(index) - has_row - has_column]
    row = left.broadcast_to((*batch, index[len(batch)], 0)).index[:-1] if has_row else ()
    column = right.broadcast_to((*batch, 0, index[-1])).index if has_column else (0,)
    after = column[-1:] if has_column else ()
    return _largest_term(left, (*row, None), right, (*column[:-2], None, *after))


@element_rules.register("Gemm")
def _gemm(step: Step, index: Index) -> list[Element]:
    row = (index[0], None)[:: -1 if step.node.attribute("transA", 0) else 1]
    column = (None, index[1])[:: -1 if step.node.attribute("transB", 0) else 1]
    bias = [operand.broadcast_to(index) for operand in step.inputs[2:]]
    return _largest_term(step.input(0), row, step.input(1), column) + bias


@element_rules.register("Conv")
def _conv(step: Step, index: Index) -> list[Element]:
    weights = step.input(1)
    filters, depth, *kernel = weights.shape
    first = index[1] // (filters // step.node.attribute("group", 1)) * depth
    seen = heaviest(
        step.data, [one(index[0]), slice(first, first + depth), *_window(step, index, kernel)]
    )
    weight = heaviest(weights, [one(index[1]), *[slice(0, None)] * (1 + len(kernel))])
    return seen + weight + [bias.at(index[1:2]) for bias in step.inputs[2:]]


@element_rules.register("AveragePool LpPool MaxPool")
def _pool(step: Step, index: Index) -> list[Element]:
    window = [
        one(index[0]),
        one(index[1]),
        *_window(step, index, step.node.attribute("kernel_shape")),
    ]
    if step.node.op_type != "MaxPool":
        return heaviest(step.data, window)
    part = step.data.array[tuple(window)]
    offsets = np.unravel_index(part.argmax(), part.shape)
    return [
        step.data.at([s.start + (s.step or 1) * o for s, o in zip(window, offsets, strict=True)])
    ]


def _largest_term(
    left: Operand, row: tuple[int | None, ...], right: Operand, column: tuple[int | None, ...]
) -> list[Element]:
    """None marks the axis that is summed over."""

    def line(operand: Operand, at: tuple[int | None, ...]) -> np.ndarray:
        return operand.array[tuple(slice(None) if i is None else i for i in at)].astype(np.float64)

    with np.errstate(all="ignore"):
        terms = magnitudes(line(left, row) * line(right, column))
    if not terms.size:
        return []
    k = terms.argmax()
    return [
        side.at([k if i is None else i for i in at]) for side, at in ((left, row), (right, column))
    ]


def _window(step: Step, index: Index, kernel: list[int]) -> list[slice]:
    node, rank = step.node, len(kernel)
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads, mode = node.attribute("pads") or [0] * rank, node.attribute("auto_pad", "NOTSET")
    window = []
    for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        reach, pad = (kernel[axis] - 1) * dilation + 1, pads[axis]
        if mode.startswith("SAME"):
            covered = (step.result.shape[axis + 2] - 1) * stride + reach
            pad = (max(covered - step.data.shape[axis + 2], 0) + (mode == "SAME_LOWER")) // 2
        start = index[axis + 2] * stride - pad
        window.append(
            slice(start if start >= 0 else start % dilation, max(start + reach, 0), dilation)
        )
    return window
