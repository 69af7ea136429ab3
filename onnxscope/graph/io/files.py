"""Bytes that are read on demand, and that refuse to be read once their file has changed."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from onnxscope.errors import ModelError


def user_path(given: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Path's own method raises for a file named like `~model.onnx`."""
    return Path(os.path.expanduser(given))  # noqa: PTH111


class ByteSource(Protocol):
    @property
    def size(self) -> int: ...

    def read(self, offset: int, length: int) -> NDArray[np.uint8]: ...


class BytesInMemory:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.size = len(data)

    def read(self, offset: int, length: int) -> NDArray[np.uint8]:
        view = np.frombuffer(self.data, np.uint8, length, offset)
        return view if offset % 16 == 0 else view.copy()  # Kernels expect aligned elements.


class WatchedFile:
    """A file as it was when first seen.

    It is never mapped: overwriting a mapped file changes values in silence, and truncating it
    kills the process. Nor is it held open, which would keep Windows from replacing it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise FileNotFoundError(path)
        self.size = status.st_size
        self.stamp = self._current_stamp()

    def read(self, offset: int, length: int) -> NDArray[np.uint8]:
        data = np.empty(length, np.uint8)
        with self.unchanged(), self.path.open("rb") as file:
            file.seek(offset)
            file.readinto(data.data)
        return data

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Raise if the file differs, before or after the block, from what was first seen."""
        try:
            self._require_same()
            try:
                yield
            finally:
                self._require_same()
        except OSError as error:
            raise ModelError(
                f"Cannot read {str(self.path)!r} any more ({error.strerror}). Load the model again."
            ) from error

    def _current_stamp(self) -> tuple[int, ...]:
        status = os.stat(self.path)  # noqa: PTH116 (five times faster, and called for each weight)
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino

    def _require_same(self) -> None:
        if self._current_stamp() != self.stamp:
            raise ModelError(
                f"{str(self.path)!r} changed after the model was opened. Load the model again."
            )


@dataclass(frozen=True, slots=True)
class FileArray:
    """Where a tensor's bytes lie. It can be sent to another process, which then reads them."""

    file: WatchedFile
    offset: int
    length: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]

    def read(self) -> NDArray[Any]:
        """Only for numpy's own dtypes, whose elements a file never packs."""
        data = self.file.read(self.offset, self.length)
        return data.view(self.dtype.newbyteorder("<")).reshape(self.shape)
