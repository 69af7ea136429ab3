"""Ops that make each element from the elements at the same place."""

import numpy as np

from onnxscope.graph.analysis import BROADCAST_OPS, DEQUANTIZE_OPS, QUANTIZE_OPS, UNARY_OPS, op_set
from onnxscope.provenance.steps import (
    Element,
    Index,
    Step,
    element_rules,
    non_finite_among,
    replaced,
)


@element_rules.register(
    UNARY_OPS - op_set("Clip"),
    QUANTIZE_OPS - op_set("DynamicQuantizeLinear"),
    op_set(
        microsoft="QLinearLeakyRelu QLinearSigmoid",
        ml="Binarizer CategoryMapper LabelEncoder Scaler",
    ),
)
def _unary(step: Step, index: Index) -> list[Element]:
    return [step.data.at(index)]


@element_rules.register(DEQUANTIZE_OPS)
def _dequantized(step: Step, index: Index) -> list[Element]:
    """Only a scale can make the result NaN or Inf."""
    scale = step.input(1)
    if not non_finite_among(step, [step.result.at(index)]):
        return [step.data.at(index)]
    if scale.array.size == 1:
        return [scale.at_flat(0)]
    axis, block = step.axis(1), step.node.attribute("block_size", 0)
    return [scale.at(replaced(index, axis, index[axis] // block) if block else [index[axis]])]


@element_rules.register("PRelu")
def _slope_if_negative(step: Step, index: Index) -> list[Element]:
    operands = [operand.broadcast_to(index) for operand in step.inputs]
    return operands if step.values.of(operands[0]) < 0 else operands[:1]


@element_rules.register("Dropout DynamicQuantizeLinear")
def _first_output_is_unary(step: Step, index: Index) -> list[Element]:
    return [] if step.position else [step.data.at(index)]


@element_rules.register(
    BROADCAST_OPS - op_set("And Max Min Mul Or Where"), op_set(microsoft="BiasGelu")
)
def _every_operand(step: Step, index: Index) -> list[Element]:
    return [operand.broadcast_to(index) for operand in step.inputs]


@element_rules.register("Mul")
def _factors(step: Step, index: Index) -> list[Element]:
    """Only a zero makes a product zero, and only a negative factor makes it negative."""
    sign = np.sign(step.result.array.item(*index))
    factors = [operand.broadcast_to(index) for operand in step.inputs]
    if sign == 0 and (zeros := [f for f in factors if step.values.of(f) == 0]):
        return zeros
    varying = [f for f in factors if step.values.array(f.address).size > 1]
    return [f for f in varying if sign <= 0 and np.sign(step.values.of(f)) == sign] or factors


@element_rules.register("Max Min Clip And Or")
def _operand_that_decided(step: Step, index: Index) -> list[Element]:
    result = step.result.array.item(*index)
    elements = [operand.broadcast_to(index) for operand in step.inputs]
    return [element for element in elements if step.values.of(element) == result] or elements


@element_rules.register("Where")
def _chosen_branch(step: Step, index: Index) -> list[Element]:
    condition = step.values.of(step.data.broadcast_to(index))
    return [step.input(1 if condition else 2).broadcast_to(index)]
