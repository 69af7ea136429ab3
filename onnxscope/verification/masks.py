"""Attention masks: the values that fill them, and the tensors of a graph that hold one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.errors import ModelError
from onnxscope.graph import Graph, Node, Tensor, is_float
from onnxscope.graph.analysis import (
    ATTENTION_OPS,
    CAST_OPS,
    DEQUANTIZE_OPS,
    MOVE_OPS,
    QUANTIZE_OPS,
    SCATTER_OPS,
    SOFTMAX_OPS,
    downstream,
    op_set,
    operand_role,
    role_of,
    upstream,
)

# BERT fills with -1e4, as does onnxruntime's float16 converter. Other models use -1e9 or less.
# Scores are added to a fill, so ANY_FILL leaves some room above the highest.
ANY_FILL, BERT_FILL, HUGE_FILL = -9e3, -1e4, -1e9
# These give the same result whichever fill hides an element.
_READERS = SOFTMAX_OPS | ATTENTION_OPS | op_set("Exp ReduceLogSumExp ReduceMax")
# A fill is still a fill after these.
_CARRIERS = (MOVE_OPS | SCATTER_OPS | CAST_OPS | QUANTIZE_OPS | DEQUANTIZE_OPS) | op_set(
    "Add Clip ConstantOfShape Div Max Min Mul Neg Sub Sum Where"
)


def is_mask_fill(values: NDArray[Any]) -> NDArray[Any]:
    """Which elements have the value of a fill. Only `masked_tensors` tells whether they are one."""
    return (values <= HUGE_FILL) | (np.abs(values - BERT_FILL) < 100)


def masked_tensors(graph: Graph) -> set[str]:
    """The tensors made from a fill constant or a mask input that reaches a Softmax or its like.

    The graph's outputs are left out, because their user sees which fill it is.
    """

    def carries(node: Node, position: int) -> bool:
        return node in _CARRIERS and operand_role(node, position) in ("data", "scale")

    scores = (id for node in graph.walk() if node in _READERS for id in node.inputs)
    sources = [id for id in upstream(graph, scores, carries) if _starts_a_mask(graph.tensor(id))]
    return set(downstream(graph, sources, carries)) - {tensor.id for tensor in graph.outputs}


def _starts_a_mask(tensor: Tensor) -> bool:
    if tensor.producer and tensor.producer.standard_op == "ConstantOfShape":
        value = tensor.producer.attribute("value", np.zeros(1))
    elif tensor.stored is None:
        return tensor in tensor.graph.root.inputs and role_of(tensor.name) == "mask"
    else:
        try:
            value = tensor.value()
        except ModelError:  # A snapshot may have no weights.
            return False
    # The sign may come later, as in `(mask - 1) * 1e9`.
    return is_float(value.dtype) and bool((np.abs(value) >= -ANY_FILL).any())
