"""Turns what is not yet a tensor into inputs: images, text, audio, tables and raw bytes."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from onnxscope.display import count, join_words
from onnxscope.errors import InputError
from onnxscope.graph import element_type, numpy_dtype
from onnxscope.inputs.audio import AUDIO_SUFFIXES, audio_feeds, starts_as_audio
from onnxscope.inputs.csv_text import TABLE_SUFFIXES, csv_columns
from onnxscope.inputs.images import (
    IMAGE_SUFFIXES,
    image_array,
    image_input_for,
    is_image,
    open_image,
    starts_as_image,
)
from onnxscope.inputs.json_text import decoded
from onnxscope.inputs.naming import Side
from onnxscope.inputs.tables import frame_columns, is_table, table_feeds
from onnxscope.inputs.texts import TEXT_KEYS, has_token_ids, is_texts, reads_text, text_feeds

RAW_SUFFIXES = (".bin", ".raw")
REAL_SUFFIXES = (*IMAGE_SUFFIXES, *AUDIO_SUFFIXES, *TABLE_SUFFIXES, *RAW_SUFFIXES, ".txt")
Values = dict[str, Any]


def real_samples(
    file: BinaryIO, head: bytes, path: Path, side: Side, name: str | None
) -> list[Values] | None:
    """The samples in a file of real data, or None if it is none. A fault is a ValueError."""
    suffix = path.suffix.lower()
    # Excel saves a table as .txt, with tabs.
    is_text_table = suffix == ".txt" and side.word == "input" and not (name or reads_text(side))
    if suffix in TABLE_SUFFIXES or is_text_table:
        batch = table_feeds(csv_columns(file.read(), side), side, name)
        return rows_of(batch, side) if side.by_rows or not _takes_rows(batch, side) else [batch]
    if side.word != "input":
        return None
    if starts_as_image(head):
        name = name or image_input_for(side, path.stem)
        return [{name: image_array([open_image(file)], name, side)}]
    if starts_as_audio(head):
        return [audio_feeds(file, side, name)]
    if suffix == ".txt":
        text = re.sub(r"\r\n?", "\n", decoded(file.read())).strip()
        texts = [line.strip() for line in text.split("\n")] if side.by_lines else [text]
        return [text_feeds(text, side, name) for text in filter(None, texts)]
    return None


def raw_tensor(data: bytes, path: Path, side: Side, name: str | None) -> Values:
    """Bytes without a header, which take the declared dtype and shape."""
    name = name or side.by_spelling(path.stem) or side.by_number(path.stem)
    name = name or side.only_one_left(())
    declared = side.declared(name)
    if name is None or declared is None:
        raise ValueError(
            f"raw bytes take their type from an {side.word}, and {side.summary}. "
            "Say which it is, as NAME=FILE, or name the file after it"
        )
    dtype = numpy_dtype(element_type(declared.dtype))
    if dtype is None or dtype.hasobject or declared.shape is None:
        raise ValueError(f"{name!r} is declared as {declared}, which does not say how to read it")
    dims = list(declared.shape)
    open_axes = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    if open_axes[:1] == [0] and open_axes[1:]:
        dims[open_axes.pop(0)] = 1  # The batch.
    if open_axes[1:]:
        raise ValueError(f"its size does not settle the shape of {name!r}, {declared}. Use .npy")
    step = dtype.itemsize * math.prod(dim for dim in dims if isinstance(dim, int))
    if not step or len(data) % step or (not open_axes and len(data) != step):
        raise ValueError(
            f"it has {len(data):,} bytes, and {name!r}, which is {declared}, takes "
            f"{'a multiple of ' if open_axes else ''}{step:,}"
        )
    array = np.frombuffer(data, dtype).reshape([d if isinstance(d, int) else -1 for d in dims])
    side.note(f"{name}: raw bytes, read as {declared.dtype} {list(array.shape)}, little-endian.")
    return {name: array}


def real_object(given: object, side: Side) -> Values | None:
    """The inputs for a DataFrame or for PIL images. None for anything else."""
    if is_table(given):
        return table_feeds(frame_columns(given), side)
    if images := _images(given):
        name = image_input_for(side)
        return {name: image_array(images, name, side)}
    return None


def converted(values: Mapping[str, Any], side: Side) -> Values:
    """The values by name, with each image, table, column and text as tensors."""
    made: Values = {}
    kept: Values = {}
    for name, value in values.items():
        if images := _images(value):
            kept[name] = image_array(images, name, side)
        elif is_table(value) and name in side.names:
            kept |= table_feeds(frame_columns(value), side, name)
        elif side.word == "input" and name in TEXT_KEYS and _is_to_tokenize(name, values, side):
            made |= text_feeds(value, side, name if name in side.names else None)
        else:
            kept[name] = value
    return made | kept


def as_row(values: Values, side: Side) -> Values:
    """A line of a data set as one sample: with a batch axis, and without its other columns."""
    spelled = {key: side.by_spelling(key) for key in values if key not in side.names}
    for key, name in spelled.items():
        if name and name not in values:  # skl2onnx makes "mean_age" of the column "mean age".
            values = {name if own == key else own: value for own, value in values.items()}
            side.note(f"{name}: the column {key!r}.")
    values = converted(values, side)
    extra = [name for name in values if name not in side.names]
    # Beside a missing input, an unknown name may be a misspelling, which the finding needs.
    if (
        extra
        and len(extra) < len(values)
        and (side.request.fill or set(side.required) <= set(values))
    ):
        side.note(f"Columns that name no input were left out: {join_words(extra)}.")
        values = {name: value for name, value in values.items() if name not in extra}
    for name, value in values.items():
        dims = (declared.shape or ()) if (declared := side.declared(name)) else ()
        if not dims or (isinstance(dims[0], int) and dims[0] != 1) or isinstance(value, np.ndarray):
            continue
        rank, item = 0, value
        while isinstance(item, list):
            rank, item = rank + 1, item[0] if item else None
        if rank == len(dims) - 1 or (rank == 0 and dims[1:] == (1,)):
            values[name] = [value] if rank == len(dims) - 1 else [[value]]
            side.note(f"{name}: each line got a batch axis.")
    return values


def rows_of(batch: Values, side: Side) -> list[Values]:
    """Each row of a table as a sample of its own."""
    rows = len(next(iter(batch.values())))
    return [{name: _row(v, at, name, side) for name, v in batch.items()} for at in range(rows)]


def stacked(samples: list[Values]) -> Values:
    """Samples of one image each, as a batch."""
    if len({value.shape for sample in samples for value in sample.values()}) > 1:
        raise InputError(
            f"The {count(len(samples), 'image')} differ in size, so they are no batch. "
            "Run them with `sweep`."
        )
    return {name: np.concatenate([sample[name] for sample in samples]) for name in samples[0]}


def _row(column: Any, at: int, name: str, side: Side) -> Any:
    declared = side.declared(name)
    has_no_batch = declared and declared.shape is not None and len(declared.shape) < column.ndim
    return column[at, ...] if has_no_batch else column[at : at + 1]


def _takes_rows(batch: Values, side: Side) -> bool:
    """Whether the model takes this many rows at once."""
    for name, value in batch.items():
        dims = declared.shape if (declared := side.declared(name)) else None
        if dims is not None and len(dims) != value.ndim:
            return False
        if dims and isinstance(dims[0], int) and dims[0] == 1 != len(value):
            return False
    return True


def _images(value: object) -> list[Any]:
    items = list(value[:1]) if isinstance(value, list | tuple) else [value]
    if not items or not is_image(items[0]):
        return []
    items = list(value) if isinstance(value, list | tuple) else items
    return items if all(map(is_image, items)) else []


def _is_to_tokenize(name: str, values: Mapping[str, Any], side: Side) -> bool:
    """Not if it is fed as it is, or if it is only a column beside the ids that were made of it."""
    if not is_texts(values[name]):
        return False
    if declared := side.declared(name) if name in side.names else None:
        return declared.dtype in ("int32", "int64")
    return not (has_token_ids(values, side) or set(side.required) <= set(values))
