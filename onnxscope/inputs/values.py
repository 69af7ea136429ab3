"""A value in the form that onnxruntime reads correctly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.errors import InputError
from onnxscope.graph import ValueType, dtype_name

# An array; a list for a sequence; a dict for a map; None for an empty optional.
Value = Any


def own_copy(value: Any, declared: ValueType | None, name: str) -> Value:
    """A read-only copy. A value without a dtype takes the declared one, if that loses nothing."""
    declared = declared or ValueType()
    if declared.kind == "optional":
        return None if value is None else own_copy(value, declared.element, name)
    if declared.kind == "sequence" and isinstance(value, list | tuple):
        return [own_copy(item, declared.element, name) for item in value]
    if isinstance(value, dict) and declared.kind == "map":
        return dict(value)
    if value is None or isinstance(value, dict):
        raise InputError(f"{name!r} needs an array, not {type(value).__name__}.")
    typed = isinstance(value, np.ndarray | np.generic) or hasattr(value, "__array__")
    array = _normalized(np.asarray(value) if typed else _untyped(value, declared.dtype, name), name)
    array.flags.writeable = False
    return array


def type_of(value: Value, known: ValueType | None = None) -> ValueType:
    """A value's type. `known` fills in what it cannot show, such as an empty sequence's dtype."""
    if known and known.kind == "optional":
        element = known.element if value is None else type_of(value, known.element)
        return ValueType(kind="optional", element=element)
    if isinstance(value, np.ndarray):
        return ValueType(dtype_name(value.dtype), value.shape)
    if known and known.kind != "tensor":
        return known
    if isinstance(value, list) and value:
        return ValueType(kind="sequence", element=ValueType(type_of(value[0]).dtype))
    return ValueType(kind="sequence" if isinstance(value, list) else "map")


def _untyped(value: Any, dtype: str | None, name: str) -> NDArray[Any]:
    try:
        array = np.array(value)
    except ValueError:
        raise InputError(f"The rows of {name!r} differ in length.") from None
    if dtype is None or dtype == "string" or array.dtype.kind not in "biuf":
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
        rounds = "float" in dtype and array.dtype.kind == "f"
        same = np.isfinite(cast) == np.isfinite(array) if rounds else cast == array
    return cast if same.all() else array


def _normalized(array: NDArray[Any], name: str) -> NDArray[Any]:
    if dtype_name(array.dtype) != "string":
        # onnxruntime misreads big-endian arrays in silence.
        return np.array(array, dtype=array.dtype.newbyteorder("="), order="C")
    try:
        items = [
            item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()
        ]
    except UnicodeDecodeError:
        raise InputError(f"{name!r} holds bytes that are not UTF-8 text.") from None
    if odd := [item for item in items if not isinstance(item, str)]:
        raise InputError(f"{name!r} holds a {type(odd[0]).__name__}, which is no number or text.")
    return np.array(items, dtype=object).reshape(array.shape)
