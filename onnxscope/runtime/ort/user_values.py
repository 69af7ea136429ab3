"""Copies of what a program feeds to onnxruntime and gets back: arrays, OrtValues and bindings."""

import ctypes
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime as ort

from onnxscope.graph import numpy_dtype
from onnxscope.inputs import Value, from_torch
from onnxscope.runtime.ort.ort_values import from_ort_value, parse_type

_RawOrtValue = ort.capi._pybind_state.OrtValue


class UnreadableError(Exception):
    """A value lies where Python cannot read it."""


@dataclass(frozen=True, slots=True)
class Buffer:
    """An input that was bound by address."""

    device: str
    dtype: Any
    shape: tuple[int, ...]
    address: int

    def copy(self) -> Value:
        dtype = numpy_dtype(self.dtype) if isinstance(self.dtype, int) else np.dtype(self.dtype)
        if self.device != "cpu" or dtype is None or "4" in dtype.name.replace("64", ""):
            raise UnreadableError  # It is on a device, or is packed two to a byte.
        if not (size := math.prod(self.shape) * dtype.itemsize):
            return np.empty(self.shape, dtype)
        if not self.address:
            raise UnreadableError
        return np.frombuffer(ctypes.string_at(self.address, size), dtype).reshape(self.shape)


@dataclass(slots=True)
class Bound:
    """What an IOBinding holds. Its outputs come back in the order in which they were first bound."""

    inputs: dict[str, Any] = field(default_factory=dict)
    outputs: dict[str, None] = field(default_factory=dict)


_bindings: "WeakKeyDictionary[Any, Bound]" = WeakKeyDictionary()


def bound_to(binding: Any, *, remember: bool = True) -> Bound:
    """For one that was filled before a recording, this starts from what the binding remembers."""
    if binding in _bindings:
        return _bindings[binding]
    arrays = getattr(binding, "_numpy_obj_references", {})
    values = getattr(binding, "_bound_inputs", arrays)
    unknown = Buffer("unknown", np.uint8, (), 0)
    bound = Bound(
        {name: arrays.get(name, unknown) if v is None else v for name, v in values.items()},
        dict.fromkeys(getattr(binding, "_bound_outputs", ())),
    )
    return _bindings.setdefault(binding, bound) if remember else bound


def forget_bindings() -> None:
    """Call it when nothing watches them any more: an address may then be rebound, and freed."""
    _bindings.clear()


def copies(named: Iterable[tuple[str, Any]]) -> tuple[dict[str, Value], list[str]]:
    """Read-only copies by name, and the names of the values that could not be read."""
    values, unread = {}, []
    for name, value in named:
        try:
            values[name] = _copy(value)
        except (UnreadableError, RuntimeError):  # onnxruntime raises that for a device's memory.
            unread.append(name)
    return values, unread


def _copy(value: Any) -> Value:
    if isinstance(value, np.ndarray | np.generic):
        array = np.array(value, order="C")
        array.flags.writeable = False
        return array
    if isinstance(value, _RawOrtValue):
        value = ort.OrtValue(value)
    if isinstance(value, ort.OrtValue):
        if value.has_value() and value.is_sparse_tensor():
            raise UnreadableError
        return _copy(from_ort_value(value, parse_type(value.data_type())))
    if isinstance(value, Buffer):
        return value.copy()
    if isinstance(value, list | tuple):
        return [_copy(item) for item in value]
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    if hasattr(value, "detach"):
        return _copy(from_torch(value))
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if hasattr(value, "__array__"):
        return _copy(np.asarray(value))
    raise UnreadableError
