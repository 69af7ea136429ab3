"""Measures what rounding alone does to a model, by adding that much noise in onnxruntime."""

from collections.abc import Mapping

import numpy as np

from onnxscope.crosschecks.parts import Case, Cutter
from onnxscope.graph import is_float
from onnxscope.graph.analysis import (
    ARITHMETIC_OPS,
    ATTENTION_OPS,
    CONV_OPS,
    MATMUL_OPS,
    NORMALIZATION_OPS,
    QUANTIZE_OPS,
    RECURRENT_OPS,
    REDUCE_OPS,
    SOFTMAX_OPS,
    Dependence,
    dependence_of,
    op_set,
)
from onnxscope.runtime import ExecutionError, run_untouched
from onnxscope.transforms import with_noise
from onnxscope.verification import Array, Metrics, coarsest, measure, precision_of

# Accelerators compute these in fewer bits, even when all else stays in float32.
PRODUCT_OPS = MATMUL_OPS | CONV_OPS | RECURRENT_OPS | ATTENTION_OPS
# Two right kernels may give different last bits for these.
INEXACT_OPS = (
    PRODUCT_OPS | NORMALIZATION_OPS | SOFTMAX_OPS | REDUCE_OPS | ARITHMETIC_OPS
) - op_set("ReduceMax ReduceMin Mod") | op_set(
    "AveragePool Cos Erf Exp Gelu GlobalAveragePool Log Sigmoid Sin Sqrt Tanh"
)
# The noise is a tenth of a dtype's tolerance: 1e-5 in float32, two steps in float16.
_SHARE_OF_RTOL = 0.1
# Once quantizers amplify it, two draws of the noise differ by a few dB.
_MARGIN_DB = 6.0


def exceeds_noise(
    case: Case, cutter: Cutter, outside: Mapping[str, Metrics], lowered: str | None
) -> dict[str, Metrics]:
    """Of the tensors that are `outside` their tolerance, those that noise does not move as far.

    Quantizers, thresholds and cancellation turn a last bit into a large difference. The noise is
    tried with both signs, so that a value on a threshold crosses it once.
    """
    wrong, amplitudes = dict(outside), _amplitudes(case, cutter, lowered)
    names = {id: name for name, id in case.ids.items()}
    for sign in (1, -1) if amplitudes else ():
        if not any(not found.non_finite for found in wrong.values()):
            break
        noisy = with_noise(case.graph, {name: sign * size for name, size in amplitudes.items()})
        try:
            outputs = run_untouched(noisy, case.feeds, cutter.run.options)
        except ExecutionError:
            break
        for id, found in list(wrong.items()):
            noise = measure(outputs[names[id]], cutter.value(id))
            if _is_within(found, noise):
                del wrong[id]
    return wrong


def _is_within(found: Metrics, noise: Metrics) -> bool:
    if found.problem or noise.problem:  # Noise too changes how many boxes pass a threshold.
        return bool(found.problem and noise.problem)
    if found.non_finite or noise.non_finite or noise.identical:
        return False
    return found.scaled_snr_db >= noise.scaled_snr_db - _MARGIN_DB


def _is_rounded(value: Array) -> bool:
    """Masks and counts are whole numbers in any runtime, and noise would overflow a mask's fill."""
    with np.errstate(all="ignore"):
        return bool((value != np.rint(value)).any() and np.isfinite(value * 2).all())


def _amplitudes(case: Case, cutter: Cutter, lowered: str | None) -> dict[str, float]:
    """By name, the relative noise for each float tensor that a runtime may round."""
    inexact = [node for node in case.nodes if node in INEXACT_OPS]
    rounded = [id for node in inexact for id in (*node.reads, *node.outputs)]
    rounded += [node.inputs[0] for node in case.nodes if node in QUANTIZE_OPS]
    rounded += [id for node in case.nodes for id in node.reads] if lowered else []
    levels, found = dependence_of(cutter.graph), {}
    for id in filter(cutter.travels, dict.fromkeys(rounded)):
        dtype, name = cutter.type(id).dtype, cutter.graph.tensor(id).name
        is_computed = is_float(dtype) and levels[id] == Dependence.VALUES
        if is_computed and case.graph.has_tensor(name) and _is_rounded(cutter.value(id)):
            precision = coarsest(precision_of(dtype), precision_of(lowered))
            found[name] = _SHARE_OF_RTOL * precision.rtol
    return found
