"""Finds the samples in a file or a folder. Each is read only when it is asked for."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from onnxscope.errors import InputError
from onnxscope.graph.io import HEAD_BYTES, encoding_of, format_of
from onnxscope.inputs import files
from onnxscope.inputs.audio import AUDIO_SUFFIXES
from onnxscope.inputs.csv_text import TABLE_SUFFIXES
from onnxscope.inputs.extras import SetupError
from onnxscope.inputs.files import Content, Unnamed
from onnxscope.inputs.images import IMAGE_SUFFIXES
from onnxscope.inputs.naming import Side
from onnxscope.inputs.real_data import RAW_SUFFIXES
from onnxscope.inputs.texts import takes_text

_ONE_VALUE_SUFFIXES = (".npy", ".pb", *RAW_SUFFIXES)
_ARRAY_SUFFIXES = (".npz", ".npy", ".safetensors", ".pb")
_ONE_DOCUMENT = re.compile(r"\s*(\[\s*\{|[\[{] *[\r\n])")


@dataclass(frozen=True, slots=True)
class Sample:
    """`name` is a path that reads this sample again. `read` raises InputError."""

    name: str
    read: Callable[[], Sequence[Content]]


def sample_paths(path: Path, side: Side) -> list[Path]:
    """The files that hold samples, and the folders that are one, in natural order."""
    return list(_walk(path, side, set())) if path.is_dir() else [path]


def passed_over(path: Path, side: Side) -> list[Path]:
    """What may hold more samples, in a folder that is one."""
    entries = _entries(path, side) if path.is_dir() else []
    return [entry for entry in entries if entry.suffix.lower() not in _ONE_VALUE_SUFFIXES]


def samples_in(path: Path, side: Side) -> Iterator[Sample]:
    """The samples of one of `sample_paths`. A file that cannot be read counts as one."""
    try:
        if path.is_dir():
            yield Sample(str(path), partial(_read_folder, path, side))
        elif path.suffix.lower() in files.LINE_SUFFIXES and _has_lines(path):
            yield from _lines(path, side)
        else:
            contents = files.contents_of(path, side)
            for at, content in enumerate(contents):
                name = f"{path}#{at}" if len(contents) > 1 else str(path)
                yield Sample(name, partial(list, [content]))
    except SetupError:
        raise
    except InputError as error:
        yield Sample(str(path), partial(_raise, error))


def merged(contents: Sequence[Content], side: Side) -> dict[str, Any]:
    """One sample's values by name. A name that fits nothing is kept, for a finding to report."""
    unnamed = [content for content in contents if isinstance(content, Unnamed)]
    labels = {content.label for content in unnamed}
    trust_labels = len(labels) == len(unnamed) and labels <= set(side.names)
    values: dict[str, Any] = {}
    strays: list[Unnamed] = []
    for content in contents:
        if not isinstance(content, Unnamed):
            _add(values, content)
        elif name := content.label if trust_labels else _name_of_file(content.path, side):
            _add(values, {name: content.value})
        else:
            strays.append(content)
    if len(strays) == 1 and (name := side.only_one_left(values)):
        return {**values, name: strays[0].value}
    if side.word == "input" and strays and len(strays) == len(contents):
        path, example = str(strays[0].path), next(iter(side.required), "NAME")
        raise InputError(
            f"{path!r} holds an array without a name, and {side.summary}. "
            f"Say which it is, as in {example}={path}, or name the file after it."
        )
    for stray in strays:
        _add(values, {stray.label or stray.path.stem: stray.value})
    return values


def _name_of_file(path: Path, side: Side) -> str | None:
    by_number, by_spelling = side.by_number(path.stem), side.by_spelling(path.stem)
    is_test_data = path.suffix.lower() == ".pb"
    return (by_number or by_spelling) if is_test_data else (by_spelling or by_number)


def _add(values: dict[str, Any], more: dict[str, Any]) -> None:
    for name in values.keys() & more.keys():
        raise InputError(f"{name!r} is given twice.")
    values.update(more)


def _walk(folder: Path, side: Side, seen: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in seen:  # A link may lead back up.
        return
    seen.add(real)
    entries = _entries(folder, side)
    if _is_one_sample(entries, side):
        yield folder
        return
    for entry in entries:
        if entry.is_dir():
            yield from _walk(entry, side, seen)
        elif entry.absolute() != side.graph.path:
            yield entry


def _entries(folder: Path, side: Side) -> list[Path]:
    with files.reading(str(folder)):
        shown = [path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))]
    folders = {path for path in shown if path.is_dir()}
    suffixes = _suffixes_of_samples({path.suffix.lower() for path in shown}, side, bool(folders))
    kept = (path for path in shown if path in folders or path.suffix.lower() in suffixes)
    return sorted((path for path in kept if not _is_opposite(path, side)), key=_natural_order)


def _suffixes_of_samples(present: set[str], side: Side, has_folders: bool) -> Sequence[str]:
    """A folder's samples are of one kind. The labels.csv or README.txt beside them is none."""
    if not present.isdisjoint(_ARRAY_SUFFIXES):
        return files.SUFFIXES
    kinds: list[Sequence[str]] = [files.SUFFIXES, RAW_SUFFIXES]
    if side.word == "input":
        kinds = [IMAGE_SUFFIXES, *kinds] if side.images else [AUDIO_SUFFIXES, *kinds]
        if not has_folders and not side.images:
            kinds += [TABLE_SUFFIXES, (".txt",) if takes_text(side) else ()]
    return next((kind for kind in kinds if not present.isdisjoint(kind)), ())


def _is_opposite(path: Path, side: Side) -> bool:
    return path.suffix.lower() in _ONE_VALUE_SUFFIXES and side.is_opposite(path.stem)


def _natural_order(path: Path) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", path.name.casefold())
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)]


def _parts(entries: Sequence[Path]) -> list[Path]:
    return [path for path in entries if path.suffix.lower() in _ONE_VALUE_SUFFIXES]


def _is_one_sample(entries: Sequence[Path], side: Side) -> bool:
    """Files of one array each are a sample together, unless the model needs only one."""
    parts = _parts(entries)
    if not parts or side.word == "output":
        return bool(parts)
    names = [_name_of_file(path, side) for path in parts]
    if len(side.required) == 1:
        return all(names) and len(set(names)) == len(names)
    # A stray labels.npy does not hide the samples beside it.
    return any(names) or len(entries) == len(parts)


def _read_folder(folder: Path, side: Side) -> list[Content]:
    parts = _parts(_entries(folder, side))
    return [content for path in parts for content in files.contents_of(path, side)]


def _has_lines(path: Path) -> bool:
    """Whether it really is JSON Lines, and not one list of samples or some other file."""
    head = _head(path)
    text = head.decode(encoding_of(head), errors="replace")
    return bool(text.strip()) and not format_of(head) and not _ONE_DOCUMENT.match(text)


def _head(path: Path) -> bytes:
    with files.reading(str(path)), path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _lines(path: Path, side: Side) -> Iterator[Sample]:
    """JSON Lines is streamed, and a bad line spoils only itself."""
    side.graph.weights.files_read.add(path.absolute())
    encoding = encoding_of(_head(path))
    with files.reading(str(path)), path.open(encoding=encoding, errors="surrogateescape") as text:
        for at, line in enumerate(filter(str.strip, text)):
            name = f"{path}#{at}"
            yield Sample(name, partial(_read_line, line, name, path, side))


def _read_line(line: str, name: str, path: Path, side: Side) -> list[Content]:
    with files.reading(name):
        return files.json_contents(line.encode(errors="surrogateescape"), path, side)


def _raise(error: InputError) -> Sequence[Content]:
    raise error
