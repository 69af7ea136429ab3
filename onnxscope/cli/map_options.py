"""The --map flag: pairs of names, given one by one or in a JSON file."""

from collections.abc import Iterable
from pathlib import Path

from onnxscope.errors import OnnxscopeError
from onnxscope.inputs import json_document


def read_map(words: Iterable[str], form: str) -> dict[str, str]:
    """`form` shows one pair, for the error."""
    return {key: value for given in words for key, value in _pairs(given, form).items()}


def _pairs(given: str, form: str) -> dict[str, str]:
    key, equals, value = given.partition("=")
    if equals and not given.endswith(".json"):
        return {key: value}
    try:
        pairs = json_document(Path(given).read_bytes())
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise OnnxscopeError(
            f"--map takes {form} or a JSON file. Cannot read {given!r}: {why}."
        ) from None
    if not isinstance(pairs, dict) or not all(isinstance(name, str) for name in pairs.values()):
        raise OnnxscopeError(f"{given!r} must hold one object, from tensor names to tensor names.")
    return pairs
