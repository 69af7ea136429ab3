"""Reads the tensors that a model stores: inline, lazily from its own file, or as external data."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from onnxscope.errors import ModelError
from onnxscope.graph.io.files import ByteSource, FileArray, WatchedFile
from onnxscope.graph.io.wire import OWN_FILE
from onnxscope.graph.value_types import numpy_dtype

EXTERNAL = onnx.TensorProto.EXTERNAL
_MOST_LINKS = 40


class MissingWeightError(ModelError):
    """A stored tensor's bytes are absent or do not fit its type: a fault of the model."""

    def __init__(self, message: str, tensor: str | None = None) -> None:
        super().__init__(message)
        self.tensor = tensor


class Weights:
    """The places that one model's stored tensors are read from.

    Every model that is derived from it shares this object, and so shares `files_read`: the model's
    file, its external data, and the inputs and references read for it. None is ever overwritten.
    """

    def __init__(self, own_file: ByteSource | None, model_path: Path | None) -> None:
        self._folders = list(_folders_along_links(model_path)) if model_path else []
        self._sources: dict[str, ByteSource | None] = {OWN_FILE: own_file}
        self.files_read: set[Path] = {model_path} if model_path else set()
        self.snapshot_path: Path | None = None

    def check(self, proto: onnx.TensorProto) -> str | None:
        """Why an external tensor cannot be read, if so. Raises for a forbidden location."""
        try:
            self._locate(proto)
        except MissingWeightError as error:
            return str(error)
        return None

    def read(self, proto: onnx.TensorProto) -> NDArray[Any]:
        """The tensor's value, read-only."""
        dtype = numpy_dtype(proto.data_type)
        if dtype is None:
            raise MissingWeightError(f"its dtype, number {proto.data_type}, is unknown")
        try:
            external = proto.data_location == EXTERNAL
            if (
                dtype.kind in "fiub"
                and dtype.isbuiltin == 1
                and (external or proto.HasField("raw_data"))
            ):
                data = self.read_bytes(proto).data if external else proto.raw_data
                array = np.frombuffer(data, dtype.newbyteorder("<")).reshape(proto.dims[:])
            else:
                array = numpy_helper.to_array(self.inlined(proto))
        except (ValueError, TypeError, OverflowError) as error:
            raise MissingWeightError(
                f"its data does not fit its dtype and shape: {error}"
            ) from error
        array.flags.writeable = False
        return array

    def read_bytes(self, proto: onnx.TensorProto) -> NDArray[np.uint8]:
        source, offset, length = self._locate(proto)
        return source.read(offset, length)

    def in_file(self, proto: onnx.TensorProto) -> FileArray | None:
        """Where a sound tensor lies on disk. None for one that is in memory, or cannot be read."""
        dtype = numpy_dtype(proto.data_type)
        if proto.data_location != EXTERNAL or dtype is None or self.check(proto):
            return None
        source, offset, length = self._locate(proto)
        if not isinstance(source, WatchedFile) or length != stored_bytes(proto):
            return None
        shape = tuple(proto.dims)
        return (
            None if min(shape, default=0) < 0 else FileArray(source, offset, length, dtype, shape)
        )

    def same_bytes(self, other: "Weights", proto: onnx.TensorProto) -> bool:
        """Whether an external tensor is the same in both. An unreadable one equals only another."""
        if self.check(proto) or other.check(proto):
            return bool(self.check(proto) and other.check(proto))
        ours, theirs = self._locate(proto)[0], other._locate(proto)[0]
        stamps = [(s.path, s.stamp) for s in (ours, theirs) if isinstance(s, WatchedFile)]
        if len(stamps) == 2 and stamps[0] == stamps[1]:
            return True  # One file that was opened twice need not be read.
        return np.array_equal(self.read_bytes(proto), other.read_bytes(proto))

    def inlined(self, proto: onnx.TensorProto) -> onnx.TensorProto:
        """The tensor with its bytes inside it."""
        if proto.data_location != EXTERNAL:
            return proto
        copy = onnx.TensorProto()
        copy.CopyFrom(proto)
        self.inline(copy)
        return copy

    def inline(self, proto: onnx.TensorProto) -> None:
        if proto.data_location == EXTERNAL:
            proto.raw_data = self.read_bytes(proto).tobytes()
            proto.ClearField("external_data")
            proto.ClearField("data_location")

    def _locate(self, proto: onnx.TensorProto) -> tuple[ByteSource, int, int]:
        entries = {entry.key: entry.value for entry in proto.external_data}
        location = location_of(proto)
        if location not in self._sources:
            self._sources[location] = self._open(location, proto.name)
        source = self._sources[location]
        if source is None:
            why = "is missing" if self._folders else "cannot be found: load the model from its path"
            raise MissingWeightError(f"its external data file {location!r} {why}")
        try:
            offset = int(entries.get("offset") or 0)
            length = int(entries.get("length") or 0) or stored_bytes(proto)
        except ValueError:
            raise MissingWeightError("its external data has a malformed offset or length") from None
        if min(offset, length) < 0 or offset + length > source.size:
            raise MissingWeightError(
                f"its external data file {location!r} is too short: it has {source.size:,} bytes, "
                f"and the tensor ends at {offset + length:,}"
            )
        return source, offset, length

    def _open(self, location: str | bytes, tensor: str) -> ByteSource | None:
        if not isinstance(location, str) or "\0" in location:
            return None
        refusal = ModelError(
            f"The tensor {tensor!r} keeps its data at {location!r}, outside the model's folder. "
            "That is refused: move the data beside the model, and save it with a relative location."
        )
        relative = PureWindowsPath(location)  # It knows both separators, and drives.
        if relative.anchor or os.path.normpath(relative.as_posix()).split(os.sep)[0] == "..":  # noqa: PTH206
            raise refusal
        for folder in self._folders:
            try:
                target = Path(os.path.realpath(folder / relative.as_posix()))
                if not any(target.is_relative_to(allowed) for allowed in self._folders):
                    raise refusal
                self.files_read.add(target)
                return WatchedFile(target)
            except OSError:
                continue
        return None


def _folders_along_links(path: Path) -> Iterator[Path]:
    """The model's folder, and those that its links lead through.

    In the Hugging Face cache, the model and its data are both links into `blobs/`.
    """
    for _ in range(_MOST_LINKS):
        yield path.parent.resolve()
        if not path.is_symlink():
            return
        path = path.parent / path.readlink()


def location_of(proto: onnx.TensorProto) -> str:
    return {entry.key: entry.value for entry in proto.external_data}.get("location", "")


def stored_bytes(proto: onnx.TensorProto) -> int:
    """The size of a tensor's data in a file, from its dtype and shape."""
    dtype = numpy_dtype(proto.data_type)
    return (math.prod(proto.dims) * (0 if dtype is None else bits_of(dtype)) + 7) // 8


def bits_of(dtype: np.dtype[Any]) -> int:
    """The bits of one element, where those of less than a byte are packed."""
    if dtype.isbuiltin == 1 or dtype.itemsize > 1:
        return 8 * dtype.itemsize
    return (ml_dtypes.iinfo if "int" in dtype.name else ml_dtypes.finfo)(dtype).bits


def densify(weights: Weights, sparse: onnx.SparseTensorProto) -> NDArray[Any]:
    values, indices = weights.read(sparse.values), weights.read(sparse.indices)
    try:
        dense = np.zeros(sparse.dims[:], values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (ValueError, IndexError, MemoryError) as error:
        raise MissingWeightError(f"its sparse data does not fit its shape: {error}") from error
    dense.flags.writeable = False
    return dense
