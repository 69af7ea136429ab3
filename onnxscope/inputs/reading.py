"""Inputs and expected outputs, from wherever they are kept, as a dict of values that we own."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from onnxscope.display import join_words
from onnxscope.errors import InputError
from onnxscope.graph import Graph
from onnxscope.inputs import files
from onnxscope.inputs.files import Content, Unnamed
from onnxscope.inputs.json_text import parse_json
from onnxscope.inputs.naming import Side
from onnxscope.inputs.samples import merged, sample_paths, samples_in
from onnxscope.inputs.values import Value, is_typed, own_copy

# A `tokenizers.Encoding`'s attributes, by the names that exports give them.
_ENCODING = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}


@dataclass(frozen=True, slots=True)
class InputFiles:
    """The words of a command line: each a path, `name=path`, or `name=` and a JSON value."""

    words: tuple[str, ...]


InputsLike = Mapping[str, Any] | str | os.PathLike[str] | InputFiles | Sequence[Any] | ArrayLike


def read_inputs(inputs: InputsLike, graph: Graph) -> dict[str, Value]:
    """Read-only copies of the inputs, by name. They are not checked against the model."""
    return read_values(inputs, Side(graph, "input"))


def read_outputs(outputs: InputsLike, graph: Graph) -> dict[str, Value]:
    """Expected values by name, from the same forms. Positions count the model's outputs."""
    return read_values(outputs, Side(graph, "output"))


def read_values(given: Any, side: Side) -> dict[str, Value]:
    return owned(_by_name(given, side), side)


def owned(values: Mapping[str, Any], side: Side) -> dict[str, Value]:
    return {name: own_copy(value, side.declared(name), name) for name, value in values.items()}


def _by_name(given: Any, side: Side) -> Mapping[str, Any]:
    if isinstance(given, os.PathLike):
        return merged(_one_sample(given, side), side)
    if isinstance(given, str | InputFiles):
        words = [given] if isinstance(given, str) else given.words
        return merged([content for word in words for content in _read_word(word, side)], side)
    if isinstance(given, tuple) and hasattr(given, "_asdict"):
        given = given._asdict()
    if isinstance(given, Mapping):
        return {_checked(name): _or_file(name, value, side) for name, value in given.items()}
    batch = given if isinstance(given, list | tuple) else [given]
    if batch and all(hasattr(item, "type_ids") for item in batch):
        wanted = [name for name in _ENCODING if name in side.names] or list(_ENCODING)
        return {name: [getattr(item, _ENCODING[name]) for item in batch] for name in wanted}
    if isinstance(given, list | tuple):
        return _from_sequence(given, side)
    if not (is_typed(given) or isinstance(given, int | float)):
        raise InputError(
            f"{side.word.capitalize()}s are a mapping of names to arrays, arrays in the model's "
            f"order, or a path; not {type(given).__name__}."
        )
    if (name := side.only_one_left(())) is None:
        raise InputError(f"One array is given, but {side.summary}. Pass a dict, by name.")
    return {name: given}


def _from_sequence(given: Sequence[Any], side: Side) -> Mapping[str, Any]:
    name = side.only_one_left(())
    declared = side.declared(name)
    if given and isinstance(given[0], Mapping) and (not declared or declared.kind == "tensor"):
        if len(given) > 1:
            raise InputError(f"These are {len(given):,} samples. Pass one, or use `sweep` on all.")
        return _by_name(given[0], side)
    if name is None or (isinstance(given, tuple) and len(given) == 1):
        return side.by_position(given)
    shapes = {tuple(item.shape) for item in given if hasattr(item, "shape")}
    if len(shapes) > 1 and not (declared and declared.element):  # Such as (images, labels).
        return side.by_position(given)
    is_wrapped = len(given) == 1 and is_typed(given[0]) and not isinstance(given[0], np.generic)
    return {name: given[0] if is_wrapped and not (declared and declared.element) else given}


def _checked(name: object) -> str:
    if not isinstance(name, str):
        raise InputError(f"A name is text, and {name!r} is not. For positions, pass a list.")
    return name


def _or_file(name: str, value: Any, side: Side) -> Any:
    """A path in the place of a value stands for what the file holds, unless text is wanted."""
    if isinstance(value, str):
        declared = side.declared(name)
        is_path = value.lower().endswith(files.SUFFIXES) and declared and declared.dtype != "string"
    else:
        is_path = isinstance(value, os.PathLike)
    return _named_file(name, value, side) if is_path else value


def _read_word(word: str, side: Side) -> Sequence[Content]:
    if "=" not in word or _is_there(word):
        return _one_sample(word, side)
    # Both a name and a path may have an equals sign in them.
    splits = [(word[:at], word[at + 1 :]) for at, mark in enumerate(word[:1000]) if mark == "="]
    splits.sort(key=lambda split: (split[0] not in side.names, not _is_there(split[1])))
    name, rest = splits[0] if splits else ("", "")
    if not name or not rest:
        raise InputError(f"Cannot read {word!r}. Write NAME=FILE, with no spaces around the sign.")
    if not _is_there(rest):
        with suppress(ValueError, LookupError, TypeError):
            (value,) = parse_json(rest)
            return [{name: value}]
    return [{name: _named_file(name, rest, side)}]


def _is_there(word: str) -> bool:
    return files.exists(files.split_selector(word)[0])


def _named_file(name: str, given: str | os.PathLike[str], side: Side) -> Any:
    path, selected = files.split_selector(given)
    is_plain = selected is None and not os.path.isdir(path)  # noqa: PTH112
    contents = files.contents_of(path, side, name) if is_plain else _one_sample(given, side)
    if is_plain and len(contents) > 1:
        raise _several(str(path), f"{path}#0")
    if len(contents) == 1 and isinstance(contents[0], Unnamed):
        return contents[0].value
    values = merged(contents, side)
    if name in values or len(values) == 1:
        return values[name] if name in values else next(iter(values.values()))
    held = join_words(map(repr, values)) or "nothing"
    raise InputError(f"{str(path)!r} has no array {name!r}. It holds {held}.")


def _one_sample(given: str | os.PathLike[str], side: Side) -> Sequence[Content]:
    path, selected = files.split_selector(given)
    if not os.fspath(given) or not files.exists(path):
        raise InputError(f"The {side.word}s {os.fspath(given)!r} do not exist.")
    every = (sample for found in sample_paths(path, side) for sample in samples_in(found, side))
    samples = list(islice(every, 2) if selected is None else islice(every, selected, selected + 1))
    if not samples:
        raise InputError(_nothing_in(path, side, selected))
    contents = samples[0].read()
    if len(samples) > 1:
        raise _several(str(path), samples[0].name)
    return contents


def _nothing_in(path: Path, side: Side, selected: int | None) -> str:
    if selected is not None:
        return f"{str(path)!r} has no sample {selected}. They are counted from 0."
    return f"{str(path)!r} holds no {side.word}s: no {join_words(files.SUFFIXES, most=9, last='or')} file."


def _several(name: str, first: str) -> InputError:
    return InputError(
        f"{name!r} holds several samples. Name one, such as {first!r}, or run all with `sweep`."
    )
