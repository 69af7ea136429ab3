"""What one file holds. Its first bytes say which format it is in, whatever it is called."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from onnxscope.errors import InputError
from onnxscope.graph.io import (
    CHECKPOINT,
    HEAD_BYTES,
    NPY,
    NPZ,
    PICKLE,
    SAFETENSORS,
    Format,
    MissingWeightError,
    TruncatedError,
    encoding_of,
    fields,
    format_of,
    is_json_model,
    is_model,
    models_in,
    parse_value,
)
from onnxscope.inputs.arrays import read_npy, read_npz, read_safetensors
from onnxscope.inputs.audio import AUDIO_SUFFIXES
from onnxscope.inputs.images import IMAGE_SUFFIXES, starts_as_image
from onnxscope.inputs.json_text import json_samples
from onnxscope.inputs.naming import Side
from onnxscope.inputs.real_data import RAW_SUFFIXES, REAL_SUFFIXES, as_row, raw_tensor, real_samples

LINE_SUFFIXES = (".jsonl", ".ndjson")
SUFFIXES = (".npz", ".npy", ".json", *LINE_SUFFIXES, ".safetensors", ".pb")
_FORMS = ".npz, .npy, JSON, safetensors or .pb"
_ANY_SUFFIXES = (*SUFFIXES, *REAL_SUFFIXES)
_EMPTY_ZIP = b"PK\x05\x06"
_JSON_START = re.compile(r'[\s\[]*(\{\s*"|\[\s*(-?[0-9.]+\s*,|"))')
_SELECTOR = re.compile(r"(.+)#([0-9]{1,12})", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Unnamed:
    """A file's only value. `label` is the name that a `.pb` tensor carries."""

    value: Any
    path: Path
    label: str = ""


Content = dict[str, Any] | Unnamed


def contents_of(path: Path, side: Side, meant_for: str | None = None) -> list[Content]:
    """Each sample in a file. `meant_for` is the name that the user gave it, if any."""
    side.graph.weights.files_read.add(path.absolute())
    with reading(str(path)), path.open("rb") as opened:
        file: BinaryIO = opened if opened.seekable() else io.BytesIO(opened.read())
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        head = file.read(HEAD_BYTES)
        file.seek(0)
        format = format_of(head)
        if not head:
            raise ValueError("it is empty")
        if format is NPY:
            return [Unnamed(read_npy(file, size), path)]
        if format is NPZ or head.startswith(_EMPTY_ZIP):
            arrays = read_npz(file)
            return [arrays if meant_for else side.by_keys(arrays)]
        if format is SAFETENSORS:
            return [read_safetensors(file, size)]
        suffix = path.suffix.lower()
        is_raw = suffix in RAW_SUFFIXES
        if is_raw and not (format and (format.is_stand_in or format is CHECKPOINT)):
            return [raw_tensor(file.read(), path, side, meant_for)]
        if starts_as_image(head) or not (format or (suffix == ".txt" and _holds_json(head))):
            if samples := real_samples(file, head, path, side, meant_for):
                return [*samples]
            if samples is not None:
                raise ValueError("it is empty")
        if format:
            raise ValueError(_other_format(format))
        if _is_model(file, size, head):
            raise ValueError(f"it is an ONNX model, not {side.word}s")
        file.seek(0)
        if _is_json(path, head):
            return json_contents(file.read(), path, side)
        if path.suffix.lower() == ".pb":
            return [_protobuf_value(file.read(), path, side, meant_for)]
        if suffix in (*SUFFIXES, *IMAGE_SUFFIXES, *AUDIO_SUFFIXES):
            raise ValueError(f"it is truncated, or not really a {suffix} file")
        raise ValueError(f"it is not {_FORMS}; nor an image, audio, .csv, .txt or .bin")


def json_contents(data: bytes, path: Path, side: Side) -> list[Content]:
    samples = json_samples(data, are_inputs=side.word == "input")
    if not samples:
        raise ValueError("it is empty")
    if side.word == "input" and (path.suffix.lower() in LINE_SUFFIXES or samples[1:]):
        only = side.only_one_left(())
        named = ({only: row} if only and isinstance(row, list) else row for row in samples)
        samples = [as_row(row, side) if isinstance(row, dict) else row for row in named]
    return [sample if isinstance(sample, dict) else Unnamed(sample, path) for sample in samples]


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Whatever goes wrong inside becomes an InputError that names the file."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"The file {name!r} does not exist.") from None
    except Exception as error:  # Damaged bytes make numpy, zipfile and zlib raise anything.
        if isinstance(error, OSError) and error.strerror:
            why = error.strerror
        elif isinstance(error, ValueError | MissingWeightError):
            why = str(error)[:500].rstrip(".")
        else:
            why = f"it is damaged ({type(error).__name__}: {str(error)[:200]})"
        raise InputError(f"Cannot read {name!r}: {why}.") from error


def holds_tensors(given: str | os.PathLike[str]) -> bool:
    """Whether a path is a file or folder of tensors, and not a model."""
    path, _ = split_selector(given)
    if os.path.isdir(path):  # noqa: PTH112
        if models_in(path) and not any(path.glob("*.np[yz]")):
            return False
        return any(file.suffix.lower() in _ANY_SUFFIXES for file in path.rglob("*"))
    has_suffix = path.suffix.lower() in _ANY_SUFFIXES
    if not os.path.isfile(path):  # noqa: PTH113
        return has_suffix
    with reading(str(path)), path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        if format_of(head) in (NPY, NPZ):
            return True
        return has_suffix and not _is_model(file, path.stat().st_size, head)


def split_selector(given: str | os.PathLike[str]) -> tuple[Path, int | None]:
    """`samples.jsonl#3` is that file's sample 3, counted from 0."""
    text = os.path.expanduser(given)  # noqa: PTH111 (Path's raises for an unknown user)
    match = None if exists(text) else _SELECTOR.fullmatch(text)
    return (Path(match[1]), int(match[2])) if match else (Path(text), None)


def exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path's raises for a name that is too long)


def _is_model(file: BinaryIO, size: int, head: bytes) -> bool:
    return is_json_model(head) if _opens_json(head) else is_model(file, size)


def _opens_json(head: bytes) -> bool:
    return head.decode(encoding_of(head), errors="replace").lstrip().startswith(("{", "["))


def _holds_json(head: bytes) -> bool:
    """Whether a .txt file is JSON, and not prose that begins with a bracket."""
    return bool(_JSON_START.match(head.decode(encoding_of(head), errors="replace")))


def _is_json(path: Path, head: bytes) -> bool:
    suffix = path.suffix.lower()
    return suffix in (".json", *LINE_SUFFIXES) or (suffix != ".pb" and _opens_json(head))


def _other_format(format: Format) -> str:
    if format.is_stand_in:
        return f"it is {format.name}. {format.advice}"
    if format in (CHECKPOINT, PICKLE):
        return (
            f"it is {format.name}. A pickle is never loaded, since that can run code. "
            "Save the tensors with np.savez or safetensors"
        )
    return f"it is {format.name}, not tensors. Save them as {_FORMS}"


def _protobuf_value(data: bytes, path: Path, side: Side, meant_for: str | None) -> Unnamed:
    name = meant_for or side.by_number(path.stem) or side.by_spelling(path.stem)
    try:
        for _ in fields(io.BytesIO(data), 0, len(data)):
            pass
    except TruncatedError:
        raise ValueError("it is truncated, or is no ONNX tensor") from None
    label, value = parse_value(data, side.declared(name or side.only_one_left(())))
    return Unnamed(value, path, label)
