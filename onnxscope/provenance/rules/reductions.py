"""Ops that make one element from many. They lead to the one that weighs most."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.provenance.steps import (
    Element,
    Index,
    Lead,
    Operand,
    Step,
    element_rules,
    magnitudes,
    replaced,
)

Region = Sequence[slice]
_STANDS_OUT = 1.5


def heaviest(operand: Operand, region: Region, result: float = math.nan) -> list[Element]:
    """The largest element of a region, a NaN before any; of the `result`'s sign, if it has one."""
    part = operand.array[tuple(region)]
    weights = magnitudes(part)
    if (
        math.isfinite(result)
        and (alike := np.sign(part.astype(np.float64)) == np.sign(result)).any()
    ):
        weights = np.where(alike, weights, -1)
    return at_offset(operand, region, weights.argmax()) if part.size else []


def winner(operand: Operand, region: Region, result: Any) -> list[Element]:
    """The element that a maximum or a minimum kept. Kernels differ on whether a NaN wins."""
    part = operand.array[tuple(region)]
    kept = (part == result) if result == result else (part != part)
    return at_offset(operand, region, kept.argmax()) if kept.any() else []


def one(position: int) -> slice:
    return slice(position, position + 1)


@element_rules.register("ReduceMax ReduceMin")
def _extreme(step: Step, index: Index) -> list[Element]:
    return winner(step.data, _reduced_region(step, index), step.result.array.item(*index))


@element_rules.register("ReduceLogSumExp")
def _largest(step: Step, index: Index) -> list[Element]:
    region = _reduced_region(step, index)
    part = step.data.array[tuple(region)]
    return at_offset(step.data, region, part.argmax()) if part.size else []


@element_rules.register("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum")
def _aggregate(step: Step, index: Index) -> list[Element]:
    return heaviest(step.data, _reduced_region(step, index))


@element_rules.register("ReduceMean ReduceProd")
def _signed_aggregate(step: Step, index: Index) -> list[Element]:
    region, result = _reduced_region(step, index), step.result.array.item(*index)
    if step.node.op_type == "ReduceProd" and result == 0:
        sizes = magnitudes(step.data.array[tuple(region)])
        return at_offset(step.data, region, sizes.argmin())
    return heaviest(step.data, region, result)


@element_rules.register("ReduceSum")
def _sum(step: Step, index: Index) -> Sequence[Lead]:
    return _term_or_count(step.data, _reduced_region(step, index))


@element_rules.register("CumSum")
def _running_sum(step: Step, index: Index) -> Sequence[Lead]:
    axis, own = step.input(1).array.item() % len(index), not step.node.attribute("exclusive", 0)
    at, backwards = index[axis], step.node.attribute("reverse", 0)
    span = slice(at + 1 - own, None) if backwards else slice(0, at + own)
    return _term_or_count(step.data, replaced([one(i) for i in index], axis, span))


@element_rules.register("ArgMax ArgMin")
def _position(step: Step, index: Index) -> list[Lead]:
    # However large the winning element is, the axis's length sets the range of the result.
    return [step.data.extent(step.axis(0))]


@element_rules.register("TopK")
def _top(step: Step, index: Index) -> list[Lead]:
    axis = step.axis(-1)
    if step.position == 1:
        return [step.data.extent(axis)]
    position = step.operand(step.node.outputs[1]).array[index]
    return [step.data.at(replaced(index, axis, position))]


@element_rules.register("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _over_space(step: Step, index: Index) -> list[Element]:
    region = [one(index[0]), one(index[1]), *[slice(0, None)] * (len(index) - 2)]
    if step.node.op_type == "GlobalMaxPool":
        return winner(step.data, region, step.result.array.item(*index))
    return heaviest(step.data, region)


def _reduced_region(step: Step, index: Index) -> list[slice]:
    rank, listed = len(step.data.shape), step.integers(1, "axes")
    everything = () if step.node.attribute("noop_with_empty_axes", 0) else range(rank)
    axes = {axis % rank for axis in listed or everything}
    kept = iter(i for axis, i in enumerate(index) if len(index) < rank or axis not in axes)
    return [slice(0, None) if axis in axes else one(next(kept)) for axis in range(rank)]


def _term_or_count(data: Operand, region: Region) -> Sequence[Lead]:
    """A sum of many like whole numbers is a count: its size comes from their number."""
    part = data.array[tuple(region)]
    sizes = magnitudes(part).ravel()
    if sizes.size > 1 and (sizes == np.floor(sizes)).all() and sizes.max() < 2**63:
        second, top = np.partition(sizes, -2)[-2:]
        if top < _STANDS_OUT * second and (top == 1 or top < sizes.sum() / 4):
            return [data.extent(int(np.argmax(part.shape)))]
    return heaviest(data, region, part.astype(np.float64).sum())


def at_offset(operand: Operand, region: Region, flat: Any) -> list[Element]:
    offsets = np.unravel_index(flat, operand.array[tuple(region)].shape)
    return [operand.at([s.start + (s.step or 1) * o for s, o in zip(region, offsets, strict=True)])]
