"""Sums of products, and sliding windows. They lead to the factors of the largest term."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.provenance.rules.reductions import heaviest, one, winner
from onnxscope.provenance.steps import (
    Element,
    Index,
    Operand,
    Step,
    element_rules,
    magnitudes,
    non_finite_among,
)


@element_rules.register("MatMul MatMulInteger")
def _matmul(step: Step, index: Index) -> list[Element]:
    left, right = step.input(0), step.input(1)
    has_row, has_column = len(left.shape) > 1, len(right.shape) > 1
    batch = index[: len(index) - has_row - has_column]
    row = left.broadcast_to((*batch, index[len(batch)], 0)).index[:-1] if has_row else ()
    column = right.broadcast_to((*batch, 0, index[-1])).index if has_column else (0,)
    after = column[-1:] if has_column else ()
    return _largest_term(step, (*row, None), (*column[:-2], None, *after))


@element_rules.register("Gemm")
def _gemm(step: Step, index: Index) -> list[Element]:
    row = (index[0], None)[:: -1 if step.node.attribute("transA", 0) else 1]
    column = (None, index[1])[:: -1 if step.node.attribute("transB", 0) else 1]
    bias = [operand.broadcast_to(index) for operand in step.inputs[2:]]
    return _largest_term(step, row, column) + bias


@element_rules.register("Einsum")
def _einsum(step: Step, index: Index) -> list[Element]:
    terms, output = _labels(step)
    at = dict(zip(output, index, strict=True))
    summed = list(dict.fromkeys(label for term in terms for label in term if label not in at))
    arguments: list[Any] = []
    for operand, term in zip(step.inputs, terms, strict=True):
        sizes = zip(term, operand.shape, strict=True)
        part = operand.array[tuple(at[c] % n if c in at else slice(None) for c, n in sizes)]
        arguments += [np.asarray(part, np.float64), [summed.index(c) for c in term if c in summed]]
    with np.errstate(all="ignore"):
        products = magnitudes(np.asarray(np.einsum(*arguments, list(range(len(summed))))))
    if not products.size:
        return []
    at |= dict(
        zip(summed, map(int, np.unravel_index(products.argmax(), products.shape)), strict=True)
    )
    factors = [
        operand.at([at[label] % size for label, size in zip(term, operand.shape, strict=True)])
        for operand, term in zip(step.inputs, terms, strict=True)
    ]
    return _zeros_or_all(step, factors)


@element_rules.register("Conv ConvTranspose")
def _conv(step: Step, index: Index) -> list[Element]:
    data, weights, groups = step.data, step.input(1), step.node.attribute("group", 1)
    depth, filters = data.shape[1] // groups, step.result.shape[1] // groups
    channels = index[1] // filters * depth + np.arange(depth)
    positions, taps = zip(*_taps(step, index, weights.shape[2:]), strict=True)
    seen: list[Any] = [[index[0]], channels, *positions]
    if step.node.op_type == "Conv":
        used: list[Any] = [[index[1]], np.arange(depth), *taps]
    else:
        used = [channels, [index[1] % filters], *taps]
    values, kernel = data.array[np.ix_(*seen)], weights.array[np.ix_(*used)]
    bias = [bias.at(index[1:2]) for bias in step.inputs[2:]]
    if not values.size:
        return bias
    flat = _heaviest_product(values.ravel(), kernel.ravel())
    factors = [
        operand.at([axis[i] for axis, i in zip(axes, np.unravel_index(flat, shape), strict=True)])
        for operand, axes, shape in ((data, seen, values.shape), (weights, used, kernel.shape))
    ]
    return _zeros_or_all(step, factors) + bias


@element_rules.register("AveragePool LpPool MaxPool")
def _pool(step: Step, index: Index) -> list[Element]:
    kernel = step.node.attribute("kernel_shape")
    dilations = step.node.attribute("dilations") or [1] * len(kernel)
    window = [one(index[0]), one(index[1])] + [
        slice(seen[0], seen[-1] + 1, dilation) if seen.size else slice(0, 0)
        for (seen, _), dilation in zip(_taps(step, index, kernel), dilations, strict=True)
    ]
    if step.node.op_type != "MaxPool":
        return heaviest(step.data, window)
    return winner(step.data, window, step.operand(step.node.outputs[0]).array.item(*index))


def _labels(step: Step) -> tuple[list[list[str]], list[str]]:
    """The label of each axis of an Einsum's operands and output. An ellipsis's are numbers."""
    inputs, arrow, output = step.node.attribute("equation").replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))

    def spelled(term: str, operand: Operand) -> list[str]:
        before, _, after = term.partition("...")
        hidden = len(operand.shape) - len(before) - len(after)
        return [*before, *map(str, range(-hidden, 0)), *after]

    return list(map(spelled, inputs.split(","), step.inputs)), spelled(output, step.result)


def _heaviest_product(left: NDArray[Any], right: NDArray[Any]) -> int:
    """Where the product is largest. If all are zero, where only one factor is."""
    left, right = left.astype(np.float64), right.astype(np.float64)
    with np.errstate(all="ignore"):
        terms = magnitudes(left * right)
    return int((terms if terms.any() else np.abs(left) + np.abs(right)).argmax())


def _zeros_or_all(step: Step, factors: list[Element]) -> list[Element]:
    """Beside a zero, a finite factor has no part in the product."""
    zeros = [factor for factor in factors if step.values.of(factor) == 0]
    return factors if non_finite_among(step, factors) else zeros or factors


def _largest_term(
    step: Step, row: tuple[int | None, ...], column: tuple[int | None, ...]
) -> list[Element]:
    """None marks the axis that is summed over."""
    sides = ((step.input(0), row), (step.input(1), column))
    lines = [side.array[tuple(slice(None) if i is None else i for i in at)] for side, at in sides]
    if not lines[0].size:
        return []
    is_quantized = step.node.op_type == "MatMulInteger"
    for side, at in enumerate((row, column)) if is_quantized else ():
        if step.node.input(2 + side):
            points = step.input(2 + side)
            # One zero point for each row of the left, or for each column of the right.
            own = tuple(i or 0 for i in at if i is not None or len(points.shape) > 1)
            lines[side] = lines[side].astype(np.float64) - step.values.of(points.broadcast_to(own))
    k = _heaviest_product(*lines)
    factors = [side.at([k if i is None else i for i in at]) for side, at in sides]
    if is_quantized:
        return [
            factor for factor, other in zip(factors, lines[::-1], strict=True) if other[k]
        ] or factors
    return _zeros_or_all(step, factors)


def _taps(
    step: Step, index: Index, kernel: Sequence[int]
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """For each spatial axis, the input positions that one output reads, and the kernel's."""
    node, rank = step.node, len(kernel)
    strides, dilations = (node.attribute(name) or [1] * rank for name in ("strides", "dilations"))
    pads, mode = node.attribute("pads") or [0] * rank, node.attribute("auto_pad", "NOTSET")
    for axis, (stride, dilation) in enumerate(zip(strides, dilations, strict=True)):
        length, made, at = step.data.shape[axis + 2], step.result.shape[axis + 2], index[axis + 2]
        reach, pad = (kernel[axis] - 1) * dilation + 1, pads[axis]
        taps = np.arange(kernel[axis])
        if node.op_type == "ConvTranspose":
            if mode.startswith("SAME") or node.attribute("output_shape"):
                extra = (node.attribute("output_padding") or [0] * rank)[axis]
                total = max((length - 1) * stride + extra + reach - made, 0)
                pad = (total + (mode != "SAME_UPPER")) // 2
            positions, between = np.divmod(at + pad - taps * dilation, stride)
        else:
            if mode.startswith("SAME"):
                pad = (max((made - 1) * stride + reach - length, 0) + (mode == "SAME_LOWER")) // 2
            positions, between = at * stride - pad + taps * dilation, np.zeros_like(taps)
        inside = (between == 0) & (positions >= 0) & (positions < length)
        yield positions[inside], taps[inside]
