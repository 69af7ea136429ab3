"""Reads a serialized model without its weights.

`onnx.load` peaks at twice a file's size. This walks protobuf's wire format instead, and replaces
each large payload with an external-data reference to where it lies in the same file.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import onnx

OWN_FILE = "<the model's own file>"
LAZY_BYTES = 4096
MOST_NESTING = 100  # protobuf's own limit

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
# For each message, the fields that can hold weights, by number in onnx.proto.
_HOLDERS = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
# An attribute or a tensor with more fields is a list, with a field for each item. It has nothing
# to leave in the file, and walking it here would take a hundred times as long as parsing it.
_MOST_FIELDS = 64
_GRAPH = 7
_DATA_TYPE, _FLOAT_DATA, _RAW_DATA, _DOUBLE_DATA, _DATA_LOCATION = 2, 4, 9, 10, 14
# Packed floats and doubles are laid out exactly as raw_data is.
_PACKED_AS_RAW = {_FLOAT_DATA: onnx.TensorProto.FLOAT, _DOUBLE_DATA: onnx.TensorProto.DOUBLE}


class MalformedError(ValueError):
    """The bytes are not a protobuf message."""


class TruncatedError(MalformedError):
    """A field of the outermost message runs past the end of the file."""

    def __init__(self, needed: int) -> None:
        super().__init__(f"a field ends at byte {needed:,}")
        self.needed = needed


class Field(NamedTuple):
    number: int
    wire_type: int
    start: int
    payload: int
    end: int
    value: int  # of a varint


def without_weights(file: BinaryIO, size: int) -> bytes:
    """The model in `file`, with large tensors pointing at `OWN_FILE`."""
    return _message(file, "model", 0, size, 0)


def is_model(file: BinaryIO, size: int) -> bool:
    """Whether a message is a model, and not a tensor or a sequence: `.pb` is used for them all."""
    has_graph = False
    with suppress(MalformedError):
        for field in fields(file, 0, size):
            if (field.number, field.wire_type) == (_DATA_TYPE, _VARINT):
                return False
            has_graph |= (field.number, field.wire_type) == (_GRAPH, _DELIMITED)
    return has_graph


def raw_data_header(length: int) -> bytes:
    """What goes between a serialized tensor without data and `length` bytes of its `raw_data`."""
    return _encoded(_RAW_DATA << 3 | _DELIMITED) + _encoded(length)


def fields(file: BinaryIO, start: int, end: int) -> Iterator[Field]:
    while start < end:
        head = _read(file, start, min(start + 20, end))
        tag, used = _varint(head, 0, start)
        number, wire_type, value = tag >> 3, tag & 7, 0
        if number == 0 or wire_type not in (_VARINT, _FIXED64, _DELIMITED, _FIXED32):
            raise MalformedError(f"no protobuf field at byte {start:,}")
        if wire_type in (_VARINT, _DELIMITED):
            value, used = _varint(head, used, start)
        length = {_VARINT: 0, _FIXED64: 8, _DELIMITED: value, _FIXED32: 4}[wire_type]
        stop = start + used + length
        if stop > end:
            raise TruncatedError(stop)
        yield Field(number, wire_type, start, start + used, stop, value)
        start = stop


def _message(file: BinaryIO, kind: str, start: int, end: int, depth: int) -> bytes:
    if depth > MOST_NESTING:
        raise MalformedError(f"messages are nested more than {MOST_NESTING} deep")
    if kind == "tensor":
        return _tensor(file, start, end)
    parts, copied = [], start
    for position, field in enumerate(fields(file, start, end)):
        if kind == "attribute" and position > _MOST_FIELDS:
            break
        inner = _HOLDERS[kind].get(field.number)
        if inner and field.wire_type == _DELIMITED and field.value >= LAZY_BYTES:
            try:
                body = _message(file, inner, field.payload, field.end, depth + 1)
            except TruncatedError as error:
                raise MalformedError(f"a {inner} at byte {field.start:,} is damaged") from error
            header = _encoded(field.number << 3 | _DELIMITED) + _encoded(len(body))
            parts += [_read(file, copied, field.start), header, body]
            copied = field.end
    return b"".join([*parts, _read(file, copied, end)])


def _tensor(file: BinaryIO, start: int, end: int) -> bytes:
    payloads, data_type, external = [], 0, False
    for position, field in enumerate(fields(file, start, end)):
        if position > _MOST_FIELDS:
            return _read(file, start, end)
        if field.number == _RAW_DATA or field.number in _PACKED_AS_RAW:
            payloads.append(field)
            if len(payloads) > 1:
                return _read(file, start, end)
        elif field.number == _DATA_TYPE:
            data_type = field.value
        elif field.number == _DATA_LOCATION:
            external = bool(field.value)
    if external or not payloads or payloads[0].wire_type != _DELIMITED:
        return _read(file, start, end)
    (data,) = payloads
    if _PACKED_AS_RAW.get(data.number, data_type) != data_type:
        return _read(file, start, end)
    # Concatenated messages merge, so the reference can simply follow the other fields.
    reference = onnx.TensorProto(data_location=onnx.TensorProto.EXTERNAL)
    for key, value in (("location", OWN_FILE), ("offset", data.payload), ("length", data.value)):
        reference.external_data.add(key=key, value=str(value))
    others = _read(file, start, data.start) + _read(file, data.end, end)
    return others + reference.SerializeToString()


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _varint(data: bytes, position: int, offset: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            raise TruncatedError(offset + position + 1)
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
    raise MalformedError(f"a number at byte {offset:,} never ends")


def _encoded(value: int) -> bytes:
    data = bytearray()
    while value >= 0x80:
        data.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*data, value])
