"""Reads and writes the values in ONNX's `test_data_set_0` folders."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from onnxscope.graph.io.weights import EXTERNAL, Weights
from onnxscope.graph.io.wire import raw_data_header
from onnxscope.graph.value_types import ValueType

_EXTENSION = 2  # What `dtype.isbuiltin` says of ml_dtypes, whose 4-bit values ONNX packs.
_CONTAINERS: dict[str, Any] = {
    "sequence": onnx.SequenceProto,
    "map": onnx.MapProto,
    "optional": onnx.OptionalProto,
}


def parse_value(data: bytes, declared: ValueType | None) -> tuple[str, Any]:
    """A value's own name, and the value. The bytes do not say what kind it is: `declared` does."""
    kind = declared.kind if declared else "tensor"
    proto = _CONTAINERS.get(kind, onnx.TensorProto).FromString(data)
    return proto.name if isinstance(proto.name, str) else "", value_of(proto)


def is_value_proto(value: object) -> bool:
    return isinstance(value, (onnx.TensorProto, *_CONTAINERS.values()))


def value_of(proto: Any) -> Any:
    """Raises ValueError or MissingWeightError if the proto is not consistent."""
    if isinstance(proto, onnx.TensorProto):
        if proto.data_location == EXTERNAL:
            raise ValueError("its data is in another file")
        if min(proto.dims, default=0) < 0:
            raise ValueError("it has a negative size")
        return Weights(None, None).read(proto)
    if isinstance(proto, onnx.MapProto):
        keys = [*(key.decode() for key in proto.string_keys), *proto.keys]
        return dict(zip(keys, (item.item() for item in value_of(proto.values)), strict=True))
    held = [value for field, value in proto.ListFields() if field.message_type]
    if isinstance(proto, onnx.OptionalProto):
        return value_of(held[0]) if held else None
    return [value_of(item) for items in held for item in items]


def write_value(path: Path, name: str, value: Any, type: ValueType) -> None:
    """Write a TensorProto, SequenceProto, MapProto or OptionalProto, as `type.kind` says."""
    is_array = type.kind == "tensor" and isinstance(value, np.ndarray)
    is_plain = is_array and value.dtype.kind in "fiub" and value.dtype.isbuiltin != _EXTENSION
    with path.open("wb") as file:
        if not is_plain:
            file.write(_serialized(name, value, type))
            return
        # Going through a protobuf would copy the array three times.
        dtype = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        file.write(
            onnx.TensorProto(name=name, dims=value.shape, data_type=dtype).SerializeToString()
        )
        file.write(raw_data_header(value.nbytes))
        file.write(np.ascontiguousarray(value, value.dtype.newbyteorder("<")).reshape(-1).data)


def _serialized(name: str, value: Any, type: ValueType) -> bytes:
    proto = _optional(value, type) if type.kind == "optional" else _proto(value, type)
    proto.name = name
    return proto.SerializeToString()


def _proto(value: Any, type: ValueType | None) -> Any:
    element = type and type.element
    if isinstance(value, list):
        items = [_proto(item, element) for item in value]
        if items and isinstance(items[0], onnx.MapProto):
            return onnx.SequenceProto(elem_type=onnx.SequenceProto.MAP, map_values=items)
        return onnx.SequenceProto(elem_type=onnx.SequenceProto.TENSOR, tensor_values=items)
    if isinstance(value, Mapping):
        values = _proto(list(value.values()), type)
        if any(isinstance(key, str) for key in value):
            keys = [key.encode() for key in value]
            return onnx.MapProto(key_type=onnx.TensorProto.STRING, string_keys=keys, values=values)
        return onnx.MapProto(key_type=onnx.TensorProto.INT64, keys=list(value), values=values)
    if not isinstance(value, np.ndarray):  # An item of a map.
        dtype = type.dtype if type else None
        value = np.array(value, object if isinstance(value, str) else dtype)
    return numpy_helper.from_array(value)


def _optional(value: Any, type: ValueType) -> onnx.OptionalProto:
    if value is None:
        return onnx.OptionalProto()
    inner = _proto(value, type.element)
    if isinstance(inner, onnx.SequenceProto):
        return onnx.OptionalProto(elem_type=onnx.OptionalProto.SEQUENCE, sequence_value=inner)
    return onnx.OptionalProto(elem_type=onnx.OptionalProto.TENSOR, tensor_value=inner)
