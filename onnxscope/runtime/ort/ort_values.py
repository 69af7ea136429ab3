"""Moves values in and out of onnxruntime, where its own conversions fail or are silently wrong."""

import ctypes
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from onnxscope.graph import ValueType, dtype_name, element_type, numpy_dtype
from onnxscope.inputs import Value

_NESTED = re.compile(r"(\w+)\((?:(\w+),)?(.*)\)")
_KINDS = {"seq": "sequence", "optional": "optional", "map": "map"}


@cache
def parse_type(text: str) -> ValueType:
    """From onnxruntime's notation, such as `seq(map(string,tensor(float)))`."""
    match = _NESTED.fullmatch(text)
    if not match:
        known = dict(onnx.TensorProto.DataType.items())
        return ValueType(dtype_name(numpy_dtype(known.get(text.upper(), 0))))
    outer, keys, inner = match.groups()
    if outer not in _KINDS:
        return parse_type(inner)
    kind: Any = _KINDS[outer]
    return ValueType(keys and parse_type(keys).dtype, kind=kind, element=parse_type(inner))


@cache
def is_exotic(type: ValueType) -> bool:
    """Whether it is, or holds, a dtype that only ml_dtypes has."""
    if type.kind != "tensor":
        return type.element is not None and is_exotic(type.element)
    dtype = numpy_dtype(element_type(type.dtype))
    return dtype is not None and dtype.isbuiltin != 1


def to_feed(value: Value) -> Any:
    """The value in a form that `InferenceSession.run` takes."""
    if isinstance(value, np.ndarray):
        return to_ort_value(value) if value.dtype.isbuiltin == 2 else value
    return list(value) if isinstance(value, list) else value


def to_ort_value(value: Value, type: ValueType | None = None) -> Any:
    """An OrtValue of an array, or of a sequence of arrays whose `type` is needed if it is empty."""
    if isinstance(value, list):
        return _sequence_in(value, type)
    if value.dtype.hasobject:  # No OrtValue can be made from strings, but a model can make one.
        node = helper.make_node("Constant", [], ["out"], value=numpy_helper.from_array(value))
        return _helper_session([node], {}).run_with_ort_values(["out"], {})[0]
    if value.dtype.isbuiltin != 2:
        return ort.OrtValue.ortvalue_from_numpy(value)
    # onnxruntime shares only a buffer that we own. It takes the shape from the array and does not
    # pack 4-bit types, so the packed bytes go at the start of an array of the full shape.
    proto = numpy_helper.from_array(value)
    packed = np.frombuffer(proto.raw_data, np.uint8)
    buffer = np.zeros(value.shape, f"u{value.itemsize}")
    buffer.reshape(-1).view(np.uint8)[: packed.size] = packed
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(buffer, proto.data_type)


def from_ort_value(value: Any, type: ValueType) -> Value:
    if not value.has_value():
        return None
    if type.kind == "optional" and type.element:
        return from_ort_value(value, type.element)
    if type.kind == "sequence" and type.element:
        return _sequence_out(value, type.element)
    if not is_exotic(type):
        return value.numpy()
    size = value.tensor_size_in_bytes()
    data = bytes((ctypes.c_char * size).from_address(value.data_ptr())) if size else b""
    proto = onnx.TensorProto(data_type=element_type(type.dtype), dims=value.shape(), raw_data=data)
    return numpy_helper.to_array(proto)


def _sequence_in(items: Sequence[NDArray[Any]], type: ValueType | None) -> Any:
    names = [f"item{position}" for position in range(len(items))]
    if items:
        node = helper.make_node("SequenceConstruct", names, ["out"])
    else:
        dtype = type.element.dtype if type and type.element else "float32"
        node = helper.make_node("SequenceEmpty", [], ["out"], dtype=element_type(dtype))
    types = {name: ValueType(dtype_name(items[0].dtype)) for name in names}
    feeds = {name: to_ort_value(item) for name, item in zip(names, items, strict=True)}
    return _helper_session([node], types).run_with_ort_values(["out"], feeds)[0]


def _sequence_out(sequence: Any, element: ValueType) -> list[Value]:
    types = {"all": ValueType(kind="sequence", element=element)}
    counter = _helper_session([helper.make_node("SequenceLength", ["all"], ["out"])], types)
    length = counter.run_with_ort_values(["out"], {"all": sequence})[0].numpy()
    pick = helper.make_node("SequenceAt", ["all", "at"], ["out"])
    picker = _helper_session([pick], {**types, "at": ValueType("int64")})
    feeds = ({"all": sequence, "at": to_ort_value(np.array(at, np.int64))} for at in range(length))
    return [from_ort_value(picker.run_with_ort_values(["out"], f)[0], element) for f in feeds]


def _helper_session(nodes: list[onnx.NodeProto], inputs: dict[str, ValueType]) -> Any:
    infos = [helper.make_value_info(name, type.to_proto()) for name, type in inputs.items()]
    graph = helper.make_graph(nodes, "conversion", infos, [onnx.ValueInfoProto(name="out")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    settings = ort.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    settings.enable_cpu_mem_arena = False
    return ort.InferenceSession(model.SerializeToString(), settings, ["CPUExecutionProvider"])
