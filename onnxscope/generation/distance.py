"""How far apart two rows of logits are, and how far rounding can put them."""

import math
from collections.abc import Sequence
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
# Over 48 prompts of healthy tiny decoders in int8, the clearest rise had a t below 7. The window
# in SmolLM2-135M has one above 15. A position is out of the ordinary at this many deviations.
_CLEAR, _OUTLYING = 7.0, 4.0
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


def first_beyond_drift(errors: Sequence[float]) -> int | None:
    """The step from which a quantized model's logits have little to do with its reference's."""
    for step in range(len(errors) - min(_IN_A_ROW, len(errors)) + 1):
        if errors and min(*errors[step : step + _IN_A_ROW], median(errors[step:])) > _BEYOND_DRIFT:
            return step
    return None


def first_jump(errors: Sequence[float], prompt: Sequence[float], floor: float) -> int | None:
    """The step from which a quantized model stays further from its reference than it was before.

    Args:
        errors: The `distance` at each step.
        prompt: That at the prompt's earlier positions, which shows the drift before step 0.
        floor: What float rounding alone explains.
    """
    for step in range(len(errors) - _IN_A_ROW + 1):
        before, least = sorted([*prompt, *errors[:step]]), min(errors[step : step + _IN_A_ROW])
        later = median(errors[step:])
        if len(before) < _LEAST_BEFORE or later <= max(_JUMP * median(before), floor):
            continue
        halfway = math.sqrt(median(before) * later)
        # Heavy drift comes in bursts, which fall back. Three in four of the later steps must not.
        stays = min(least, float(np.quantile(errors[step:], 0.25)))
        if stays > max(halfway, before[-2], floor):
            return step
    return None


def steepest_rise(errors: Sequence[float], start: int, floor: float) -> int | None:
    """The position from `start` on that best parts low errors from high ones, if it does so clearly."""
    logs = np.log(np.maximum(errors, floor))

    def clarity(at: int) -> float:
        """Student's t for the errors after against those before."""
        before, after = logs[:at], logs[at:]
        variance = (before.var() * before.size + after.var() * after.size) / (logs.size - 2)
        spread = math.sqrt(max(variance, 1e-12) * (1 / before.size + 1 / after.size))
        return float(after.mean() - before.mean()) / spread

    places = range(max(start, _LEAST_BEFORE), len(logs) - _IN_A_ROW + 1)
    if (at := max(places, key=clarity, default=None)) is None:
        return None
    if clarity(at) < _CLEAR or np.median(logs[at:]) - np.median(logs[:at]) < math.log(_JUMP):
        return None
    # A fault may start small, so go back while the position before is out of the ordinary too.
    while (
        at > places[0] and logs[at - 1] > logs[: at - 1].mean() + _OUTLYING * logs[: at - 1].std()
    ):
        at -= 1
    return at
