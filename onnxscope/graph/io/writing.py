"""Turns a Graph back into a protobuf or a file."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import onnx

from onnxscope.errors import OnnxscopeError
from onnxscope.graph.graph import Graph
from onnxscope.graph.io.leftovers import removed_afterward
from onnxscope.graph.io.weights import EXTERNAL, stored_bytes
from onnxscope.graph.protos import tensors_of_model

# protobuf cannot serialize 2 GiB; the rest is room for the graph.
MOST_INLINE_BYTES = 1_900_000_000
_SMALLEST_EXTERNAL_BYTES = 1024


def copy_proto(graph: Graph) -> onnx.ModelProto:
    """A copy of the model's protobuf, in which large tensors are only references."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.index.proto)
    return model


def to_proto(graph: Graph) -> onnx.ModelProto:
    """A copy of the whole model, with every weight inside it."""
    model = copy_proto(graph)
    for proto in tensors_of_model(model):
        graph.weights.inline(proto)
    return model


def file_size(graph: Graph) -> int:
    """The bytes that the model takes when saved, to within a few for each weight."""
    size = graph.index.proto.ByteSize()
    for proto in tensors_of_model(graph.index.proto):
        if proto.data_location == EXTERNAL:
            size += stored_bytes(proto) - sum(e.ByteSize() for e in proto.external_data)
    return size


def write_model(graph: Graph, path: Path) -> None:
    """Save the model, never over a file read for it. Over 2 GB, its weights go beside it."""
    refuse_to_overwrite([path], graph.weights.files_read)
    if sum(map(stored_bytes, tensors_of_model(graph.index.proto))) <= MOST_INLINE_BYTES:
        with replacing(path) as file:
            file.write(to_proto(graph).SerializeToString())
        return
    data_path = path.with_name(f"{path.name}.data")
    refuse_to_overwrite([data_path], graph.weights.files_read)
    with replacing(path) as file, replacing(data_path) as data:
        file.write(with_external_data(graph, data, data_path.name).SerializeToString())


def with_external_data(graph: Graph, data: BinaryIO, location: str) -> onnx.ModelProto:
    """Stream the weights into `data` one at a time, and return the model that refers to them."""
    model = copy_proto(graph)
    offset = 0
    for proto in tensors_of_model(model):
        if stored_bytes(proto) < _SMALLEST_EXTERNAL_BYTES:
            graph.weights.inline(proto)
            continue
        if proto.data_location == EXTERNAL:
            length = data.write(graph.weights.read_bytes(proto).data)
        elif proto.HasField("raw_data"):
            length = data.write(proto.raw_data)
        else:
            continue
        proto.ClearField("raw_data")
        proto.ClearField("external_data")
        proto.data_location = EXTERNAL
        for key, value in (("location", location), ("offset", offset), ("length", length)):
            proto.external_data.add(key=key, value=str(value))
        offset += length
    return model


def refuse_to_overwrite(targets: Iterable[Path], files_read: Collection[Path]) -> None:
    """Raise if a file to be written is one that the job reads, by any name or link."""
    for target in filter(os.path.isfile, targets):
        if any(map(target.samefile, filter(os.path.isfile, files_read))):
            raise OnnxscopeError(
                f"{str(target)!r} is one of the files that were read, and is never overwritten. "
                "Choose another name."
            )


def require_writable(target: Path) -> None:
    """Raise now, before a long job, if `target` is a folder or lies in none."""
    if target.is_dir():
        raise OnnxscopeError(f"{str(target)!r} is a folder: name a file to write.")
    if not target.parent.is_dir():
        raise OnnxscopeError(f"Cannot write {str(target)!r}: its folder does not exist.")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a file whole or not at all: an earlier one stays intact until the new one is complete."""
    partial = path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.partial")
    try:
        with removed_afterward(partial):
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    except OSError as error:
        raise OnnxscopeError(f"Cannot write {str(path)!r}: {error.strerror}.") from error
