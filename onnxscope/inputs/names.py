"""The names of a model's classes and tokens, as a person reads them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnxscope.graph import Graph
from onnxscope.graph.analysis import token_inputs
from onnxscope.inputs.class_labels import find_labels
from onnxscope.inputs.extras import SetupError
from onnxscope.inputs.tokenizer_files import find_tokenizer

_BLANKS = str.maketrans(" \n\r\t", "▁↵␍⇥")


@dataclass(frozen=True, slots=True)
class Names:
    """What a snapshot keeps of the labels and the tokenizer. Reading it needs no other package."""

    labels: tuple[str, ...] | None = None
    tokens: tuple[str, ...] | None = None

    def __bool__(self) -> bool:
        return bool(self.labels or self.tokens)

    def over(self, other: "Names") -> "Names":
        """These, and the other's in place of those that are missing."""
        return Names(self.labels or other.labels, self.tokens or other.tokens)


class Vocabulary:
    """The tokens of a tokenizer, or those that a snapshot kept."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def text(self, id: int) -> str:
        """The token of an id; or nothing, if there is none."""
        if isinstance(self._source, tuple):
            return str(self._source[id]) if 0 <= id < len(self._source) else ""
        return self._readable((self._source.id_to_token(id) if 0 <= id < 2**32 else None) or "")

    @cached_property
    def tokens(self) -> Sequence[str]:
        if isinstance(self._source, tuple):
            return self._source
        numbers = self._source.get_vocab()
        tokens = [""] * (max(numbers.values(), default=-1) + 1)
        for token, at in numbers.items():
            tokens[at] = self._readable(token)
        return tokens

    def _readable(self, token: str) -> str:
        """GPT-2 and its heirs spell " é" as "ĠÃ©". A part of a character stays as it is spelled."""
        decoder = self._source.decoder
        if type(decoder).__name__ != "ByteLevel" or "\ufffd" in (text := decoder.decode([token])):
            return token
        return str(text).translate(_BLANKS)


def given_names(graph: Graph, labels: Any, tokenizer: Any) -> Names:
    """Those that a user gave, in any form that `find_labels` and `find_tokenizer` take."""
    return Names(
        None if labels is None else find_labels(graph, labels),
        None if tokenizer is None else _tokens_of(find_tokenizer(graph, tokenizer)),
    )


def names_beside(graph: Graph) -> Names:
    """Those in the files beside a model, which will not travel with it."""
    tokens = None
    with suppress(SetupError):  # Nobody asked for tokens, so the ids will do.
        if graph.path is not None and token_inputs(graph):
            tokens = _tokens_of(find_tokenizer(graph))
    return Names(find_labels(graph) if graph.path is not None else None, tokens)


def _tokens_of(tokenizer: Any) -> tuple[str, ...] | None:
    return None if tokenizer is None else tuple(Vocabulary(tokenizer).tokens)
