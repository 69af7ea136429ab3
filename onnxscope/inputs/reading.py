"""Inputs and expected outputs, from wherever they are kept, as a dict of values that we own."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from onnxscope.display import count, join_words
from onnxscope.errors import InputError
from onnxscope.graph import Graph
from onnxscope.inputs import files
from onnxscope.inputs.audio import AUDIO_SUFFIXES
from onnxscope.inputs.files import Content, Unnamed
from onnxscope.inputs.images import IMAGE_SUFFIXES
from onnxscope.inputs.json_text import parse_json
from onnxscope.inputs.naming import Side
from onnxscope.inputs.real_data import REAL_SUFFIXES, converted, real_object, stacked
from onnxscope.inputs.request import Inputs
from onnxscope.inputs.samples import merged, sample_paths, samples_in
from onnxscope.inputs.texts import is_texts, reads_as_text, takes_text, text_feeds
from onnxscope.inputs.values import Value, is_typed, own_copy

# A `tokenizers.Encoding`'s attributes, by the names that exports give them.
_ENCODING = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
# Every tensor of a run is captured, so a large batch costs much more memory than it does otherwise.
_MOST_BATCHED_IMAGES = 32


@dataclass(frozen=True, slots=True)
class InputFiles:
    """The words of a command line: each a path, `name=path`, or `name=` and a JSON value."""

    words: tuple[str, ...]


InputsLike = (
    Mapping[str, Any] | str | os.PathLike[str] | InputFiles | Inputs | Sequence[Any] | ArrayLike
)


def read_inputs(inputs: InputsLike, graph: Graph) -> dict[str, Value]:
    """Read-only copies of the inputs, by name. They are not checked against the model."""
    return read_values(inputs, Side(graph, "input"))


def read_outputs(outputs: InputsLike, graph: Graph) -> dict[str, Value]:
    """Expected values by name, from the same forms. Positions count the model's outputs."""
    return read_values(outputs, Side(graph, "output"))


def read_values(given: Any, side: Side) -> dict[str, Value]:
    if isinstance(given, Inputs):
        given, side = given.data, replace(side, request=given)
    return owned({} if given is None and side.request.fill else _by_name(given, side), side)


def owned(values: Mapping[str, Any], side: Side) -> dict[str, Value]:
    values = converted(values, side)
    feeds = {name: own_copy(value, side.declared(name), name) for name, value in values.items()}
    if side.request.fill and (missing := [name for name in side.required if name not in feeds]):
        feeds |= side.generate_missing(feeds)
        side.note(f"Generated {count(len(missing), 'input')}: {join_words(missing, most=4)}.")
    return feeds


def _by_name(given: Any, side: Side) -> Mapping[str, Any]:
    if isinstance(given, os.PathLike):
        return merged(_one_sample(given, side), side)
    if isinstance(given, str | InputFiles):
        words = [given] if isinstance(given, str) else given.words
        contents = [content for word in words for content in _read_word(word, side)]
        return merged(_batched(contents, side) or contents, side)
    if isinstance(given, np.lib.npyio.NpzFile):
        given = side.by_keys(given)
    if (values := real_object(given, side)) is not None:
        return values
    if is_texts(given) and _are_prose(given, side):
        return text_feeds(given, side)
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


def _are_prose(texts: Sequence[str], side: Side) -> bool:
    """Whether strings are to be tokenized, and are not the values of inputs that take strings."""
    declared = (side.declared(name) for name in side.required)
    return side.word == "input" and all(own and own.dtype != "string" for own in declared)


def _batched(contents: Sequence[Content], side: Side) -> list[Content] | None:
    """Several images for one input with a dynamic batch, as that batch."""
    samples = [content for content in contents if isinstance(content, dict)]
    names = {name for sample in samples for name in sample}
    if not 1 < len(samples) == len(contents) or len(names) != 1:
        return None
    layout = side.images.get(name := names.pop())
    are_single = all(np.shape(sample[name])[:1] == (1,) for sample in samples)
    if layout is None or layout.batch not in (None, len(samples)) or not are_single:
        return None
    side.note(f"{name}: the {len(samples)} images are one batch.")
    return [stacked(samples)]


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
        has_suffix = value.lower().endswith((*files.SUFFIXES, *REAL_SUFFIXES))
        is_path = has_suffix and declared and declared.dtype != "string"
    else:
        is_path = isinstance(value, os.PathLike)
    return _named_file(name, value, side) if is_path else value


def _read_word(word: str, side: Side) -> Sequence[Content]:
    key, _, text = word.partition("=")
    if key == "text" and key not in side.names and text and not _is_there(text):
        return [{key: text}]
    is_named = "=" in word and (key in side.names or len(key.split()) < 2)
    if not is_named and not _is_there(word) and reads_as_text(word, side):
        return [text_feeds(word, side)]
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
    is_sound_or_text = rest.lower().endswith((".txt", *AUDIO_SUFFIXES))
    if is_sound_or_text and side.word == "input":  # It brings its mask, or its rate, along.
        return files.contents_of(
            Path(rest).expanduser(), side, name if name in side.names else None
        )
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
        hint = " If it is text, write text=WORD." if takes_text(side) and not path.suffix else ""
        raise InputError(f"The {side.word}s {os.fspath(given)!r} do not exist.{hint}")
    if selected is not None:
        side = replace(side, by_rows=True, by_lines=path.is_file())
    paths = sample_paths(path, side)
    every = (sample for found in paths for sample in samples_in(found, side))
    are_images = all(found.suffix.lower() in IMAGE_SUFFIXES for found in paths)
    if selected is None and are_images and 1 < len(paths) <= _MOST_BATCHED_IMAGES:
        images = [content for found in paths for content in files.contents_of(found, side)]
        if batch := _batched(images, side):
            return batch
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
    forms = join_words(files.SUFFIXES, most=9, last="or")
    return f"{str(path)!r} holds no {side.word}s: no {forms} file, and no real data for the model."


def _several(name: str, first: str) -> InputError:
    return InputError(
        f"{name!r} holds several samples. Name one, such as {first!r}, or run all with `sweep`."
    )
