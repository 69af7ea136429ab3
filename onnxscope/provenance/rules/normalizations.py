"""Ops that scale each element by its group. They lead to the element at the same place."""

from collections.abc import Sequence

import numpy as np

from onnxscope.graph.analysis import op_set
from onnxscope.provenance.rules.reductions import at_offset, heaviest, one
from onnxscope.provenance.steps import (
    Element,
    Index,
    Operand,
    Step,
    element_rules,
    non_finite_among,
    replaced,
)


@element_rules.register("Softmax LogSoftmax Hardmax LpNormalization")
def _along_one_axis(step: Step, index: Index) -> list[Element]:
    if step.node.op_type != "LpNormalization" and (step.node.opset or 13) < 13:
        return _normalized(step, step.data, index, _group(index, range(step.axis(1), len(index))))
    return _normalized(step, step.data, index, _group(index, [step.axis(-1)]))


@element_rules.register("LayerNormalization SimplifiedLayerNormalization RMSNormalization")
def _along_last_axes(step: Step, index: Index) -> list[Element]:
    group = _group(index, range(step.axis(-1), len(index)))
    if step.position:  # The group's mean, or its inverse deviation.
        return heaviest(step.data, group)
    parameters = [operand.broadcast_to(index) for operand in step.inputs[1:]]
    return _normalized(step, step.data, index, group) + non_finite_among(step, parameters)


@element_rules.register(op_set(microsoft="SkipLayerNormalization SkipSimplifiedLayerNormalization"))
def _of_a_sum(step: Step, index: Index) -> list[Element]:
    terms = [(term, term.broadcast_to(index).index) for term in step.inputs[:2]]
    if step.position == 3:  # The sum itself.
        return [term.at(at) for term, at in terms]
    if step.position:
        return []
    leads = [
        e for term, at in terms for e in _normalized(step, term, at, _group(at, [len(at) - 1]))
    ]
    return leads + non_finite_among(step, [p.at(index[-1:]) for p in step.inputs[2:]])


@element_rules.register("BatchNormalization InstanceNormalization")
def _by_channel(step: Step, index: Index) -> list[Element]:
    if step.position:
        return []
    axes = range(2, len(index)) if step.node.op_type == "InstanceNormalization" else ()
    parameters = [operand.at(index[1:2]) for operand in step.inputs[1:]]
    own = _normalized(step, step.data, index, _group(index, axes))
    return own + non_finite_among(step, parameters)


@element_rules.register("GroupNormalization")
def _by_group_of_channels(step: Step, index: Index) -> list[Element]:
    channels, channel = step.data.shape[1], index[1]
    width = channels // step.node.attribute("num_groups")
    first = channel - channel % width
    group = replaced(_group(index, range(2, len(index))), 1, slice(first, first + width))
    # Before opset 21 a scale belongs to a group, and since then to a channel.
    parameters = [p.at([channel * p.shape[0] // channels]) for p in step.inputs[1:]]
    return _normalized(step, step.data, index, group) + non_finite_among(step, parameters)


@element_rules.register("MeanVarianceNormalization")
def _along_listed_axes(step: Step, index: Index) -> list[Element]:
    axes = [axis % len(index) for axis in step.node.attribute("axes") or (0, 2, 3)]
    return _normalized(step, step.data, index, _group(index, axes))


@element_rules.register("LRN")
def _by_nearby_channels(step: Step, index: Index) -> list[Element]:
    size = step.node.attribute("size")
    near = slice(max(index[1] - (size - 1) // 2, 0), index[1] + size // 2 + 1)
    return _normalized(step, step.data, index, replaced(_group(index, ()), 1, near))


def _group(index: Index, axes: Sequence[int]) -> list[slice]:
    return [slice(0, None) if axis in axes else one(i) for axis, i in enumerate(index)]


def _normalized(step: Step, data: Operand, index: Index, group: Sequence[slice]) -> list[Element]:
    """The element at the same place, unless a NaN or +Inf elsewhere has spoiled its whole group."""
    values = data.array[tuple(group)].astype(np.float64)
    is_softmax = "max" in step.node.op_type
    spoilers = ~np.isfinite(values) & ~(np.isneginf(values) & is_softmax)
    return at_offset(data, group, spoilers.argmax()) if spoilers.any() else [data.at(index)]
