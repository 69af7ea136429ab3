"""Finds a mask's fill in a tensor, so that it can be left out of a color scale."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph import is_float
from onnxscope.verification import ANY_FILL, HUGE_FILL, is_mask_fill

_LOWEST_FLOAT32 = -3.38e38  # Also just above bfloat16's lowest.
_LOWEST_FLOAT16 = -65_000  # -65504, with room for the score that is added to it.
_ALIKE = 1e-3


def fill_limit(array: NDArray[Any], is_masked: Callable[[], bool]) -> float | None:
    """The highest fill, if the array has any: each finite element up to it is one.

    `is_masked` says whether the graph puts a mask in this tensor. Without that, a huge number may
    be a fault, so it counts only if it is the dtype's lowest, or one of several that are alike.
    """
    if not is_float(array.dtype) or array.itemsize < 2 or not array.size:
        return None
    if np.fmin.reduce(array, axis=None) > ANY_FILL:
        return None
    low = array[array <= ANY_FILL].astype(np.float64)
    low = low[np.isfinite(low)]
    if not low.size:
        return None
    if is_masked():
        fills = low[is_mask_fill(low) | ((low <= _LOWEST_FLOAT16) & (low > 2 * _LOWEST_FLOAT16))]
        return float(fills.max()) if fills.size else None
    fills = low[low <= (_LOWEST_FLOAT16 if array.dtype == np.float16 else HUGE_FILL)]
    if not fills.size or fills.min() / fills.max() > 1 + _ALIKE:
        return None
    return float(fills.max()) if fills.size > 1 or fills[0] <= _LOWEST_FLOAT32 else None
