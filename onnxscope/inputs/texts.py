"""Text as a model's inputs: token ids, and the mask, types and positions that go with them."""

import re
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.display import join_words
from onnxscope.errors import InputError
from onnxscope.graph import element_type, numpy_dtype
from onnxscope.graph.analysis import caches_of, role_of
from onnxscope.inputs.extras import SetupError
from onnxscope.inputs.naming import Side
from onnxscope.inputs.tokenizer_files import TOKENIZER_FILE, file_beside

# The names under which a sample holds its text, if the model has no input of that name.
TEXT_KEYS = ("text", "sentence", "prompt")
_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>", "<|endoftext|>", "</s>")
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{0,10}(#\d+)?$")


def is_texts(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return bool(items) and all(isinstance(item, str) for item in items)


def reads_as_text(word: str, side: Side) -> bool:
    """Whether a word that names no file is text, and not a mistyped path."""
    if side.word != "input" or not reads_text(side):
        return False
    if _FILE_NAME.search(word) or (re.search(r"[/\\]", word) and _has_folder(word)):
        return False
    return len(word.split()) > 1 or (bool(word) and side.request.tokenizer is not None)


def reads_text(side: Side) -> bool:
    """Whether the model takes one string, or token ids. A table's one column of counts is none."""
    is_table = any((d := side.declared(name)) and d.dtype == "string" for name in side.required)
    return bool(_string_input(side) or (takes_tokens(side) and not is_table))


def has_token_ids(names: Container[str], side: Side) -> bool:
    return _by_role(side).get("token", "") in names


def takes_tokens(side: Side) -> bool:
    return "token" in _by_role(side)


def takes_text(side: Side) -> bool:
    has_tokenizer = side.request.tokenizer is not None or file_beside(side.graph, TOKENIZER_FILE)
    return bool(_string_input(side) or (has_tokenizer and _by_role(side).get("token")))


def text_feeds(texts: str | Sequence[str], side: Side, name: str | None = None) -> dict[str, Any]:
    """The inputs for one text, or for several as a padded batch. `name` is the ids' input."""
    texts = [texts] if isinstance(texts, str) else list(texts)
    if own := _string_input(side):
        declared = side.declared(own)
        rank = len(declared.shape) if declared and declared.shape is not None else 1
        shape = (len(texts), *[1] * (rank - 1)) if rank or texts[1:] else ()
        return {own: np.array(texts, object).reshape(shape)}
    roles = _by_role(side) | ({"token": name} if name else {})
    if "token" not in roles:
        raise SetupError(f"Text is given, but no input takes token ids: {side.typed_summary}.")
    encodings = side.tokenizer.encode_batch(texts)
    if not all(encodings):
        raise InputError("The text is empty: it has no tokens.")
    declared = side.declared(roles["token"])
    dims = (declared and declared.shape) or (None, None)
    # A longer text is not cut to fit: that it does not fit is the finding.
    length = max(*map(len, encodings), dims[-1] if isinstance(dims[-1], int) else 0)
    known = (side.tokenizer.token_to_id(token) for token in _PAD_TOKENS)
    pad = next((id for id in known if id is not None), 0)
    rows = {
        "token": [e.ids + [pad] * (length - len(e)) for e in encodings],
        "mask": [e.attention_mask + [0] * (length - len(e)) for e in encodings],
        "type": [e.type_ids + [0] * (length - len(e)) for e in encodings],
        "position": [range(length)] * len(texts),
    }
    feeds = {}
    for role, input in roles.items():
        wanted = side.declared(input)
        array = np.array(rows[role], numpy_dtype(element_type(wanted and wanted.dtype)))
        if role == "mask" and "padding" in input.lower():  # PyTorch's marks what to ignore.
            array = (array == 0).astype(array.dtype)
        is_flat = wanted and len(wanted.shape or (0, 0)) == 1 and len(texts) == 1
        feeds[input] = array[0] if is_flat else array
    source = TOKENIZER_FILE if side.request.tokenizer is None else "the given tokenizer"
    side.note(f"The text was tokenized by {source}, into {join_words(feeds)}.")
    if not (side.request.fill or side.by_lines) and caches_of(side.graph):
        side.note("A text gives no caches: --fill makes empty ones, and `generate` runs the loop.")
    return feeds


def _by_role(side: Side) -> dict[str, str]:
    """The first input for each thing that a tokenizer gives."""
    roles: dict[str, str] = {}
    integers = []
    for name in side.required:
        declared, role = side.declared(name), role_of(name)
        if not declared or len(declared.shape or ()) > 2 or "encoder" in name.lower():
            continue
        is_integer = declared.dtype in ("int32", "int64")
        if role == "mask" or (is_integer and role in ("token", "type", "position")):
            roles.setdefault(str(role), name)
        elif is_integer and role is None and declared.shape != ():
            integers.append(name)
    return {"token": integers[0], **roles} if len(integers) == 1 else roles


def _string_input(side: Side) -> str | None:
    declared = side.declared(name := side.only_one_left(()))
    return name if declared and declared.kind == "tensor" and declared.dtype == "string" else None


def _has_folder(word: str) -> bool:
    try:
        return " " not in word or Path(word).expanduser().parent.is_dir()
    except (OSError, ValueError, RuntimeError):
        return False
