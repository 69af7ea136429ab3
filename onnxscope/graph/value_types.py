"""The type of a value, as a file declares it or a run shows it."""

from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
import onnx
from onnx import helper

from onnxscope.display import shape_text

Dim = int | str | None
ValueKind = Literal["tensor", "sequence", "map", "optional"]


@cache
def numpy_dtype(element: int) -> np.dtype[Any] | None:
    """The dtype for a TensorProto.DataType; None for one that this onnx does not know."""
    try:
        return helper.tensor_dtype_to_np_dtype(element)
    except KeyError:
        return None


@cache
def dtype_name(dtype: np.dtype[Any] | None) -> str | None:
    """numpy's name for a dtype, and `string` for text."""
    if dtype is None:
        return None
    return "string" if dtype.kind in "OUST" else dtype.name


def is_float(dtype: np.dtype[Any] | str | None) -> bool:
    """Whether a dtype, or its name, is a real floating-point type.

    The name decides, because numpy's `kind` does not count bfloat16 and most 8-bit floats.
    """
    return "float" in ((dtype if isinstance(dtype, str) else dtype_name(dtype)) or "")


def has_non_finite(value: object) -> bool:
    """Whether a number, tensor, sequence or map holds a NaN or an Inf."""
    if isinstance(value, list | dict):
        return any(map(has_non_finite, value.values() if isinstance(value, dict) else value))
    array = np.asarray(value)
    return is_float(array.dtype) and not np.isfinite(array).all()


@cache
def element_type(name: str | None) -> int:
    """The TensorProto.DataType for a name that `dtype_name` gave; UNDEFINED if there is none."""
    known = onnx.TensorProto.DataType.values()
    return next((element for element in known if dtype_name(numpy_dtype(element)) == name), 0)


@dataclass(frozen=True, slots=True)
class ValueType:
    """A tensor's `dtype` and `shape`, or a container's `element`. A map's `dtype` is its keys'.

    None stands for unknown, in a dim too. A named dim is a string.
    """

    dtype: str | None = None
    shape: tuple[Dim, ...] | None = None
    kind: ValueKind = "tensor"
    element: "ValueType | None" = None

    def __str__(self) -> str:
        if self.kind == "tensor":
            dtype = self.dtype or "?"
            return dtype if self.shape is None else f"{dtype} {shape_text(self.shape)}"
        keys = f" {self.dtype} to" if self.kind == "map" else ""
        return f"{self.kind}{'' if self.kind == 'optional' else ' of'}{keys} {self.element or '?'}"

    @classmethod
    def from_proto(cls, proto: onnx.TypeProto) -> "ValueType | None":
        """Internal: the type that a TypeProto declares, or None if it declares none."""
        match proto.WhichOneof("value"):
            case "tensor_type" | "sparse_tensor_type" as field:
                tensor = getattr(proto, field)
                shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
                return cls(dtype_name(numpy_dtype(tensor.elem_type)), shape)
            case "sequence_type":
                return cls(kind="sequence", element=cls.from_proto(proto.sequence_type.elem_type))
            case "optional_type":
                return cls(kind="optional", element=cls.from_proto(proto.optional_type.elem_type))
            case "map_type":
                keys = dtype_name(numpy_dtype(proto.map_type.key_type))
                return cls(keys, kind="map", element=cls.from_proto(proto.map_type.value_type))
        return None

    def to_proto(self) -> onnx.TypeProto:
        """Internal: the same type as a TypeProto."""
        if self.kind == "tensor":
            return helper.make_tensor_type_proto(element_type(self.dtype), self.shape)
        element = self.element.to_proto() if self.element else onnx.TypeProto()
        if self.kind == "map":
            return helper.make_map_type_proto(element_type(self.dtype), element)
        if self.kind == "sequence":
            return helper.make_sequence_type_proto(element)
        return helper.make_optional_type_proto(element)

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        data = {"dtype": self.dtype, "shape": None if self.shape is None else list(self.shape)}
        if self.kind == "tensor":
            return data
        return {**data, "kind": self.kind, "element": self.element and self.element.to_dict()}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "ValueType":
        """Internal: the inverse of `to_dict`."""
        shape, element = data.get("shape"), data.get("element")
        return cls(
            data.get("dtype"),
            None if shape is None else tuple(shape),
            data.get("kind", "tensor"),
            cls.from_dict(element) if element else None,
        )


def _dim(dim: onnx.TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None  # Some exporters write -1.
    return dim.dim_param or None
