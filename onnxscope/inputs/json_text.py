"""Tensors in JSON: nested lists, and what Polygraphy saves.

A fault is a ValueError, whose text follows the file's name.
"""

import base64
import io
import json
import re
from collections import Counter
from typing import Any

from onnxscope.graph.io import encoding_of
from onnxscope.inputs.arrays import read_npy, read_npz

_SPACE = re.compile(r"[\s\ufeff\x1a]*")
_HINTS = {
    "'": "JSON takes double quotes",
    "/": "JSON has no comments",
    "#": "JSON has no comments",
    "\u201c": "JSON takes straight quotes",
    "]": "remove the comma before it",
    "}": "remove the comma before it",
}
_NEVER_UNPICKLED = (
    "it holds a torch tensor, which Polygraphy saves as a pickle. That is never loaded, since it "
    "can run code. Save NumPy arrays instead: tensor.numpy()"
)


class _Results(list[Any]):
    """The samples of Polygraphy's saved outputs, one runner after another."""


def decoded(data: bytes) -> str:
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        raise ValueError(
            f"it is neither UTF-8 nor UTF-16 at byte {error.start:,}. Save it as UTF-8"
        ) from None


def json_document(data: bytes) -> Any:
    """The one document in a file of settings."""
    documents = parse_json(decoded(data))
    if len(documents) != 1:
        raise ValueError("it holds several JSON documents" if documents else "it is empty")
    return documents[0]


def json_samples(data: bytes, *, are_inputs: bool) -> list[Any]:
    """Each sample in a document: a mapping by name, or a bare value."""
    samples: list[Any] = []
    for document in parse_json(decoded(data)):
        if isinstance(document, _Results) and are_inputs:
            raise ValueError("it holds Polygraphy's outputs. Save the inputs, with --save-inputs")
        if isinstance(document, _Results) and not document:
            raise ValueError("it holds no outputs, which is what a failed Polygraphy run saves")
        is_list = isinstance(document, list) and all(isinstance(item, dict) for item in document)
        samples += document if is_list else [document]
    return samples


def parse_json(text: str) -> list[Any]:
    """The documents in a text: one, or as in JSON Lines several."""
    decoder, documents = json.JSONDecoder(object_pairs_hook=_object), []
    position = _after_space(text, 0)
    try:
        while position < len(text):
            document, position = decoder.raw_decode(text, position)
            documents.append(document)
            position = _after_space(text, position)
    except json.JSONDecodeError as error:
        raise ValueError(_syntax_fault(text, error)) from None
    except RecursionError:
        raise ValueError("its lists are nested too deeply") from None
    return documents


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position


def _syntax_fault(text: str, error: json.JSONDecodeError) -> str:
    rest = text[error.pos : error.pos + 20]
    if not rest.strip() or error.msg.startswith("Unterminated"):
        return f"it is truncated: the JSON stops short, in line {error.lineno}"
    hint = f"; {_HINTS[rest[0]]}" if rest[0] in _HINTS else ""
    if re.match(r"(?i)-?(nan|inf|true|false)", rest):
        hint = "; JSON spells these NaN, Infinity, true and false"
    return f"it is not JSON in line {error.lineno}, column {error.colno}, at {rest!r}{hint}"


def _object(pairs: list[tuple[str, Any]]) -> Any:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        ((twice, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"it gives {twice!r} twice")
    match fields.get("polygraphy_class"):
        case None:
            return fields
        case "ndarray":
            return _polygraphy_array(base64.b64decode(fields["array"]))
        case "Tensor":
            raise ValueError(_NEVER_UNPICKLED)
        case "LazyArray" | "LazyNumpyArray":
            return fields["values"]
        case "IterationResult":
            return fields["outputs"]
        case "RunResults":
            return _Results(sample for _, samples in fields["lst"] for sample in samples)
        case other:
            raise ValueError(f"it holds Polygraphy's {other!r}, which is no tensor")


def _polygraphy_array(data: bytes) -> Any:
    if data.startswith(b"PK"):  # Older versions wrote an archive of one array.
        (array,) = read_npz(io.BytesIO(data)).values()
        return array
    return read_npy(io.BytesIO(data), len(data))
