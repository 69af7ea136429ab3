"""Fast reads of a node's attributes and small constants, and onnx's own inference for one node."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from onnxscope.graph.elements import Node, Tensor
from onnxscope.graph.value_types import ValueType, dtype_name, numpy_dtype

_Attribute = onnx.AttributeProto
_MOST_RAW_BYTES = 512
StoredSummary = tuple[str | None, tuple[int, ...], tuple[Any, ...] | None]


def plain_attributes(node: Node) -> dict[str, Any]:
    """Those that are numbers, text, or lists of either."""
    found: dict[str, Any] = {}
    for attribute in node.proto.attribute:
        match attribute.type:
            case _Attribute.INT:
                found[attribute.name] = attribute.i
            case _Attribute.INTS:
                found[attribute.name] = attribute.ints[:]
            case _Attribute.FLOAT:
                found[attribute.name] = attribute.f
            case _Attribute.FLOATS:
                found[attribute.name] = attribute.floats[:]
            case _Attribute.STRING:
                found[attribute.name] = attribute.s.decode(errors="replace")
            case _Attribute.STRINGS:
                found[attribute.name] = attribute.strings[:]
    return found


def summarize_stored(tensor: Tensor, most: int) -> StoredSummary:
    """A stored tensor's dtype and shape; and its elements, if they are at most `most` numbers."""
    stored = tensor.stored
    if not isinstance(stored, onnx.TensorProto):
        declared = tensor.declared or ValueType()
        return declared.dtype, tuple(stored.dims) if stored else (), None
    element, shape = stored.data_type, tuple(stored.dims[:])
    dtype, size = numpy_dtype(element), 1
    for dim in shape:
        size *= dim
    if dtype is None or size > most or dtype.kind not in "fiub" or dtype.isbuiltin != 1:
        return dtype_name(dtype), shape, None
    raw = stored.raw_data
    if 0 < len(raw) == size * dtype.itemsize <= _MOST_RAW_BYTES:
        return dtype_name(dtype), shape, _unpack(element, raw)
    return dtype_name(dtype), shape, _numbers(tensor.value())


def infer_with_onnx(
    node: Node, types: Sequence[ValueType], data: Mapping[int, NDArray[Any]]
) -> list[ValueType | None]:
    """The types of a node's outputs, from those of its inputs and some of their values.

    Raises whatever onnx raises; LookupError if it does not know the op.
    """
    if node.schema is None:
        raise LookupError(node.op_type)
    proto = node.proto
    if proto.domain != node.domain:
        proto = onnx.NodeProto()
        proto.CopyFrom(node.proto)
        proto.domain = node.domain
    names = proto.input[:]
    found = onnx.shape_inference.infer_node_outputs(
        node.schema,
        proto,
        {name: given.to_proto() for name, given in zip(names, types, strict=True) if name},
        {names[at]: numpy_helper.from_array(array, names[at]) for at, array in data.items()},
        opset_imports=[helper.make_opsetid(*pair) for pair in node.graph.opsets.items()],
    )
    return [ValueType.from_proto(found[name]) if name in found else None for name in proto.output]


def fixed_output_dtypes(node: Node) -> list[str | None]:
    """For each output, the only dtype that the op's definition allows, if there is just one."""
    formal = node.schema.outputs if node.schema else []
    allowed = [next(iter(f.types)) if len(f.types) == 1 else "" for f in formal]
    names = [text[7:-1].upper() if text.startswith("tensor(") else "" for text in allowed]
    known = dict(onnx.TensorProto.DataType.items())
    found = [dtype_name(numpy_dtype(known[name])) if name in known else None for name in names]
    return [*found, *[None] * len(node.outputs)][: len(node.outputs)]


@lru_cache(4096)
def _unpack(element: int, raw: bytes) -> tuple[Any, ...]:
    dtype = np.dtype(numpy_dtype(element))
    return _numbers(np.frombuffer(raw, dtype.newbyteorder("<")))


def _numbers(array: NDArray[Any]) -> tuple[Any, ...]:
    return tuple((array.astype(np.int8) if array.dtype == bool else array).ravel().tolist())
