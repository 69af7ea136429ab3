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
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}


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
            raise ValueError(f"{name!r} has the dtype {entry['dtype']!r}, which ONNX lacks")
        (first, last), shape = entry["data_offsets"], entry["shape"]
        bits = _PACKED_BITS.get(entry["dtype"], 8 * dtype.itemsize)
        if min([first, *shape]) < 0 or 8 * (last - first) != math.prod(shape) * bits:
            raise ValueError(f"the data of {name!r} does not fit its dtype and shape")
        total += last - first
        _require_bytes(max(start + last, total), size)
        file.seek(start + first)
        data = file.read(last - first)
        arrays[name] = np.frombuffer(_unpacked(data, bits), dtype).reshape(shape)
    return arrays


def _unpacked(data: bytes, bits: int) -> bytes:
    """A byte for each element that is narrower than one. The first has the lowest bits."""
    if bits >= 8:
        return data
    each = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little").reshape(-1, bits)
    return np.packbits(each, axis=1, bitorder="little").tobytes()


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
