"""Values as entries: a tensor of numbers is an .npy file, and any other value is JSON."""

import hashlib
import io
import itertools
import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import ValueType, dtype_name, element_type, numpy_dtype
from onnxscope.inputs import Value
from onnxscope.runtime import Slot
from onnxscope.snapshots.archive import Archive, ArchiveWriter

Array = NDArray[Any]
_ALWAYS_SHARED_BYTES = 65_536
_MOST_HEADER_BYTES = 4096
_MOST_AXES = 64
# Not ONNX's, but a user may have fed one.
_OTHER_DTYPES = re.compile(r"(float|complex)\d+|(datetime|timedelta)64(\[\w+\])?")


class ValueWriter:
    """Equal arrays share one entry. Large ones are hashed only if `expect_repeats`."""

    def __init__(self, archive: ArchiveWriter, *, expect_repeats: bool) -> None:
        self._archive, self._expect_repeats = archive, expect_repeats
        self._numbers = itertools.count()
        self._written: dict[tuple[object, ...], str] = {}

    def add(self, value: Value, type: ValueType) -> str:
        """Write a value, and return its entry's name."""
        if _is_numbers(value) and type == ValueType(dtype_name(value.dtype), value.shape):
            return self._add_array(value)
        name = f"values/{next(self._numbers)}.json"
        self._archive.add_json(name, self._document(value))
        return name

    def _add_array(self, array: Array) -> str:
        _dtype_named(array.dtype.name)
        little = array if array.dtype.isbuiltin == 2 else _little_endian(array)
        data = np.ascontiguousarray(little).reshape(-1).view(np.uint8).data
        key = None
        if self._expect_repeats or len(data) <= _ALWAYS_SHARED_BYTES:
            key = (array.dtype, array.shape, hashlib.sha256(data).digest())
            if key in self._written:
                return self._written[key]
        name = f"values/{next(self._numbers)}.npy"
        self._archive.add(name, data, head=_npy_header(little.dtype, array.shape))
        if key:
            self._written[key] = name
        return name

    def _document(self, value: Value) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"kind": "float", "text": str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if _is_numbers(value):
            type = ValueType(dtype_name(value.dtype), value.shape).to_dict()
            return {"kind": "tensor", **type, "entry": self._add_array(value)}
        if isinstance(value, np.ndarray):
            items = [str(item) for item in value.ravel().tolist()]
            return {"kind": "strings", "shape": list(value.shape), "items": items}
        if isinstance(value, Mapping):
            keys, values = (list(map(self._document, part)) for part in (value, value.values()))
            return {"kind": "map", "keys": keys, "values": values}
        if isinstance(value, list | tuple):
            return {"kind": "sequence", "items": [self._document(item) for item in value]}
        raise OnnxscopeError(f"A snapshot cannot hold a {value.__class__.__name__}.")


class ValueReader:
    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        # Many values may name one entry, and must not multiply its size.
        self._in_use: WeakValueDictionary[tuple[object, ...], Array] = WeakValueDictionary()

    def slot(self, name: str, type: ValueType) -> Slot:
        """Raises ValueError if the entry cannot be what the type says."""
        self._archive.entry(name)
        if name.endswith(".npy"):
            self._header_bytes(name, type)
        return _ArchivedSlot(self, name, type)

    def read(self, name: str, type: ValueType) -> Value:
        try:
            if name.endswith(".npy"):
                return self._array(name, type)
            return self._value(self._archive.read_json(name))
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise self._archive.damaged(f"its entry {name!r} holds no value ({error})") from None

    def _header_bytes(self, name: str, type: ValueType) -> int:
        size = _element_count(type.shape) * _dtype_named(type.dtype).itemsize
        rest = self._archive.entry(name).size - size
        if not 10 <= rest <= _MOST_HEADER_BYTES:
            raise ValueError(f"{name!r} has not the size of {type}")
        return rest

    def _array(self, name: str, type: ValueType) -> Array:
        if (array := self._in_use.get((name, type))) is None:
            start, data = self._header_bytes(name, type), self._archive.entry(name).read()
            if data[:10].tobytes() != b"\x93NUMPY\x01\x00" + (start - 10).to_bytes(2, "little"):
                raise ValueError(f"it is no .npy file of {type}")
            dtype = _dtype_named(type.dtype)
            stored = dtype if dtype.isbuiltin == 2 else dtype.newbyteorder("<")
            array = data[start:].view(stored).astype(dtype, copy=False).reshape(type.shape)  # type: ignore[arg-type]
            array = array if array.flags.aligned else array.copy()
            array.setflags(write=False)
            self._in_use[name, type] = array
        return array

    def _value(self, document: Any) -> Value:
        if document is None or isinstance(document, str | int | float):
            return document
        match document["kind"]:
            case "float":
                return float(document["text"])
            case "tensor":
                type = ValueType(document["dtype"], tuple(document["shape"]))
                return self._array(document["entry"], type)
            case "strings":
                items = document["items"]
                if not all(isinstance(item, str) for item in items):
                    raise ValueError("an item is not text")
                array = np.array(items, dtype=object).reshape(document["shape"])
                array.setflags(write=False)
                return array
            case "map":
                values = map(self._value, document["values"])
                return dict(zip(document["keys"], values, strict=True))
            case "sequence":
                return [self._value(item) for item in document["items"]]
        raise ValueError(f"the kind {document['kind']!r} is unknown")


class _ArchivedSlot(Slot):
    __slots__ = ("_name", "_reader", "_type")

    def __init__(self, reader: ValueReader, name: str, type: ValueType) -> None:
        self._reader, self._name, self._type = reader, name, type

    @property
    def type(self) -> ValueType:
        return self._type

    def read(self) -> Value:
        return self._reader.read(self._name, self._type)


def known_bytes(type: ValueType) -> int | None:
    """The size of a tensor of numbers; None for any other value."""
    if type.kind != "tensor" or type.dtype in (None, "string") or type.shape is None:
        return None
    return _element_count(type.shape) * _dtype_named(type.dtype).itemsize


def _is_numbers(value: Value) -> bool:
    return isinstance(value, np.ndarray) and dtype_name(value.dtype) != "string"


def _little_endian(array: Array) -> Array:
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def _element_count(shape: Sequence[Any] | None) -> int:
    if shape is None or len(shape) > _MOST_AXES:
        raise ValueError(f"a tensor must have a shape, of at most {_MOST_AXES} axes")
    if not all(isinstance(size, int) and 0 <= size < 2**63 for size in shape):
        raise ValueError(f"{list(shape)} is no shape")
    return math.prod(shape)


@lru_cache(maxsize=256)
def _dtype_named(name: str | None) -> np.dtype[Any]:
    dtype = numpy_dtype(element_type(name))
    if dtype is None and name and _OTHER_DTYPES.fullmatch(name):
        dtype = np.dtype(name)
    if dtype is None or dtype.hasobject:
        raise OnnxscopeError(f"{name!r} is no dtype of numbers that this onnx knows")
    return dtype


@lru_cache(maxsize=1024)
def _npy_header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """NumPy has no spelling for bfloat16 and its like, so they pass for unsigned integers."""
    spelling = f"<u{dtype.itemsize}" if dtype.isbuiltin == 2 else dtype.str
    header = io.BytesIO()
    fields = {"descr": spelling, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()
