"""The names of a model's classes: from a file, from its metadata, or from a config.json."""

import ast
import json
import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from onnxscope.errors import InputError
from onnxscope.graph import Graph
from onnxscope.graph.io import user_path
from onnxscope.inputs.tokenizer_files import file_beside

Labels = tuple[str, ...]

# Where transformers, timm, Ultralytics and others keep them.
_KEYS = ("id2label", "label_names", "names", "labels", "class_names", "classes", "categories")
_PLACEHOLDER = re.compile(r"LABEL_\d+")  # What transformers writes when it has no names.
_MOST_CLASSES = 1_000_000
_MOST_BYTES = 64 << 20


def find_labels(graph: Graph, given: Any = None) -> Labels | None:
    """The name of each class, in order; or None if none are given and the model has none.

    Args:
        graph: The model. Its metadata is tried first, and then a `config.json` beside it.
        given: A list, a mapping from index to name, or a file: JSON, or one name to a line.

    >>> find_labels(graph, "imagenet_classes.txt")[281]
    'tabby'
    """
    if isinstance(given, str | os.PathLike):
        graph.weights.files_read.add(user_path(given).absolute())
        return read_labels(given)
    if given is not None:
        if labels := _labels_in(given):
            return labels
        raise InputError("Labels are a list of names, a mapping from index to name, or a file.")
    metadata = {key.lower(): value for key, value in graph.metadata.items()}
    for text in (metadata[key] for key in _KEYS if isinstance(metadata.get(key), str)):
        if labels := _labels_in(_parsed(text) or text.split("\n" if "\n" in text else ",")):
            return labels
    if path := file_beside(graph, "config.json"):
        with suppress(InputError):  # Most configs name no classes.
            graph.weights.files_read.add(path.absolute())
            labels = read_labels(path)
            return None if all(map(_PLACEHOLDER.fullmatch, labels)) else labels
    return None


def read_labels(given: str | os.PathLike[str]) -> Labels:
    """The names in a file: JSON, or one to a line. An InputError says why there are none."""
    path = user_path(given)
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{str(path)!r} is too large to be a list of labels.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))  # It knows the marks that Windows writes.
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or "it is not UTF-8 text"
        raise InputError(f"Cannot read the labels {str(path)!r}: {why}.") from None
    lines = None if path.suffix.lower() == ".json" else text.rstrip().splitlines()
    if labels := _labels_in(_parsed(text) or lines):
        return labels
    raise InputError(
        f"{str(path)!r} has no labels. Give one to a line, or as JSON: a list, a mapping from "
        "index to name, or a config with id2label."
    )


def _parsed(text: str) -> Any:
    """A list or a mapping, in JSON or as Python prints it; otherwise None."""
    for parse in (json.loads, ast.literal_eval) if text.lstrip()[:1] in ("[", "{") else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text.strip())
    return None


def _labels_in(data: Any) -> Labels | None:
    if not isinstance(data, Mapping):
        is_list = isinstance(data, Iterable) and not isinstance(data, str | bytes)
        return tuple(map(_name, data)) if is_list else None
    if not all(str(key).isdecimal() and len(str(key)) < 10 for key in data):
        return next(filter(None, (_labels_in(data.get(key)) for key in _KEYS)), None)
    names = {int(key): _name(name) for key, name in data.items()}
    size = max(names, default=-1) + 1
    return tuple(names.get(at, "") for at in range(size)) if size <= _MOST_CLASSES else None


def _name(entry: Any) -> str:
    """Keras lists each class as a pair, of its synset and its name."""
    return str(entry[-1] if isinstance(entry, list | tuple) and entry else entry).strip()
