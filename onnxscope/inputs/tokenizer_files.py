"""Finds and loads the files that travel with a model: its tokenizer, and other settings."""

import os
from pathlib import Path
from typing import Any

from onnxscope.graph import Graph
from onnxscope.graph.io import user_path
from onnxscope.inputs.extras import SetupError, library

TOKENIZER_FILE = "tokenizer.json"


def file_beside(graph: Graph, name: str) -> Path | None:
    """A file in the model's folder; or one level up, where the Hub keeps it for `onnx/`."""
    if graph.path is None:
        return None
    folder = graph.path.parent
    folders = (folder, folder.parent) if folder.name.lower() == "onnx" else (folder,)
    return next((place / name for place in folders if (place / name).is_file()), None)


def find_tokenizer(graph: Graph, given: Any = None) -> Any:
    """The model's `tokenizers.Tokenizer`, or None if none is given and none lies beside it.

    Args:
        graph: The model, beside which `tokenizer.json` is looked for.
        given: That file, its folder, a Tokenizer, or a fast tokenizer of transformers.

    Returns:
        A tokenizer of our own, which neither pads nor truncates.

    >>> find_tokenizer(graph).encode("some text").ids
    """
    given = given if given is not None else file_beside(graph, TOKENIZER_FILE)
    if given is None:
        return None
    tokenizers = library("tokenizers")
    if isinstance(given, str | os.PathLike):
        path = user_path(given)
        path = path / TOKENIZER_FILE if path.is_dir() else path
        graph.weights.files_read.add(path.absolute())
        try:
            tokenizer = tokenizers.Tokenizer.from_str(path.read_text("utf-8-sig"))
        except Exception as error:  # Before version 1, the library raises a bare Exception.
            why = getattr(error, "strerror", None) or str(error)[:200]
            raise SetupError(f"Cannot read the tokenizer {str(path)!r}: {why}.") from None
    elif isinstance(own := getattr(given, "backend_tokenizer", given), tokenizers.Tokenizer):
        tokenizer = tokenizers.Tokenizer.from_str(own.to_str())
    else:
        raise SetupError(
            f"A tokenizer is a {TOKENIZER_FILE}, its folder, or a fast tokenizer; "
            f"not this {type(given).__name__}."
        )
    if hasattr(tokenizer, "compile"):  # From version 1 on, only a compiled tokenizer encodes.
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def require_tokenizer(graph: Graph, given: Any = None) -> Any:
    """`find_tokenizer`, for a job that cannot do without one."""
    if (tokenizer := find_tokenizer(graph, given)) is None:
        raise SetupError(
            f"Text needs a tokenizer, and there is no {TOKENIZER_FILE} beside the model. "
            "Name one with --tokenizer, or in Python with `tokenizer=`."
        )
    return tokenizer
