"""Ops that turn sizes into values, or whose values are positions."""

import numpy as np

from onnxscope.graph.analysis import op_set
from onnxscope.provenance.steps import Index, Lead, Step, element_rules


@element_rules.register("Shape")
def _shape(step: Step, index: Index) -> list[Lead]:
    axes = range(len(step.data.shape))[step.node.attribute("start", 0) :]
    return [step.data.extent(axes[index[0]])]


@element_rules.register("Size")
def _size(step: Step, index: Index) -> list[Lead]:
    return [step.data.extent(axis) for axis in range(len(step.data.shape))]


@element_rules.register(op_set("Range", microsoft="Range"))
def _range(step: Step, index: Index) -> list[Lead]:
    # The first element is the start. A later one is there because the limit lets it be.
    return [step.input(1 if index[0] else 0).at_flat(0)]


@element_rules.register("NonZero")
def _non_zero(step: Step, index: Index) -> list[Lead]:
    return [step.data.extent(index[0])] if step.data.shape else []


@element_rules.register("OneHot")
def _one_hot(step: Step, index: Index) -> list[Lead]:
    axis = step.axis(-1, len(index))
    return [step.data.at(index[:axis] + index[axis + 1 :])]


@element_rules.register(op_set("Unique", microsoft="Unique"))
def _unique(step: Step, index: Index) -> list[Lead]:
    if step.node.attribute("axis") is not None:
        return [step.data.extent(step.axis(0))] if step.position else []
    if step.position:
        return [step.data.extent(int(np.argmax(step.data.shape)))]
    return [step.data.at_flat((step.data.array == step.result.array[index]).argmax())]
