"""The binary formats of arrays: .npy, .npz and safetensors. Nothing is ever unpickled.

A header's claims are held against the bytes at hand before anything is allocated. A fault is a
ValueError, whose text follows the file's name.
"""

import json
import math
import warnings
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from onnxscope.display import size_text
from onnxscope.graph import element_type, numpy_dtype

_SAFETENSORS_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def read_npy(file: IO[bytes], size: int) -> NDArray[Any]:
    major, _ = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # On an old or a damaged header.
        shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(
            "it holds pickled Python objects, which are never loaded, since that can run code. "
            "Save plain arrays: np.savez(path, **inputs), with dtype=str for text"
        )
    if min(shape, default=0) < 0:
        raise ValueError(f"its shape, {list(shape)}, is impossible")
    length = math.prod(shape) * dtype.itemsize
    _require_bytes(file.tell() + length, size)
    data = file.read(length)
    if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
        raise ValueError("it holds several arrays, one after another. Save them with np.savez")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if is_fortran else "C")


def read_npz(file: IO[bytes]) -> dict[str, NDArray[Any]]:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise ValueError("it is truncated, or damaged: the archive's index is missing") from None
    members = [member for member in archive.infolist() if _is_array(member.filename)]
    _require_memory(sum(member.file_size for member in members))
    arrays = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        with archive.open(member) as stream:
            try:
                arrays[name] = read_npy(stream, member.file_size)
            except ValueError as error:
                raise ValueError(f"in {name!r}, {error}") from None
    return arrays


def read_safetensors(file: IO[bytes], size: int) -> dict[str, NDArray[Any]]:
    """The library's numpy reader is an extra install, and it has no bfloat16 or float8."""
    start = 8 + int.from_bytes(file.read(8), "little")
    _require_bytes(start, size)
    header = json.loads(file.read(start - 8))
    header.pop("__metadata__", None)
    arrays, total = {}, start
    for name, entry in header.items():
        dtype = numpy_dtype(element_type(_SAFETENSORS_DTYPES.get(entry["dtype"], "unknown")))
        if dtype is None:
            raise ValueError(f"{name!r} has the dtype {entry['dtype']!r}, which cannot be read")
        (first, last), shape = entry["data_offsets"], entry["shape"]
        if min([first, *shape]) < 0 or last - first != math.prod(shape) * dtype.itemsize:
            raise ValueError(f"the data of {name!r} does not fit its dtype and shape")
        total += last - first
        _require_bytes(max(start + last, total), size)
        file.seek(start + first)
        arrays[name] = np.frombuffer(file.read(last - first), dtype).reshape(shape)
    return arrays


def _is_array(member: str) -> bool:
    return member.endswith(".npy") and not member.startswith("__MACOSX/")


def _require_bytes(needed: int, size: int) -> None:
    if needed > size:
        raise ValueError(f"it is truncated: it has {size:,} bytes, and needs {needed:,}")


def _require_memory(needed: int) -> None:
    """A small archive can unpack to terabytes."""
    if needed < 1 << 28:
        return
    import psutil

    if needed > (free := psutil.virtual_memory().available):
        raise ValueError(
            f"it unpacks to {size_text(needed)}, and {size_text(free)} of memory is free"
        )
