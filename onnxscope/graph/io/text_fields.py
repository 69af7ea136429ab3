"""Checks that a model's names are text.

onnx.proto is proto2, whose parser hands back `bytes` for a damaged name. proto3's refuses it.
"""

from functools import cache
from typing import Any

import onnx
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

# Free text, which real exporters have written in other encodings, and which we can do without.
_FREE_TEXT = {"doc_string", "value"}


def names_are_text(serialized_model: bytes) -> bool:
    try:
        _strict_model_class().FromString(serialized_model)
    except (DecodeError, UnicodeDecodeError):
        return False
    return True


@cache
def _strict_model_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto.FromString(
        onnx.ModelProto.DESCRIPTOR.file.serialized_pb
    )
    file.syntax = "proto3"
    for message in file.message_type:
        for field in message.field:
            if field.type == field.TYPE_STRING and field.name in _FREE_TEXT:
                field.type = field.TYPE_BYTES
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(
        pool.FindMessageTypeByName(onnx.ModelProto.DESCRIPTOR.full_name)
    )
