"""Tells an optimizer that is wrong from a model that makes any rounding large, as a vocoder does."""

from __future__ import annotations

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError
from onnxscope.verification import CachedSession, Metrics, measure

# About ten of float32's smallest steps, which is what reordering a sum changes.
_NUDGE = 1e-6
# Two chaotic errors are only of the same order. A stable model moves by about _NUDGE itself.
_LEAST_SHARE = 0.1


def amplifies_rounding(context: Context, output: str, change: Metrics) -> bool:
    """Whether inputs that differ only by rounding move an output about as far as this `change`."""
    rng = np.random.default_rng(0)
    nudged = {name: _nudged(value, rng) for name, value in context.feeds.items()}
    if not change.relative or all(nudged[name] is value for name, value in context.feeds.items()):
        return False
    try:
        outputs = CachedSession(context.graph, context.unoptimized.options).run(nudged)
    except ExecutionError:
        return False
    moved = measure(outputs[output], context.run[output]).relative
    return moved is not None and moved >= _LEAST_SHARE * change.relative


def _nudged(value: Value, rng: np.random.Generator) -> Value:
    if not isinstance(value, np.ndarray) or value.dtype != np.float32:
        return value
    moved = value * (1 + _NUDGE * rng.choice([-1, 1], value.shape))
    # A whole number may be a count or a mask, which rounding never touches.
    return np.where(value == np.round(value), value, moved).astype(value.dtype)
