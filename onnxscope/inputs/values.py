"""A value in the form that onnxruntime reads correctly."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import join_words
from onnxscope.errors import InputError
from onnxscope.graph import ValueType, dtype_name, element_type, is_float, numpy_dtype
from onnxscope.graph.io import MissingWeightError, is_value_proto, value_of
from onnxscope.inputs.untyped import from_untyped

# An array; a list for a sequence; a dict for a map; None for an empty optional.
Value = Any


def own_copy(value: Any, declared: ValueType | None, name: str) -> Value:
    """A read-only copy. A value without a dtype takes the declared one, if that loses nothing."""
    declared = declared or ValueType()
    try:
        value = value_of(value) if is_value_proto(value) else value
        if declared.kind == "optional":
            return None if value is None else own_copy(value, declared.element, name)
        if declared.kind == "sequence" and isinstance(value, list | tuple):
            return [own_copy(item, declared.element, name) for item in value]
        if isinstance(value, Mapping) and declared.kind == "map":
            return _own_map(value, declared)
        if value is None or isinstance(value, Mapping):
            what = f"a mapping with the keys {list(value)[:5]}" if value else repr(value)
            raise InputError(f"{name!r} needs an array, not {what}.")
        array = _normalized(_as_array(value, declared.dtype, name), name)
    except (ValueError, TypeError, RuntimeError, OverflowError, MissingWeightError) as error:
        raise InputError(f"{name!r} cannot be made an array: {error}") from error
    array.flags.writeable = False
    return array


def is_typed(value: Any) -> bool:
    """Whether it has a dtype of its own: a NumPy array or scalar, a torch tensor, or the like."""
    return hasattr(value, "__array__") or hasattr(value, "numpy") or is_value_proto(value)


def from_torch(tensor: Any) -> NDArray[Any]:
    """A torch tensor as an array, from any device. It may share the tensor's memory."""
    tensor = tensor.detach().cpu()
    tensor = tensor.to_dense() if tensor.is_sparse else tensor.resolve_conj().resolve_neg()
    dtype = numpy_dtype(element_type(str(tensor.dtype).removeprefix("torch.")))
    if dtype is not None and dtype.isbuiltin != 1:  # numpy has no bfloat16 or float8 of its own.
        return tensor.float().numpy().astype(dtype)
    return tensor.numpy()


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


def shapes_of(feeds: Mapping[str, Value]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}


def _as_array(value: Any, dtype: str | None, name: str) -> NDArray[Any]:
    if hasattr(value, "detach"):
        return from_torch(value)
    if is_typed(value):
        return np.asarray(value if hasattr(value, "__array__") else value.numpy())
    if not _holds_arrays(value):
        return from_untyped(value, dtype, name)
    rows = [_as_array(row, dtype, name) for row in value]
    if len({row.shape for row in rows}) > 1:
        raise InputError(f"The rows of {name!r} differ in length.")
    if len(dtypes := sorted({str(dtype_name(row.dtype)) for row in rows})) > 1:
        raise InputError(f"The rows of {name!r} differ in dtype: {join_words(dtypes)}.")
    return np.stack(rows)


def _holds_arrays(value: Any, depth: int = 8) -> bool:
    """Arrays keep their dtype inside a list too."""
    if not isinstance(value, list | tuple):
        return is_typed(value) and not isinstance(value, np.generic)
    if not value or not depth or isinstance(value[0], int | float | str | np.generic):
        return False
    return any(_holds_arrays(row, depth - 1) for row in value)


def _own_map(value: Mapping[Any, Any], declared: ValueType) -> dict[Any, Any]:
    """JSON has only text for keys, and writes 1.0 as 1."""
    has_floats = declared.element is not None and is_float(declared.element.dtype)
    return {
        int(key) if declared.dtype == "int64" and isinstance(key, str) else key: (
            float(item) if has_floats and isinstance(item, int) else item
        )
        for key, item in value.items()
    }


def _normalized(array: NDArray[Any], name: str) -> NDArray[Any]:
    if array.dtype.kind in "MmV" and array.dtype.isbuiltin != 2:
        hint = (
            " np.save drops bfloat16 and float8: use safetensors."
            if array.dtype.kind == "V"
            else ""
        )
        raise InputError(f"{name!r} has the dtype {array.dtype}, which ONNX lacks.{hint}")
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
