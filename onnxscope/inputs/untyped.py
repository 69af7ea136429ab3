"""Nested lists and scalars, which have no dtype, as an array."""

import numbers
import reprlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import element_text
from onnxscope.errors import InputError
from onnxscope.graph import element_type, is_float, numpy_dtype

MOST_AXES = 32  # numpy 1's own limit
# Strict JSON has no NaN or infinity, so writers put them in quotes.
_NON_FINITE = {sign + word for sign in ("", "+", "-") for word in ("nan", "inf", "infinity")}
_EXACT_IN_FLOAT64 = 2**53


def from_untyped(value: Any, wanted: str | None, name: str) -> NDArray[Any]:
    """In the `wanted` dtype if that loses nothing but a decimal's rounding; else in its own."""
    _require_few_axes(value, name)
    dtype = numpy_dtype(element_type(wanted))
    try:
        array = np.array(value)
    except ValueError:
        raise InputError(f"The rows of {name!r} differ in length.") from None
    if not array.size and dtype is not None:
        return array.astype(dtype)
    if array.dtype.kind not in "biufc":
        array = _text_or_numbers(np.array(value, object), wanted, name)
    if dtype is None or dtype.hasobject or array.dtype.kind not in "biuf":
        return array
    is_inexact = is_float(dtype) or dtype.kind == "c"
    if not is_inexact and array.dtype.kind == "f" and (abs(array) >= _EXACT_IN_FLOAT64).any():
        return _exact_integers(np.array(value, object), dtype, array)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        if is_inexact and array.dtype.kind == "f":
            same = (np.isfinite(cast) == np.isfinite(array)) & (np.isnan(cast) == np.isnan(array))
        else:
            same = (cast.real.astype(array.dtype) == array) & ((cast.real < 0) == (array < 0))
    return cast if same.all() else array


def _require_few_axes(value: Any, name: str) -> None:
    for _ in range(MOST_AXES + 1):
        if not isinstance(value, list | tuple) or not value:
            return
        value = value[0]
    raise InputError(f"The lists of {name!r} are nested more than {MOST_AXES} deep.")


def _text_or_numbers(items: NDArray[Any], wanted: str | None, name: str) -> NDArray[Any]:
    """numpy would turn [1, "a"] into text, in silence."""
    flat = items.ravel().tolist()
    takes_floats = wanted is None or is_float(wanted)
    are_text = [isinstance(item, str | bytes) for item in flat]
    if all(are_text) and (wanted in (None, "string") or not all(map(_spells_non_finite, flat))):
        return items
    for at, item in enumerate(flat):
        if wanted == "string":
            fits = are_text[at]
        else:
            fits = isinstance(item, numbers.Real) or (takes_floats and _spells_non_finite(item))
        if not fits:
            place = element_text(repr(name), [int(i) for i in np.unravel_index(at, items.shape)])
            hint = " For a missing number, write NaN." if item is None and takes_floats else ""
            kind = "text" if wanted == "string" else "a number"
            raise InputError(f"{place} is {reprlib.repr(item)}, which is not {kind}.{hint}")
    return np.array([float(item) for item in flat]).reshape(items.shape)


def _spells_non_finite(item: object) -> bool:
    return isinstance(item, str) and item.lower() in _NON_FINITE


def _exact_integers(
    items: NDArray[Any], dtype: np.dtype[Any], floats: NDArray[Any]
) -> NDArray[Any]:
    """Beside a float, or a negative one, numpy has rounded a large integer."""
    try:
        cast = items.astype(dtype)
    except (OverflowError, ValueError):
        return floats
    return cast if cast.tolist() == items.tolist() else floats
