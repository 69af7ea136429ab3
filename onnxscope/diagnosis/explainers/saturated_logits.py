"""Finds a classifier's logits, and tells whether they are too large to mean anything."""

import re

import numpy as np

from onnxscope.diagnosis.explainers.input_scale import Array
from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import CAST_OPS, MOVE_OPS, SOFTMAX_OPS, op_set, upstream
from onnxscope.phrases import Phrase, phrase
from onnxscope.runtime import Run

_SQUASHING = SOFTMAX_OPS | op_set("Sigmoid")
_CLASS_SCORES = re.compile("logit|score|class|pred", re.IGNORECASE)
_MANY_CLASSES = 10
# Logits further apart than this leave the runner-up a probability under 1e-21. Trained classifiers
# stay near 20. The lower limit serves where every sample also gets one class with certainty.
_SATURATED, _SATURATED_ALIKE, _SATURATED_SIGMOID = 50, 15, 20
# Training on raw pixels saturates a perceptron too, with logits 200 to 290 apart. But scaled down,
# those are 0.6 to 1.3 apart, where one that was trained on scaled pixels has 13 to 16.
_DECIDED = 5


def class_scores(run: Run) -> tuple[str, Node | None] | None:
    """The logits behind an output, and the Softmax or Sigmoid that reads them, if there is one."""
    graph = run.graph
    outputs = [tensor.id for tensor in graph.outputs]
    for id in upstream(graph, outputs, lambda node, _: node in MOVE_OPS | CAST_OPS):
        if (node := graph.producer(id)) and node in _SQUASHING and node.inputs[0] in run:
            return node.inputs[0], node
    for id in outputs:
        type = run.type(id) if id in run else None
        if type and is_float(type.dtype) and len(shape := type.shape or ()) == 2:
            classes = shape[1] if isinstance(shape[1], int) else 0
            if classes >= (2 if _CLASS_SCORES.search(id) else _MANY_CLASSES):
                return id, None
    return None


def saturation(run: Run, id: str, node: Node | None) -> Phrase | None:
    """In words, how the logits saturate; None if they do not."""
    logits = run[id].astype(np.float32)
    if not logits.size or not logits.ndim:
        return None
    if node and node.standard_op == "Sigmoid":
        size = float(np.median(np.abs(logits)))
        text = phrase("the Sigmoid is saturated, by logits of about {size:.3g}", size=size)
        return text if size > _SATURATED_SIGMOID else None
    spread, is_alike = _spread(run, id, node), is_one_class(run, id, node)
    if not spread > (_SATURATED_ALIKE if is_alike else _SATURATED):
        return None
    alike = phrase(", and every sample gets the same class") if is_alike else phrase("")
    return phrase("logits {spread:.3g} apart saturate a Softmax{alike}", spread=spread, alike=alike)


def _rows(run: Run, id: str, node: Node | None) -> Array:
    """The logits, with a row for each choice among classes. A Sigmoid's rival is 0."""
    logits = run[id].astype(np.float32)
    if node and node.standard_op == "Sigmoid":
        return np.stack([logits.ravel(), np.zeros(logits.size)], axis=1)
    axis = node.attribute("axis", -1) if node else -1
    return np.moveaxis(logits, axis, -1).reshape(-1, logits.shape[axis])


def _spread(run: Run, id: str, node: Node | None) -> float:
    return float(np.median(np.ptp(_rows(run, id, node), axis=1)))


def is_decided(run: Run, id: str, node: Node | None) -> bool:
    return _spread(run, id, node) > _DECIDED


def is_one_class(run: Run, id: str, node: Node | None) -> bool:
    """Whether three samples or more all get the same class, each with a probability over 99%."""
    rows = _rows(run, id, node)
    # Rows that are not samples, such as a mask's pixels, are rightly often of one class.
    if len(rows) != len(run[id]) or len(rows) < 3 or rows.shape[1] < 2:
        return False
    margins = np.diff(np.sort(rows)[:, -2:])
    return len(np.unique(rows.argmax(axis=1))) == 1 and bool((margins > np.log(100)).all())
