"""Ops that reduce over axes."""

from functools import reduce

import numpy as np

from onnxscope.shapes.algebra import product
from onnxscope.shapes.facts import Facts, is_integer
from onnxscope.shapes.rules import scalars
from onnxscope.shapes.step import Step, rule

_FOLDS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}


@rule(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSum ReduceSumSquare"
)
def _reduce(step: Step) -> Facts:
    data, given, keeps = step.inputs[0], step.integers(1, "axes"), step.attribute("keepdims", 1)
    if not given and step.attribute("noop_with_empty_axes"):
        return Facts(data.dtype, data.shape)
    if not given and not keeps and data.shape is None:
        return Facts(data.dtype, ())
    shape = step.shape()
    axes = {step.axis(axis, len(shape)) for axis in given} if given else set(range(len(shape)))
    result = tuple(
        1 if at in axes else dim for at, dim in enumerate(shape) if keeps or at not in axes
    )
    op = _FOLDS.get(step.node.op_type)
    if op is None or not is_integer(data.dtype):
        return Facts(data.dtype, result)
    if data.values:
        moved = np.moveaxis(data.array(), sorted(axes), range(-len(axes), 0))
        rows = moved.reshape(int(product(result)), -1).tolist()  # type: ignore[arg-type]
        values = [reduce(lambda a, b: scalars.apply(op, data.dtype, a, b), row) for row in rows]
        return Facts(data.dtype, result, tuple(values))
    if data.span and all(dim == 1 for dim in result):
        least, greatest = data.span
        total = least * product(shape) if least == greatest else None
        value = {"Min": least, "Max": greatest, "Add": total}.get(op)
        return Facts(data.dtype, result, None if value is None else (value,))
    return Facts(data.dtype, result)


@rule("ArgMax ArgMin")
def _arg_extreme(step: Step) -> Facts:
    shape = step.shape()
    axis = step.axis(step.attribute("axis", 0), len(shape))
    kept = (1,) if step.attribute("keepdims", 1) else ()
    return Facts("int64", (*shape[:axis], *kept, *shape[axis + 1 :]))


@rule("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def _global_pool(step: Step) -> Facts:
    shape = step.ranked(0, 2)
    return Facts(step.dtype, (*shape[:2], *[1] * (len(shape) - 2)))


@rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(step: Step) -> list[Facts]:
    scores = step.ranked(0, 2)
    labels = step.ranked(1, len(scores) - 1, len(scores) - 1)
    for axis in range(len(labels)):
        step.same(step.side(0, axis + (axis > 0)), step.side(1, axis))
    shape = labels if step.attribute("reduction", "mean") == "none" else ()
    return [Facts(step.dtype, shape), Facts(step.dtype, scores)]
