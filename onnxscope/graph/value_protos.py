"""The serialised values of ONNX's test data: tensors, sequences, maps and optionals."""

from typing import Any

import onnx

from onnxscope.graph.value_types import ValueType
from onnxscope.graph.weights import EXTERNAL, Weights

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
