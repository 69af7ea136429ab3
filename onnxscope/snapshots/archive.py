"""The zip around a snapshot, and the limits that make a stranger's file safe to open."""

import io
import json
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from onnxscope.errors import ModelError, OnnxscopeError
from onnxscope.graph.io import SMALL_FILE_BYTES, BytesInMemory, ByteSource, WatchedFile

MOST_ENTRIES = 500_000
MOST_DIRECTORY_BYTES = 64_000_000
MOST_JSON_BYTES = 1_000_000_000
MOST_NESTING = 32
# A larger entry is stored as it is, so reading one never takes more than this or the file's size.
MOST_INFLATED_BYTES = 16_000_000
_FREE_INFLATED_BYTES, _MOST_RATIO = 64_000_000, 50

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED = 0x1
_SAMPLE_BYTES = 16_384
_CHUNK_BYTES = 1 << 20
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


class SnapshotError(OnnxscopeError):
    """A file is no snapshot, is damaged, is past a limit, or is of a later version."""


class ArchiveWriter:
    """Writes entries one at a time, and compresses only what is worth it and within the limits."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._zip = file, zipfile.ZipFile(file, "w")
        self._inflated = 0

    def __enter__(self) -> "ArchiveWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self._zip.close()

    def add(self, name: str, data: bytes | memoryview, *, head: bytes = b"") -> None:
        if len(self._zip.filelist) == MOST_ENTRIES:
            raise OnnxscopeError(
                f"A snapshot holds at most {MOST_ENTRIES:,} different values. Choose fewer tensors."
            )
        info = zipfile.ZipInfo(name)
        info.file_size, info.external_attr = len(head) + len(data), 0o644 << 16
        if self._may_inflate(info.file_size) and _shrinks(data):
            info.compress_type = zipfile.ZIP_DEFLATED
            self._inflated += info.file_size
        with self._zip.open(info, "w") as entry:
            entry.write(head)
            for start in range(0, len(data), _CHUNK_BYTES):
                entry.write(data[start : start + _CHUNK_BYTES])

    def add_json(self, name: str, document: Any, *, indent: int | None = None) -> None:
        separators = None if indent else (",", ":")
        data = json.dumps(document, allow_nan=False, indent=indent, separators=separators).encode()
        if len(data) > MOST_JSON_BYTES:
            raise OnnxscopeError(f"{name} would be past a snapshot's limit for one document.")
        self.add(name, data)

    def _may_inflate(self, size: int) -> bool:
        total = _most_inflated_in_all(self._file.tell())
        return size <= MOST_INFLATED_BYTES and self._inflated + size <= total


def _shrinks(data: bytes | memoryview) -> bool:
    """Deflate saves a tenth of most floats, and takes twenty times as long as writing them."""
    if len(data) <= _SAMPLE_BYTES:
        return True
    middle = (len(data) - _SAMPLE_BYTES) // 2
    return len(zlib.compress(data[middle : middle + _SAMPLE_BYTES], 1)) < _SAMPLE_BYTES // 2


def _most_inflated_in_all(file_size: int) -> int:
    return _FREE_INFLATED_BYTES + _MOST_RATIO * file_size


class Entry:
    """One entry. Each read takes it from the file, and holds it against its checksum."""

    __slots__ = ("_archive", "_info", "size")

    def __init__(self, archive: "Archive", info: zipfile.ZipInfo) -> None:
        self._archive, self._info, self.size = archive, info, info.file_size

    def read(self, offset: int = 0, length: int | None = None) -> NDArray[np.uint8]:
        info = self._info
        header = self._raw(info.header_offset, _LOCAL_HEADER.size)
        signature, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(header.data)
        start = info.header_offset + _LOCAL_HEADER.size + name_bytes + extra_bytes
        data = self._raw(start, info.compress_size)
        if info.compress_type == zipfile.ZIP_DEFLATED:
            try:
                inflated = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data.data, self.size + 1)
            except zlib.error:
                raise self._damaged() from None
            data = np.frombuffer(inflated, np.uint8)
        if (
            signature != b"PK\x03\x04"
            or len(data) != self.size
            or zlib.crc32(data.data) != info.CRC
        ):
            raise self._damaged()
        return data[offset : None if length is None else offset + length]

    def _raw(self, start: int, length: int) -> NDArray[np.uint8]:
        if start < 0 or start + length > self._archive.source.size:
            raise self._damaged()
        try:
            return self._archive.source.read(start, length)
        except ModelError:
            raise SnapshotError(
                f"{self._archive.name} was changed or removed after it was opened. Load it again."
            ) from None

    def _damaged(self) -> SnapshotError:
        return self._archive.damaged(f"its entry {self._info.filename!r} fails its checksum")


class Archive:
    """An open snapshot file. Nothing is ever unpacked to disk, and no handle stays open."""

    source: ByteSource
    entries: Mapping[str, Entry]

    def __init__(self, path: Path) -> None:
        self.name = repr(str(path))
        try:
            if path.is_dir():
                raise SnapshotError(f"{self.name} is a folder, not a snapshot.")
            watched = WatchedFile(path.resolve())
            self.is_small = watched.size <= SMALL_FILE_BYTES
            self.source = BytesInMemory(path.read_bytes()) if self.is_small else watched
            with _BoundedFile(os.fspath(path)) as file:
                infos = self._directory(file)
        except FileNotFoundError:
            raise SnapshotError(f"The snapshot {self.name} does not exist.") from None
        except OSError as error:
            raise SnapshotError(f"Cannot read {self.name}: {error.strerror}.") from error
        self._require_within_limits(infos)
        self.entries = {info.filename: Entry(self, info) for info in infos}
        if len(self.entries) != len(infos):
            raise self.damaged("two of its entries have one name")

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise self.damaged(f"it has no entry {name!r}")
        return self.entries[name]

    def read_json(self, name: str) -> Any:
        entry = self.entry(name)
        if entry.size > MOST_JSON_BYTES:
            raise self.refused(f"{name!r} is past the limit of {MOST_JSON_BYTES:,} bytes")
        data = entry.read().tobytes()
        if _nests_too_deep(data):
            raise self.refused(f"{name!r} nests past the limit of {MOST_NESTING} levels")
        try:
            return json.loads(data.decode())
        except ValueError as error:
            raise self.damaged(f"{name!r} is not JSON: {error}") from None

    def damaged(self, why: str) -> SnapshotError:
        return SnapshotError(f"{self.name} is damaged: {why}. Copy or save it again.")

    def refused(self, why: str) -> SnapshotError:
        return SnapshotError(f"{self.name} is refused: {why}.")

    def _directory(self, file: io.FileIO) -> list[zipfile.ZipInfo]:
        head = file.read(4)
        if head != b"PK\x03\x04":
            what = "it is no zip archive" if len(head) == 4 else "it is empty, or truncated"
            raise SnapshotError(f"{self.name} is not a snapshot: {what}.")
        try:
            with zipfile.ZipFile(file) as opened:
                return opened.infolist()
        except _TooLargeError:
            limit = f"the limit of {MOST_DIRECTORY_BYTES:,} bytes"
            raise self.refused(f"its list of entries is past {limit}") from None
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError, struct.error):
            raise self.damaged("it is truncated, or its list of entries is corrupted") from None

    def _require_within_limits(self, infos: list[zipfile.ZipInfo]) -> None:
        if len(infos) > MOST_ENTRIES:
            raise self.refused(f"it has more entries than the limit of {MOST_ENTRIES:,}")
        inflated = 0
        for info in infos:
            name = info.orig_filename
            if _leaves_the_archive(name):
                raise self.refused(f"the entry name {name!r} leads outside the archive")
            known = info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
            if not known or info.flag_bits & _ENCRYPTED:
                raise self.refused(f"{name!r} is encrypted, or compressed by other than deflate")
            if info.compress_type == zipfile.ZIP_STORED:
                if info.file_size != info.compress_size:
                    raise self.damaged(f"its entry {name!r} has two sizes")
                continue
            inflated += info.file_size
            if info.file_size > MOST_INFLATED_BYTES:
                raise self.refused(
                    f"{name!r} would inflate to {info.file_size:,} bytes, "
                    f"past the limit of {MOST_INFLATED_BYTES:,}"
                )
        if sum(info.compress_size for info in infos) > self.source.size:
            raise self.damaged("its entries are larger than the file")
        if inflated > (limit := _most_inflated_in_all(self.source.size)):
            raise self.refused(
                f"it would inflate to {inflated:,} bytes, past its limit of {limit:,}"
            )


class _TooLargeError(Exception):
    pass


class _BoundedFile(io.FileIO):
    """zipfile reads the whole list of entries in one call, before any could be counted."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > MOST_DIRECTORY_BYTES:
            raise _TooLargeError
        return super().read(size)


def _leaves_the_archive(name: str) -> bool:
    if "\0" in name or "\\" in name or name.startswith("/") or ".." in name.split("/"):
        return True
    return ":" in name and bool(PureWindowsPath(name).drive)


def _nests_too_deep(data: bytes) -> bool:
    marks = np.frombuffer(_ESCAPE.sub(b"", data).translate(None, _NOT_STRUCTURE), np.uint8)
    depth, in_text = 0, False
    for start in range(0, len(marks), _CHUNK_BYTES):
        chunk = marks[start : start + _CHUNK_BYTES]
        quoted = np.logical_xor.accumulate(chunk == ord('"')) ^ in_text
        brackets = chunk[~quoted & (chunk != ord('"'))]
        depths = depth + np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1))
        if depths.max(initial=0) > MOST_NESTING:
            return True
        depth, in_text = int(depths[-1]) if depths.size else depth, bool(quoted[-1])
    return False
