"""Tells a stored tensor that is only a pattern, which an export folded, from a learned one."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.errors import ModelError
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis.ops import CONV_OPS, MATMUL_OPS, NORMALIZATION_OPS, RECURRENT_OPS
from onnxscope.graph.io import MissingWeightError

Array = NDArray[Any]

# A parameter that still has its initial zeros or ones looks like a pattern, but for its name.
_PARAMETER_NAME = re.compile(r"(weight|bias|gamma|beta|embed\w*|\.[wb]_\d+)$", re.IGNORECASE)
_WEIGHTED_OPS = CONV_OPS | MATMUL_OPS | NORMALIZATION_OPS | RECURRENT_OPS
_DTYPES = ("bool", "int32", "int64", "float16", "float32", "float64")
# A 2,048 by 2,048 mask for 4 heads. Anything larger is not read.
_MOST_ELEMENTS = 1 << 24
_MOST_COLUMNS = 16
# Fewer elements than this may take only two values by chance.
_LEAST_MASK = 16
# SSD's priors take about 30 different steps over their six levels. Learned values never repeat one.
_MOST_STEPS = 64


def candidate_pattern(graph: Graph, id: str) -> Array | None:
    """A stored tensor's value, or None if its dtype or its use shows that it is a parameter."""
    tensor = graph.tensor(id).origin
    declared = tensor.declared
    if tensor.stored is None or (declared and declared.dtype not in _DTYPES):
        return None
    sizes = [size for size in (declared and declared.shape) or () if isinstance(size, int)]
    if not 0 < math.prod(sizes) <= _MOST_ELEMENTS:
        return None
    try:
        array = np.asarray(tensor.value())
    except (MissingWeightError, ModelError):
        return None
    if any(_is_weight_of(node, tensor.id) for node in tensor.consumers):
        # A product with a triangle of ones is a running sum. Any other matrix is a weight.
        return array if is_triangle(array) else None
    is_untrained = _PARAMETER_NAME.search(tensor.name) and (array == array.flat[0]).all()
    return None if is_untrained else array


def pattern_of(graph: Graph, id: str, axis: int) -> str | None:
    """What a stored tensor is along an axis, in words such as "zeros". None if it looks learned."""
    array = candidate_pattern(graph, id)
    if array is None or array.shape[axis] < 2:
        return None
    if (array == array.flat[0]).all():
        return "one value" if array.any() else "zeros"
    if is_repeated(array, [axis]):
        return "copies of one slice"
    if axis >= array.ndim - 2 and is_triangle(array):
        return "a triangle"
    if axis >= array.ndim - 2 and _has_diagonals(array):
        return "one value for each distance"
    others = array[array != array.flat[0]]
    is_mask = array.size >= _LEAST_MASK and (others == others[0]).all()
    if not np.isfinite(array).all():
        return "a mask" if is_mask else None
    columns = np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)
    columns = columns[:, (columns != columns[0]).any(0)]
    columns = columns[:, :: -(-columns.shape[1] // _MOST_COLUMNS)].astype(np.float64)
    steps = np.diff(columns, axis=0) / (np.abs(columns).max() or 1)
    if len(columns) > 2 and np.ptp(steps, axis=0).max() < 1e-3 * np.abs(steps).max():
        return "a range" if array.size == len(columns) else "a grid"
    if is_mask:
        return "a mask"
    # Whisper keeps its sinusoids as a parameter, and was trained at that one length.
    if _is_sinusoid(columns) and not _PARAMETER_NAME.search(graph.tensor(id).origin.name):
        return "sines and cosines"
    kinds = max(len(np.unique(column.round(5))) for column in steps.T)
    return "a grid" if kinds <= min(len(columns) // 4, _MOST_STEPS) else None


def is_repeated(array: Array, axes: Sequence[int]) -> bool:
    """Whether all slices along these axes are the same."""
    return bool((array == _slice(array, axes)).all())


def is_counting(array: Array, axes: Sequence[int]) -> bool:
    """Whether it rises in whole steps along these axes, from a start that no size has set.

    A grid from -1 to 1, or a range that counts down, has its length in its values too. The file
    does not say how they would change with it, so those do not count.
    """
    if array.dtype == bool or not np.isfinite(array).all() or min(array.shape[a] for a in axes) < 2:
        return False
    values = array.astype(np.float64)
    rebuilt = first = _slice(values, axes)
    for axis in axes:
        step = _slice(values, axes, second=axis) - first
        # Counts start at 0, at 1, at 2 after a padding index, or half a cell to either side.
        is_early = (first >= -step / 2) & (first <= 2 * step)
        if not ((step == 0) | ((step > 0) & (step % 1 == 0) & is_early)).all():
            return False
        shape = [-1 if at == axis else 1 for at in range(array.ndim)]
        rebuilt = rebuilt + step * np.arange(array.shape[axis]).reshape(shape)
    return bool((rebuilt == values).all())


def is_triangle(array: Array) -> bool:
    """Whether the last two axes hold two values by diagonals, as a causal or banded mask does."""
    if not _has_diagonals(array):
        return False
    edges = (array[..., 0, -2:], array[..., -2:, 0])
    is_settled = all((edge[..., 0] == edge[..., 1]).all() for edge in edges)
    return bool(is_settled and len(np.unique(array)) == 2)


def _has_diagonals(array: Array) -> bool:
    is_square = array.ndim > 1 and array.shape[-1] == array.shape[-2] > 2
    return is_square and bool((array[..., 1:, 1:] == array[..., :-1, :-1]).all())


def _is_sinusoid(columns: Array) -> bool:
    """In a sinusoid, the sum of each element's two neighbors is a fixed multiple of it."""
    middle, around = columns[1:-1], columns[:-2] + columns[2:]
    multiple = (middle * around).sum(0) / np.maximum((middle**2).sum(0), 1e-30)
    error = np.abs(around - multiple * middle).max(initial=0)
    return len(columns) > 4 and bool(error < 1e-3 * np.abs(columns).max())


def _is_weight_of(node: Node, id: str) -> bool:
    """The first operand is the data, and a recurrent op's state comes after its three weights."""
    return node in _WEIGHTED_OPS and id in node.inputs[node not in MATMUL_OPS : 4]


def _slice(array: Array, axes: Sequence[int], second: int | None = None) -> Array:
    """The first slice along each of these axes, but the second along the axis `second`."""
    starts = {axis: int(axis == second) for axis in axes}
    cuts = (
        slice(starts[a], starts[a] + 1) if a in starts else slice(None) for a in range(array.ndim)
    )
    return array[tuple(cuts)]
