"""A temporary file for values that neither fit in memory nor can be replayed."""

import pickle
import tempfile
import weakref
from typing import IO

from onnxscope.errors import OnnxscopeError
from onnxscope.inputs import Value


class SpillFile:
    """It has no name on disk, so it is gone with its owner, even if the process is killed.

    Only this process can write to it, which makes pickle safe here.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._end = 0

    def write(self, value: Value) -> int:
        """Append a value, and return its offset."""
        offset = self._end
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="onnxscope-", buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(offset)
            pickle.dump(value, _WholeWrites(self._file), protocol=5)
        except OSError as error:
            raise OnnxscopeError(
                f"Values past the memory budget cannot be written to {tempfile.gettempdir()!r}: "
                f"{error.strerror}. Free some space, point TMPDIR at a larger disk, or raise `memory`."
            ) from error
        self._end = self._file.tell()
        return offset

    def read(self, offset: int) -> Value:
        assert self._file is not None
        self._file.seek(offset)
        with open(self._file.fileno(), "rb", closefd=False) as buffered:
            return pickle.load(buffered)


class _WholeWrites:
    """An unbuffered write may be partial, as on a disk that is filling up."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def write(self, data: bytes) -> None:
        rest = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        while rest:
            rest = rest[self._file.write(rest) :]
