"""How far apart two rows of logits are, and how far rounding can put them."""

import math
from collections.abc import Callable, Sequence
from statistics import median

import numpy as np

from onnxscope.graph import Graph, is_float
from onnxscope.graph.analysis import DEQUANTIZE_OPS, DYNAMIC_SCALE_OPS, op_set
from onnxscope.transforms import rounds_activations
from onnxscope.verification import (
    ANY_FILL,
    FLOAT32,
    OPTIMIZED_LOW_PRECISION,
    Array,
    Precision,
    coarsest,
    measure,
    precision_of,
)

_QUANTIZED_OPS = (DEQUANTIZE_OPS | DYNAMIC_SCALE_OPS) | op_set(
    "MatMulInteger QLinearMatMul",
    microsoft="GatherBlockQuantized MatMulBnb4 MatMulIntegerToFloat MatMulNBits QAttention QMoE",
)
# Quantization moves each step by about as much as the others. A fault lifts all steps from its own
# on. A window of 16 tokens in SmolLM2-135M at 4 bits lifts the median by a factor of 1.9.
_JUMP, _IN_A_ROW, _LEAST_BEFORE = 1.5, 3, 3
# Unrelated logits are 1.4 apart. Rounding SmolLM2-135M to 4 bits leaves a median of about 0.4.
_BEYOND_DRIFT = 0.8


def distance(logits: Array, expected: Array) -> float:
    """The norm of the difference over that of the expected row, both without their mean.

    Softmax ignores a common offset, and GPT-2's of about -100 would hide any error.
    """
    if logits.shape != expected.shape:
        return math.inf
    ours, theirs = logits.astype(np.float64), expected.astype(np.float64)
    kept = ~((ours <= ANY_FILL) & (theirs <= ANY_FILL))  # Both may ban a token.
    ours, theirs = ours[kept], theirs[kept]
    if not (ours.size and np.isfinite(ours).all() and np.isfinite(theirs).all()):
        return math.inf if ours.size else 0.0
    relative = measure(ours - ours.mean(), theirs - theirs.mean()).relative
    return math.inf if relative is None else relative


def float_precision(*graphs: Graph) -> Precision:
    """That of the coarsest float in these models' inputs, outputs and weights."""
    tensors = (t for graph in graphs for t in graph.all_tensors.values() if t.declared)
    dtypes = {t.declared.dtype for t in tensors if t.declared and is_float(t.declared.dtype)}
    halves = (precision_of(dtype) for dtype in dtypes if dtype in ("float16", "bfloat16"))
    return coarsest(FLOAT32, *halves)


def own_precision(*graphs: Graph) -> Precision:
    """Within this, two runs of one model agree, however its tokens are split between calls."""
    is_rounded = any(map(rounds_activations, graphs))
    return OPTIMIZED_LOW_PRECISION if is_rounded else float_precision(*graphs)


def is_quantized(graph: Graph) -> bool:
    return any(node in _QUANTIZED_OPS for node in graph.walk())


def first_jump(
    errors: Sequence[float],
    prompt: Sequence[float],
    floor: float,
    afresh: Callable[[int], float | None],
) -> int | None:
    """The step from which a quantized model is further from its reference than drift explains.

    Args:
        errors: The `distance` at each step.
        prompt: That at the prompt's earlier positions, which shows the drift before step 0.
        floor: What float rounding alone explains.
        afresh: Given a step, the typical distance when the last tokens are fed as a sequence that
            ends before that step. Some text drifts more than other, and would do so there too.
    """
    for step in range(len(errors) - min(_IN_A_ROW, len(errors)) + 1):
        before, least = sorted([*prompt, *errors[:step]]), min(errors[step : step + _IN_A_ROW])
        later = median(errors[step:])
        if min(least, later) > _BEYOND_DRIFT:
            return step
        if len(before) < _LEAST_BEFORE or later <= max(_JUMP * median(before), floor):
            continue
        halfway = math.sqrt(median(before) * later)
        # Heavy drift comes in bursts, which fall back. Three in four of the later steps must not.
        stays = min(least, float(np.quantile(errors[step:], 0.25)))
        if stays > max(halfway, before[-2], floor) and (afresh(step) or 0) < max(halfway, floor):
            return step
    return None
