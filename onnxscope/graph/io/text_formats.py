"""Models in onnx's three text formats. The content says which, whatever the file is called."""

import json
import re
from collections.abc import Callable

import onnx
from google.protobuf import json_format, text_format

from onnxscope.graph.io.wire import MOST_NESTING

_COMMENTS = re.compile(r"(?:\s|#[^\n]*+)*+")
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19]")
_STRING_COMMENT_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|#[^\n]*|[(){}]', re.DOTALL)
_FIELDS = "|".join(field.name for field in onnx.ModelProto.DESCRIPTOR.fields)
_MOST_QUOTED = 300


class TextFormatError(ValueError):
    """The text is no model. The message follows the word "is"."""


def encoding_of(head: bytes) -> str:
    """UTF-8, 16 or 32, by the byte order mark or by where the zero bytes are."""
    return json.detect_encoding(head)


def is_text_model(head: bytes) -> bool:
    text = head.decode(encoding_of(head), errors="replace")
    return not _CONTROL.search(text) and (_format_of(text) is not None or _is_all_comment(text))


def is_json_model(head: bytes) -> bool:
    """Whether JSON that starts so is a model, and not tensors."""
    text = head.decode(encoding_of(head), errors="replace")
    return bool(re.search(r'"(irVersion|ir_version)"\s*:|"graph"\s*:\s*\{\s*"(?!array)', text))


def parse_text_model(data: bytes) -> onnx.ModelProto:
    try:
        text = data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        raise TextFormatError(
            f"text, but neither UTF-8 nor UTF-16 at byte {error.start:,}. Save it as UTF-8."
        ) from None
    if (found := _format_of(text)) is None:
        raise TextFormatError("text, and in none of onnx's formats.")
    name, parse = found
    try:
        return parse(text.replace("\r\n", "\n").replace("\r", "\n"))
    except Exception as error:  # Three parsers, one of them native, with no common base.
        said = error.args[0] if error.args else ""
        said = said.decode(errors="replace") if isinstance(said, bytes) else str(error)
        lines = [line[:_MOST_QUOTED] for line in said.partition("Available Fields")[0].split("\n")]
        raise TextFormatError(f"not a model in {name}: {' '.join(lines[:4]).strip()}") from None


def _from_json(text: str) -> onnx.ModelProto:
    if not is_json_model(text.encode()):
        raise ValueError("it has no graph. If these are inputs, the model comes before them.")
    return json_format.Parse(text, onnx.ModelProto())


def _from_textproto(text: str) -> onnx.ModelProto:
    return text_format.Parse(_shallow(text), onnx.ModelProto())


def _from_onnx_syntax(text: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(_shallow(text))


_FORMATS = [
    (r"\{", "JSON", _from_json),
    (rf"({_FIELDS})\s*[:{{<]", "protobuf's text format", _from_textproto),
    (r"<\s*(#|\w+\s*:)|[\w\"]+\s*\(", "ONNX's text syntax", _from_onnx_syntax),
]


def _format_of(text: str) -> tuple[str, Callable[[str], onnx.ModelProto]] | None:
    start = _after_comments(text)
    for opening, name, parse in _FORMATS:
        if re.compile(opening).match(text, start):
            return name, parse
    return None


def _after_comments(text: str) -> int:
    comments = _COMMENTS.match(text)
    return comments.end() if comments else 0


def _is_all_comment(text: str) -> bool:
    return "#" in text and _after_comments(text) == len(text)


def _shallow(text: str) -> str:
    """The parsers recurse, and the native one would overflow the stack."""
    depth = 0
    for token in _STRING_COMMENT_OR_BRACKET.finditer(text):
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(token[0], 0)
        if depth > MOST_NESTING:
            raise ValueError(f"it is nested more than {MOST_NESTING} deep.")
    return text
