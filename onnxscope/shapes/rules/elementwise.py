"""Ops whose output has the shape of their operands, broadcast."""

from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from onnxscope.graph import dtype_name, numpy_dtype
from onnxscope.shapes.algebra import Dim, Expr, lower, select
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts, Shape, is_integer, is_small
from onnxscope.shapes.rules import scalars
from onnxscope.shapes.step import Step, rule

_GIVE_BOOL = frozenset(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])


def dtype_of(element: int | None) -> str | None:
    return dtype_name(numpy_dtype(element)) if isinstance(element, int) else None


@rule("Identity")
def _identity(step: Step) -> Facts:
    return step.inputs[0]


@rule(
    "Acos Acosh Asin Asinh Atan Atanh BitwiseNot Celu Cos Cosh CumProd Elu Erf Exp Gelu "
    "HardSigmoid HardSwish Hardmax LeakyRelu Log LogSoftmax LpNormalization LRN Mish "
    "MeanVarianceNormalization ReverseSequence Selu Shrink Sigmoid Sin Sinh Softmax Softplus "
    "Softsign Swish Tan Tanh ThresholdedRelu Trilu RotaryEmbedding TensorScatter"
)
def same_type(step: Step) -> Facts:
    return Facts(step.dtype, step.inputs[0].shape)


@rule("Abs Ceil Floor Neg Not Reciprocal Relu Round Sign Sqrt")
def _unary(step: Step) -> Facts:
    data, op = step.inputs[0], step.node.op_type
    if data.values is None:
        return Facts(data.dtype, data.shape)
    return Facts(
        data.dtype, data.shape, tuple(scalars.apply(op, data.dtype, v) for v in data.values)
    )


@rule("CumSum")
def _running_sum(step: Step) -> Facts:
    data, is_plain = step.inputs[0], not (step.attribute("exclusive") or step.attribute("reverse"))
    if data.values is None or len(step.shape()) != 1 or not is_plain or not is_integer(data.dtype):
        return Facts(data.dtype, data.shape)
    sums = accumulate(
        data.values, lambda left, right: scalars.apply("Add", data.dtype, left, right)
    )
    return Facts(data.dtype, data.shape, tuple(sums))


@rule("IsInf IsNaN RegexFullMatch")
def _test(step: Step) -> Facts:
    return Facts("bool", step.inputs[0].shape)


@rule("Dropout")
def _dropout(step: Step) -> list[Facts]:
    mask = "bool" if step.opset >= 10 else step.dtype
    return [same_type(step), Facts(mask, step.inputs[0].shape)]  # type: ignore[list-item]


@rule("Bernoulli EyeLike RandomNormalLike RandomUniformLike")
def _like(step: Step) -> Facts:
    return Facts(dtype_of(step.attribute("dtype")) or step.dtype, step.inputs[0].shape)


@rule("Cast CastLike")
def _cast(step: Step) -> Facts:
    data = step.inputs[0]
    dtype = step.inputs[1].dtype if step.has(1) else dtype_of(step.attribute("to"))
    if dtype == data.dtype:
        return data
    values = data.values and tuple(scalars.cast(value, dtype) for value in data.values)
    keeps_span = dtype in ("int32", "int64") and is_integer(data.dtype)
    return Facts(dtype, data.shape, values, *((data.span, data.ramp) if keeps_span else ()))


@rule("Clip")
def _clip(step: Step) -> Facts:
    data = step.inputs[0]
    values = data.values
    for position, name, op in ((1, "min", "Max"), (2, "max", "Min")):
        if values and (step.has(position) or step.attribute(name) is not None):
            bound = step.scalar(position, step.attribute(name))
            values = tuple(scalars.apply(op, data.dtype, value, bound) for value in values)
    return Facts(data.dtype, data.shape, values)


@rule(
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less "
    "LessOrEqual Max Mean Min Mod Mul Or Pow PRelu StringConcat Sub Sum Xor"
)
def _broadcasting(step: Step) -> Facts:
    op, inputs = step.node.op_type, step.inputs
    dtype = "bool" if op in _GIVE_BOOL else inputs[0].dtype
    if dtype is None and op != "Pow":
        dtype = inputs[-1].dtype
    if step.opset < 7:  # The second operand was stretched to the first.
        return Facts(dtype, inputs[0].shape)
    shape = broadcast_operands(step)
    if shape is None or not all(facts.values is not None for facts in inputs):
        if dtype not in ("int64", "int32"):
            return Facts(dtype, shape)
        return Facts(dtype, shape, None, _span(op, inputs), _ramp(op, inputs, shape))
    if not is_small(shape):
        return Facts(dtype, shape)
    if op == "Mod" and step.attribute("fmod"):
        op = "FMod"
    values = [
        reduce(lambda left, right: scalars.apply(op, inputs[0].dtype, left, right), elements)
        for elements in _aligned(inputs, shape)
    ]
    return Facts(dtype, shape, tuple(values))


@rule("Where")
def _where(step: Step) -> Facts:
    inputs, shape = step.inputs, broadcast_operands(step)
    dtype = inputs[1].dtype or inputs[2].dtype
    if shape is None or inputs[0].values is None or not is_small(shape):
        return Facts(dtype, shape)
    return Facts(dtype, shape, tuple(_choose(*elements) for elements in _aligned(inputs, shape)))


@rule("BatchNormalization InstanceNormalization")
def _per_channel(step: Step) -> list[Facts]:
    data, scale = step.inputs[:2]
    if data.shape and len(data.shape) > 1 and scale.shape and len(scale.shape) == 1:
        step.same(step.side(0, 1), step.side(1, 0), "channel count")
    statistics = step.inputs[-1]
    return [Facts(data.dtype, data.shape), *[Facts(statistics.dtype, statistics.shape)] * 4]


@rule("GroupNormalization")
def _group_norm(step: Step) -> Facts:
    if step.inputs[0].shape:
        step.require(
            "multiple_of", step.side(0, 1), Side(step.attribute("num_groups")), "channel count"
        )
    return Facts(step.dtype, step.inputs[0].shape)


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def _layer_norm(step: Step) -> list[Facts]:
    data, scale = step.inputs[:2]
    dtype = data.dtype if step.node.op_type == "LayerNormalization" else scale.dtype
    stash = dtype_of(step.attribute("stash_type", 1))
    if data.shape is None:
        return [Facts(dtype), Facts(stash), Facts(stash)]
    axis = step.axis(step.attribute("axis", -1), len(data.shape))
    if scale.shape and scale.shape[-1] != 1 and len(scale.shape) == len(data.shape) - axis == 1:
        step.same(step.side(0, -1), step.side(1, -1))
    statistics = Facts(stash, (*data.shape[:axis], *[1] * (len(data.shape) - axis)))
    return [Facts(dtype, data.shape), statistics, statistics]


@rule("QuantizeLinear")
def quantize(step: Step) -> Facts:
    dtype = step.inputs[2].dtype if step.has(2) else dtype_of(step.attribute("output_dtype") or 2)
    return Facts(dtype, step.inputs[0].shape)


@rule("DequantizeLinear")
def dequantize(step: Step) -> Facts:
    dtype = dtype_of(step.attribute("output_dtype") or None) or step.inputs[1].dtype
    return Facts(dtype, step.inputs[0].shape)


@rule("DynamicQuantizeLinear")
def _dynamic_quantize(step: Step) -> list[Facts]:
    return [Facts("uint8", step.inputs[0].shape), Facts("float32", ()), Facts("uint8", ())]


def broadcast_operands(step: Step, positions: Iterable[int] | None = None) -> Shape | None:
    operands = []
    for position in positions or range(len(step.inputs)):
        shape = step.inputs[position].shape
        if shape is None:
            return None
        operands.append((position, shape))
    shaped = [operand for operand in operands if operand[1]]
    return step.broadcast(*shaped) if len(shaped) > 1 else shaped[0][1] if shaped else ()


def _aligned(inputs: Sequence[Facts], shape: Shape) -> Iterable[tuple[Any, ...]]:
    """Each output element's operands."""
    sizes: list[Any] = list(shape)
    count = int(np.prod(sizes)) if len(sizes) > 1 else int(sizes[0]) if sizes else 1

    def spread(facts: Facts) -> Sequence[Any]:
        values = facts.values or (None,)
        if len(values) in (1, count):
            return values * (count // len(values))
        return np.broadcast_to(facts.array(), sizes).ravel().tolist()

    return zip(*map(spread, inputs), strict=True)


def _choose(condition: Any, chosen: Any, other: Any) -> Any:
    if isinstance(condition, int):
        return chosen if condition else other
    if all(isinstance(element, int | Expr) for element in (condition, chosen, other)):
        return select(condition, chosen, other)
    return chosen if chosen == other else None


def _ramp(op: str, inputs: Sequence[Facts], shape: Shape | None) -> tuple[Dim, Dim] | None:
    if op in ("Add", "Sub") and len(inputs) == 2 and len(shape or ()) == 1:
        for vector, number in (inputs, inputs[::-1]) if op == "Add" else (inputs,):
            if vector.ramp and len(number.values or ()) == 1 and (moved := number.extremes):
                return vector.ramp[0] + (moved[0] if op == "Add" else -moved[0]), vector.ramp[1]
    return None


def _span(op: str, inputs: Sequence[Facts]) -> tuple[Dim, Dim] | None:
    """Moving or scaling all elements by one number does the same to the extremes."""
    if op not in ("Add", "Sub", "Mul") or len(inputs) != 2:
        return None
    left, right = inputs[0].extremes, inputs[1].extremes
    if not (left and right) or (left[0] != left[1] and right[0] != right[1]):
        return None
    if op == "Add":
        return left[0] + right[0], left[1] + right[1]
    if op == "Sub":
        return left[0] - right[1], left[1] - right[0]
    is_positive = min(lower(left[0]), lower(right[0])) >= 0
    return (left[0] * right[0], left[1] * right[1]) if is_positive else None
