"""Many samples of a model's inputs, as a stream."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.display import join_words
from onnxscope.errors import InputError
from onnxscope.graph import Graph
from onnxscope.inputs.csv_text import TABLE_SUFFIXES
from onnxscope.inputs.extras import SetupError
from onnxscope.inputs.files import LINE_SUFFIXES, exists, split_selector
from onnxscope.inputs.naming import Side
from onnxscope.inputs.reading import InputFiles, InputsLike, owned, read_values
from onnxscope.inputs.real_data import rows_of
from onnxscope.inputs.request import Inputs
from onnxscope.inputs.samples import merged, passed_over, sample_paths, samples_in
from onnxscope.inputs.tables import frame_columns, is_table, table_feeds
from onnxscope.inputs.texts import reads_as_text, takes_text, text_feeds
from onnxscope.inputs.values import Value

SamplesLike = (
    Iterable[InputsLike] | Mapping[str, InputsLike] | str | os.PathLike[str] | InputFiles | Inputs
)
# A sample's name, if it has one, and its feeds or why there are none.
Item = tuple[str | None, Mapping[str, Value] | InputError]

# What onnxruntime reads correctly as it is. These are in native byte order.
_PLAIN_DTYPES = frozenset(map(np.dtype, "? b h i l q B H I L Q e f d".split()))


def stream(
    samples: SamplesLike, graph: Graph, notes: list[str]
) -> tuple[Iterator[Item], int | None]:
    """The samples, and their number if it is known. Feeds may still be the caller's own arrays."""
    side = Side(graph, "input", by_rows=True)
    if isinstance(samples, Inputs):
        samples, side = samples.data, replace(side, request=samples)
    if is_table(samples):
        rows = rows_of(table_feeds(frame_columns(samples), side), side)
        return _from_objects(((None, row) for row in rows), side), len(rows)
    if isinstance(samples, str | os.PathLike | InputFiles):
        words = samples.words if isinstance(samples, InputFiles) else (os.fspath(samples),)
        found = [_matches(word) for word in words]
        if not any(found) and all("=" not in w and reads_as_text(w, side) for w in words):
            return _from_objects(((None, word) for word in words), side), len(words)
        if not all(found):
            return iter([(" ".join(words), read_values(_one_sample(words), side))]), 1
        paths = [path for given in chain(*found) for path in sample_paths(Path(given), side)]
        if others := [str(other) for path in paths for other in passed_over(path, side)]:
            notes.append(
                f"Not read, since the arrays beside them make their folder one sample: "
                f"{join_words(others, most=4)}."
            )
        has_lines = any(path.suffix.lower() in (*LINE_SUFFIXES, *TABLE_SUFFIXES) for path in paths)
        side = replace(side, by_lines=paths == [Path(found[0][0])])
        return _from_paths(paths, side), len(paths) if paths[1:] and not has_lines else None
    if isinstance(samples, Mapping):
        if not set(samples).isdisjoint(side.names):
            raise InputError("This is one sample. Pass a list of samples, or use `diagnose`.")
        return _from_objects(((str(n), s) for n, s in samples.items()), side), len(samples)
    side = replace(side, by_rows=False)  # Among samples, a table is one.
    try:
        unnamed = ((None, sample) for sample in samples)
    except TypeError:
        raise InputError(
            f"Samples are an iterable or a folder, not {type(samples).__name__}."
        ) from None
    return _from_objects(unnamed, side), _length(samples)


def _matches(word: str) -> list[str]:
    """Windows' shells leave `samples/*.npz` for the program to expand."""
    path = os.path.expanduser(word)  # noqa: PTH111 (Path's raises for an unknown user)
    if exists(path):
        return [path]
    return sorted(glob.glob(path)) if "*" in path else []  # noqa: PTH207


def _one_sample(words: tuple[str, ...]) -> InputFiles:
    """Of words that are no paths, NAME=FILE and FILE#N spell a single sample."""
    for word in words:
        if "=" not in word and not (word and exists(split_selector(word)[0])):
            raise InputError(f"The samples {word!r} do not exist.")
    return InputFiles(words)


def _length(samples: object) -> int | None:
    try:
        return len(samples) if isinstance(samples, Sized) else None
    except TypeError:  # A DataLoader over a stream has __len__, and no length.
        return None


def _from_paths(paths: Iterable[Path], side: Side) -> Iterator[Item]:
    for path in paths:
        for sample in samples_in(path, side):
            try:
                yield sample.name, owned(merged(sample.read(), side), side)
            except SetupError:
                raise
            except InputError as error:
                yield sample.name, error


def _from_objects(samples: Iterable[tuple[str | None, Any]], side: Side) -> Iterator[Item]:
    for name, sample in samples:
        if type(sample) is dict and _is_ready(sample) and not side.request.fill:
            yield name, sample
            continue
        is_text = isinstance(sample, str) and _is_text(sample, side)
        if name is None and isinstance(sample, str | os.PathLike) and not is_text:
            name = os.fspath(sample)
        try:
            given = text_feeds(sample, side) if is_text else sample
            yield name, read_values(given, side)
        except SetupError:
            raise
        except InputError as error:
            yield name, error


def _is_text(sample: str, side: Side) -> bool:
    """Among samples, a string is text unless it names a file, or looks as if it should."""
    is_word = sample.isalpha() and takes_text(side)
    return (is_word or reads_as_text(sample, side)) and not exists(split_selector(sample)[0])


def _is_ready(sample: dict[Any, Any]) -> bool:
    for name, value in sample.items():
        if (
            type(value) is not np.ndarray
            or value.dtype not in _PLAIN_DTYPES
            or type(name) is not str
        ):
            return False
    return True


def read_samples(given: InputsLike | SamplesLike, graph: Graph) -> list[Mapping[str, Value]]:
    """One sample in any form that `read_inputs` takes, or many in any form that `stream` takes."""
    whole = given
    side = Side(graph, "input", given) if isinstance(given, Inputs) else Side(graph, "input")
    given = given.data if isinstance(given, Inputs) else given
    items = given if isinstance(given, list | tuple) else ()
    are_feeds = any(isinstance(item, Mapping) and set(item) & set(side.names) for item in items)
    are_files = len(items) > 1 and all(isinstance(item, os.PathLike) for item in items)
    is_named = isinstance(given, Mapping) and given and set(given).isdisjoint(side.names)
    is_named = is_named and all(isinstance(item, Mapping) for item in given.values())  # type: ignore[union-attr]
    refusal = InputError("There are no samples.")
    if not (are_feeds or are_files or is_named or isinstance(given, Iterator)):
        try:
            return [read_values(given, side)]
        except SetupError:
            raise
        except InputError as error:
            refusal = error
    samples: list[Mapping[str, Value]] = []
    try:
        found = stream(whole, graph, [])[0]  # type: ignore[arg-type]
    except InputError:
        raise refusal from None
    for number, (name, feeds) in enumerate(found):
        if isinstance(feeds, InputError):
            if not (samples or are_feeds or are_files or is_named or name):
                raise refusal
            if name and repr(name) in str(feeds):
                raise feeds
            raise InputError(f"Sample {name or number} cannot be read: {feeds}")
        samples.append(owned(feeds, side))
    if not samples:
        raise refusal
    return samples
