"""Recognizes a value that is its reference transposed, reversed, scaled or shifted."""

import itertools
import math

import numpy as np

from onnxscope.display import number_text, shape_text
from onnxscope.graph import is_float
from onnxscope.inputs import Value
from onnxscope.verification import Array, Precision

_MOST_ELEMENTS = 1 << 22
_MOST_AXES = 5
# A pattern must explain nearly all of the error, not merely leave little.
_MOST_LEFT = 0.02


def pattern_of(value: Value, reference: Value, precision: Precision) -> str | None:
    """Words that follow "it is", such as `the reference times 0.5`; None if nothing fits."""
    arrays = isinstance(value, np.ndarray) and isinstance(reference, np.ndarray)
    if not arrays or value.dtype.kind in "OUSc" or reference.dtype.kind in "OUSc":
        return None
    if value.size != reference.size or not 1 < value.size <= _MOST_ELEMENTS:
        return None
    ours, theirs = (
        np.nan_to_num(a.astype(np.float32), posinf=0, neginf=0) for a in (value, reference)
    )
    if theirs.min() == theirs.max():
        return None
    if ours.min() == ours.max() and ours.shape == theirs.shape:
        return f"{number_text(value.flat[0])} throughout"
    with np.errstate(all="ignore"):
        allowed = max(precision.rtol, 1e-4) * _norm(ours)
        if ours.shape == theirs.shape:
            allowed = min(allowed, _MOST_LEFT * _norm(ours - theirs))
        if not 0 < allowed < math.inf:
            return None
        moved = _moved(ours, theirs, allowed)
        if moved or ours.shape != theirs.shape:
            return moved
        return _affine(ours, theirs, allowed, is_float(value.dtype.name))


def dropout_share(value: Value, reference: Value) -> float | None:
    """The share of elements that dropout zeroed in the reference, if it is the value after dropout."""
    if not (isinstance(value, np.ndarray) and isinstance(reference, np.ndarray)):
        return None
    if value.shape != reference.shape or value.dtype.kind != "f" or reference.dtype.kind != "f":
        return None
    live = np.isfinite(value) & (value != 0)
    ratios = reference[live].astype(np.float64) / value[live]
    kept = ratios[ratios != 0]
    if not 1 < kept.size < ratios.size:  # Any one element has a scale.
        return None
    scale = float(np.median(kept))
    is_one_scale = np.allclose(
        reference[live][ratios != 0], value[live][ratios != 0] * scale, 1e-2, 1e-4
    )
    return 1 - kept.size / ratios.size if scale > 1.005 and is_one_scale else None


def _norm(array: Array) -> float:
    return math.sqrt(np.square(array).sum(dtype=np.float64))


def _moved(ours: Array, theirs: Array, allowed: float) -> str | None:
    def fits(candidate: Array) -> bool:
        first = slice(0, 64)  # Most candidates fail on a glance.
        if _norm(candidate.flat[first] - ours.flat[first]) > allowed:
            return False
        return _norm(candidate.reshape(ours.shape) - ours) <= allowed

    if ours.shape != theirs.shape and fits(theirs):
        return f"the reference's values in the shape {shape_text(ours.shape)}"
    axes = range(theirs.ndim)
    orders = list(itertools.permutations(axes))[1:] if theirs.ndim <= _MOST_AXES else []
    orders.sort(key=lambda order: (theirs.transpose(order).shape != ours.shape, _moves(order)))
    for order in orders:
        if fits(turned := theirs.transpose(order)):
            reshaped = "" if turned.shape == ours.shape else " and reshaped"
            return f"the reference transposed with perm {shape_text(order)}{reshaped}"
    for axis in axes if ours.shape == theirs.shape else ():
        if fits(np.flip(theirs, axis)):
            return f"the reference reversed along axis {axis}"
    return None


def _moves(order: tuple[int, ...]) -> int:
    return sum(axis != at for at, axis in enumerate(order))


def _affine(ours: Array, theirs: Array, allowed: float, are_floats: bool) -> str | None:
    def spelled(number: float) -> str:
        return number_text(float(f"{number:.5g}") if are_floats else round(number))

    scale = float((ours * theirs).sum(dtype=np.float64)) / _norm(theirs) ** 2
    if _norm(ours - scale * theirs) <= allowed:
        return f"the reference scaled by {number_text(float(f'{scale:.5g}'))}"
    shift = float((ours - theirs).mean(dtype=np.float64))
    if _norm(ours - theirs - shift) <= allowed:
        return f"the reference shifted by {spelled(shift)}"
    centered = theirs - theirs.mean()
    scale = float((ours * centered).sum(dtype=np.float64)) / _norm(centered) ** 2
    shift = float(ours.mean(dtype=np.float64) - scale * theirs.mean(dtype=np.float64))
    if ours.size > 4 and are_floats and _norm(ours - scale * theirs - shift) <= allowed:
        return f"the reference scaled by {spelled(scale)} and shifted by {spelled(shift)}"
    return None
