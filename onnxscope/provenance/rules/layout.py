"""Ops that move elements without changing them."""

import numpy as np

from onnxscope.graph.analysis import op_set
from onnxscope.provenance.steps import Element, Index, Step, element_rules, replaced


@element_rules.register(op_set("Reshape Flatten Squeeze Unsqueeze", microsoft="ExpandDims"))
def _same_flat_position(step: Step, index: Index) -> list[Element]:
    # Row-major order survives these ops, so the observed shapes are enough.
    return [step.data.at_flat(np.ravel_multi_index(index, step.result.shape))]


@element_rules.register("Identity Optional OptionalGetElement")
def _same_index(step: Step, index: Index) -> list[Element]:
    return [step.data.at(index)]


@element_rules.register("Transpose")
def _transpose(step: Step, index: Index) -> list[Element]:
    order = step.node.attribute("perm") or range(len(index))[::-1]
    return [step.data.at([index[order.index(axis)] for axis in range(len(index))])]


@element_rules.register("Expand")
def _expand(step: Step, index: Index) -> list[Element]:
    return [step.data.broadcast_to(index)]


@element_rules.register("Tile")
def _tile(step: Step, index: Index) -> list[Element]:
    return [step.data.at([i % size for i, size in zip(index, step.data.shape, strict=True)])]


@element_rules.register("Concat")
def _concat(step: Step, index: Index) -> list[Element]:
    axis = step.axis(1, len(index))
    position = index[axis]
    for part in step.inputs:
        length = part.shape[axis] if 0 not in part.shape else 0
        if position < length:
            return [part.at(replaced(index, axis, position))]
        position -= length
    return []


@element_rules.register("Split")
def _split(step: Step, index: Index) -> list[Element]:
    axis = step.axis(0)
    before = sum(step.operand(id).shape[axis] for id in step.node.outputs[: step.position])
    return [step.data.at(replaced(index, axis, before + index[axis]))]


@element_rules.register("Slice")
def _slice(step: Step, index: Index) -> list[Element]:
    shape, source = step.data.shape, list(index)
    starts = step.integers(1, "starts") or []
    axes = step.integers(3, "axes") or range(len(starts))
    strides = step.integers(4, "steps") or [1] * len(starts)
    for start, axis, stride in zip(starts, axes, strides, strict=True):
        first = min(max(start + shape[axis] if start < 0 else start, 0), shape[axis] - 1)
        source[axis] = first + stride * index[axis]
    return [step.data.at(source)]


@element_rules.register("Gather")
def _gather(step: Step, index: Index) -> list[Element]:
    axis, indices = step.axis(0), step.input(1)
    after = axis + len(indices.shape)
    row = indices.array[index[axis:after]].item() % step.data.shape[axis]
    return [step.data.at((*index[:axis], row, *index[after:]))]


@element_rules.register("GatherElements")
def _gather_elements(step: Step, index: Index) -> list[Element]:
    axis = step.axis(0)
    row = step.input(1).array[index].item() % step.data.shape[axis]
    return [step.data.at(replaced(index, axis, row))]


@element_rules.register(op_set("GatherND", microsoft="GatherND"))
def _gather_nd(step: Step, index: Index) -> list[Element]:
    indices, batch = step.input(1), step.node.attribute("batch_dims", 0)
    leading = len(indices.shape) - 1
    source = (*index[:batch], *indices.array[index[:leading]].tolist(), *index[leading:])
    return [step.data.at([i % size for i, size in zip(source, step.data.shape, strict=True)])]
