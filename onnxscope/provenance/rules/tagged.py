"""Ops whose moves are intricate. Number every data element, and let onnxruntime move the numbers."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph.analysis import op_set, operands
from onnxscope.provenance.rules.probed import probed
from onnxscope.provenance.steps import Element, Index, Lead, Step, element_rules
from onnxscope.runtime import ExecutionError, run_nodes

_EXACT_IN_FLOAT32 = 2**24


@element_rules.register(
    "CenterCropPad Compress DepthToSpace ReverseSequence SpaceToDepth Resize Upsample",
    op_set("Pad Trilu Scatter ScatterElements ScatterND", microsoft="Pad Trilu"),
)
def _moved(step: Step, index: Index) -> Sequence[Lead]:
    node = step.node
    if node.attribute("reduction", "none") != "none":
        return _accumulated(step, index)
    if node.op_type in ("Resize", "Upsample") and node.attribute("mode", "nearest") != "nearest":
        return probed(step, index)
    ids = dict.fromkeys(operands(node, "data"))
    data = [step.operand(id) for id in ids]
    firsts = np.cumsum([1, *(math.prod(operand.shape) for operand in data)])  # 0 is a filler.
    tags = {
        id: first + np.arange(math.prod(operand.shape)).reshape(operand.shape)
        for id, operand, first in zip(ids, data, firsts, strict=False)
    }
    moved = _run_with(step, tags, int(firsts[-1]))
    if moved is None or not 1 <= moved[index] < firsts[-1]:
        return []
    which = int(np.searchsorted(firsts, moved[index], side="right")) - 1
    found = data[which].at_flat(int(moved[index]) - firsts[which])
    # A filler given as an attribute can look like a tag.
    return [found] if repr(step.values.of(found)) == repr(step.result.array.item(*index)) else []


def _accumulated(step: Step, index: Index) -> list[Element]:
    """A scatter with a reduction: the old element, and each update that lands on it."""
    indices, updates, shape = step.input(1).array, step.input(2), step.data.shape
    if step.node.op_type == "ScatterND":
        depth = indices.shape[-1]
        hits = np.argwhere((indices % shape[:depth] == index[:depth]).all(-1))
        landed = [(*hit, *index[depth:]) for hit in hits]
    else:
        axis = step.axis(0)
        hits = np.argwhere(indices % shape[axis] == index[axis])
        landed = [tuple(hit) for hit in hits if (np.delete(hit - index, axis) == 0).all()]
    leads = [step.data.at(index), *map(updates.at, landed)]
    result = step.result.array.item(*index)
    if step.node.attribute("reduction") in ("max", "min") or result == 0:
        return [lead for lead in leads if step.values.of(lead) == result] or leads
    return leads


def _run_with(step: Step, tags: dict[str, NDArray[Any]], count: int) -> NDArray[Any] | None:
    others = {id: step.operand(id).array for id in step.node.inputs if id and id not in tags}
    options = replace(step.values.run.options, isolate=False)
    for dtype in ("int64", "float64", "float32")[: 3 if count < _EXACT_IN_FLOAT32 else 2]:
        with suppress(ExecutionError):  # No kernel for this dtype.
            typed = {id: np.asarray(tag, dtype) for id, tag in tags.items()}
            return run_nodes([step.node], others | typed, options)[step.node.outputs[0]]
    return None
