"""Decides which of a model's inputs, or outputs, a value without a proper name is meant for."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from onnxscope.display import count, join_words
from onnxscope.errors import InputError
from onnxscope.graph import Graph, ValueType
from onnxscope.inputs.preprocessing import Preprocessing, find_preprocessing
from onnxscope.inputs.request import Inputs, note
from onnxscope.inputs.tokenizer_files import require_tokenizer

if TYPE_CHECKING:
    from onnxscope.graph.analysis import ImageLayout

_NUMBERED = re.compile(r"(input|output|arr)_?([0-9]{1,9})", re.IGNORECASE)


@dataclass(frozen=True)
class Side:
    """A model's inputs, or its outputs, and how the user wants real data to be read for them.

    With `by_rows` each row of a table is a sample, and with `by_lines` each line of a text.
    """

    graph: Graph
    word: Literal["input", "output"]
    request: Inputs = field(default_factory=lambda: Inputs(None))
    by_rows: bool = False
    by_lines: bool = False
    _noted: set[str] = field(default_factory=set, compare=False)

    def note(self, text: str) -> None:
        """Say what was done to the data, once for all samples."""
        if text not in self._noted:
            self._noted.add(text)
            note(text)

    @cached_property
    def images(self) -> Mapping[str, "ImageLayout"]:
        from onnxscope.graph.analysis import image_inputs

        return image_inputs(self.graph) if self.word == "input" else {}

    @cached_property
    def preprocessing(self) -> Preprocessing | None:
        return find_preprocessing(self.graph, self.request.preprocess)

    @cached_property
    def tokenizer(self) -> Any:
        return require_tokenizer(self.graph, self.request.tokenizer)

    @cached_property
    def generate_missing(self) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
        from onnxscope.shapes import missing_inputs_generator  # Only inference knows their sizes.

        return missing_inputs_generator(self.graph)

    @cached_property
    def required(self) -> tuple[str, ...]:
        tensors = self.graph.inputs if self.word == "input" else self.graph.outputs
        return tuple(tensor.name for tensor in tensors)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """In order of position."""
        defaults = self.graph.defaults if self.word == "input" else ()
        return (*self.required, *(tensor.name for tensor in defaults))

    @cached_property
    def opposite(self) -> "Side":
        return Side(self.graph, "output" if self.word == "input" else "input")

    def declared(self, name: str | None) -> ValueType | None:
        return self.graph.declarations.get(name or "")

    def by_spelling(self, stem: str) -> str | None:
        """The name that a file's stem spells. A file cannot be called `onnx::Add_0` or `a/b`."""
        known = self._spellings.get(stem) or self._spellings.get(_plain(stem)) or []
        return known[0] if len(known) == 1 else None

    def by_number(self, stem: str) -> str | None:
        """The name at the position that `input_2`, or np.savez's `arr_2`, gives."""
        at = self.number_in(stem)
        return self.names[at] if at is not None and at < len(self.names) else None

    def number_in(self, stem: str) -> int | None:
        match = _NUMBERED.fullmatch(stem)
        return int(match[2]) if match and match[1].lower() in (self.word, "arr") else None

    def is_opposite(self, stem: str) -> bool:
        """Whether a file holds an output where inputs are read, or the other way round."""
        if self.by_spelling(stem) or self.number_in(stem) is not None:
            return False
        return bool(self.opposite.by_spelling(stem)) or self.opposite.number_in(stem) is not None

    def by_position(self, values: Sequence[Any]) -> dict[str, Any]:
        if len(values) > len(self.names):
            raise InputError(f"There are {len(values):,} values, but {self.summary}.")
        return dict(zip(self.names, values, strict=False))

    def by_keys(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """np.savez calls its positional arrays `arr_0`, `arr_1` and so on."""
        numbered = [f"arr_{at}" for at in range(len(arrays))]
        if set(arrays) == set(numbered) and set(numbered).isdisjoint(self.names):
            return self.by_position([arrays[key] for key in numbered])
        return dict(arrays)

    def only_one_left(self, given: Iterable[str]) -> str | None:
        left = set(self.required) - set(given)
        return left.pop() if len(left) == 1 else None

    @property
    def summary(self) -> str:
        listed = f": {join_words(map(repr, self.required))}" if self.required else ""
        return f"the model has {count(len(self.required), self.word)}{listed}"

    @property
    def typed_summary(self) -> str:
        typed = (f"{name} ({self.declared(name)})" for name in self.required)
        return f"the model's {self.word}s are {join_words(typed, most=4) or 'none'}"

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for name in dict.fromkeys(self.names):
            spellings.setdefault(_plain(name), []).append(name)
        return spellings | {name: [name] for name in self.names}


def _plain(name: str) -> str:
    # macOS decomposes the accents in a file's name. The mark keeps these apart from real names.
    return "\0" + re.sub(r"[\W_]+", "_", unicodedata.normalize("NFC", name).casefold()).strip("_")
