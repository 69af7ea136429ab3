"""What a tensor means, and so which views fit it. web/types/values.d.ts describes the result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from onnxscope.graph import Graph, is_float
from onnxscope.graph.analysis import (
    TREE_OPS,
    Attention,
    attention_tensors,
    carries_values,
    channel_axes,
    classifier_labels,
    decoder_of,
    downstream,
    image_inputs,
    image_layout,
    lookups_by,
    score_tensors,
    token_inputs,
    token_tensors,
)
from onnxscope.inputs import Names, SetupError, Vocabulary, find_labels, find_tokenizer
from onnxscope.inspector import arrays
from onnxscope.runtime import Run

Meaning = dict[str, Any]
MOST_TOKENS = 16_384
_FEWEST_FOR_A_LINE = 17  # A table shows fewer at a glance.
_MOST_PADDING = 0.05  # Vocabularies are padded to a round size: T5's by 0.1%, Phi-2's by 1.8%.
_BEST_FIRST = ("trees", "tokens", "top", "image", "grid", "line")


@dataclass(frozen=True, slots=True)
class Naming:
    """The labels and the tokenizer that a user gave. Pass it to a Subject with the results."""

    labels: Any = None
    tokenizer: Any = None


class Meanings:
    """Knows one model's tensors. Each fact about the graph is worked out when first needed."""

    def __init__(self, graph: Graph, namings: Sequence[Naming], saved: Names) -> None:
        self.graph, self.saved = graph, saved
        labels = next((n.labels for n in reversed(namings) if n.labels is not None), None)
        tokenizer = next((n.tokenizer for n in reversed(namings) if n.tokenizer is not None), None)
        # What was given is read now, so that a wrong path is refused at once.
        self._given_labels = None if labels is None else find_labels(graph, labels)
        self._given_tokenizer = None if tokenizer is None else find_tokenizer(graph, tokenizer)

    @property
    def has_given_labels(self) -> bool:
        return self._given_labels is not None

    @cached_property
    def labels(self) -> tuple[str, ...] | None:
        return self._given_labels or self.saved.labels or find_labels(self.graph)

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        try:
            source = self._given_tokenizer or self.saved.tokens or find_tokenizer(self.graph)
        except SetupError:  # Nobody asked for tokens, so the ids will do.
            return None
        return None if source is None else Vocabulary(source)

    @property
    def given(self) -> Names:
        """The names that the user gave, for a snapshot to keep."""
        tokens = self._given_tokenizer and tuple(Vocabulary(self._given_tokenizer).tokens)
        return Names(self._given_labels, tokens)

    def of(self, key: str, grid: arrays.Grid, run: Run | None) -> Meaning:
        """The views that fit a value, each with its axes, and the `best` of them, if any."""
        id, array = self.graph.address(key).id, grid.array
        is_stored = self.graph.tensor(id).origin.stored is not None
        if is_stored or grid.length or not array.size:
            return by_shape(array, is_weight=is_stored)
        found = by_shape(array)
        best = {found.pop("best", None)} & {"line"}
        if self.graph.producers.get(id) in TREE_OPS:
            found["trees"] = True
            best.add("trees")
        if arrays.is_text(array):
            return _with_best(found, best)
        if id in self._attention and array.ndim in (3, 4) and "grid" in found:
            found.pop("image", None)
            found["grid"] = {"axes": list(range(array.ndim))[-3:], "noun": "head"}
            best.add("grid")
        elif array.ndim == 4 and (axis := self._channel_axes.get(id)) and "grid" in found:
            found["grid"]["axes"] = axes = [1, 2, 3] if axis == 1 else [3, 1, 2]
            found.pop("image", None)
            found |= {"image": axes} if array.shape[axis] in (1, 3, 4) else {}
            best.add("image" if array.shape[axis] in (1, 3) else "grid")
        elif run is not None and self._is_like_a_fed_image(array.shape, found.get("image"), run):
            best.add("image")
        if (layout := self._images.get(id)) and len(layout.axes) == array.ndim:
            found["image"] = [layout.axes.index(letter) for letter in "CHW"]
            best.add("image")
        if "grid" in found and array.shape[found["grid"]["axes"][0]] == 1:
            del found["grid"]
        if (grid.labels or id in self._scores) and _can_be_scores(array):
            size = array.shape[-1]
            is_vocabulary = self._is_vocabulary(id, size)
            is_named = grid.labels or len(self.labels or ()) == size
            if is_named or is_vocabulary or array.ndim < 4:  # Pictures and audio have four axes.
                # A language model's last position is the one that predicts something new.
                found["top"] = {"startsAtEnd": is_vocabulary or size in self._embedding_rows}
                best |= {"top"} if is_named or self._scores[id] else set()
        is_ids = array.dtype.kind in "iu" and array.size <= MOST_TOKENS
        if is_ids and id in self.token_tensors and self.vocabulary:
            found["tokens"] = True
            best.add("tokens")
        elif run is not None and (named := self._token_axes(id, array.shape, run)):
            found["tokenAxes"] = named
        if "grid" in found:
            found["channelAxis"] = found["grid"]["axes"][0]
        elif "image" in found or self._channel_axes.get(id, array.ndim) < array.ndim:
            found["channelAxis"] = found["image"][0] if "image" in found else self._channel_axes[id]
        return _with_best(found, best)

    def class_names(self, key: str, grid: arrays.Grid) -> tuple[Sequence[str] | None, str | None]:
        """The names along the last axis of scores, or else why the labels do not name it."""
        id, size = self.graph.address(key).id, grid.array.shape[-1]
        own = grid.labels or classifier_labels(self.graph, id)
        for names in (self._given_labels, own, self.labels):
            if names and len(names) == size:
                return names, None
        if self._is_vocabulary(id, size):
            return self._tokens, None
        if not self.labels:
            return None, None
        return None, f"the {len(self.labels):,} labels do not fit {size:,} scores"

    def token_text(self, id: int) -> str:
        """The token of an id; or nothing, if the tokenizer does not have it."""
        return self.vocabulary.text(id) if self.vocabulary else ""

    @cached_property
    def token_tensors(self) -> set[str]:
        scores = {id for id, is_scores in self._scores.items() if is_scores}
        return token_tensors(self.graph, set() if self.labels else scores)

    @property
    def ranked_tensors(self) -> list[str]:
        return list(self._scores)

    def _is_like_a_fed_image(self, shape: Sequence[int], axes: Any, run: Run) -> bool:
        """No convolution leads to a step of preprocessing, but it keeps the image's sides."""
        if not axes or shape[axes[0]] not in (1, 3):
            return False
        fed = ((run.type(id).shape or (), at.axes) for id, at in self._images.items() if id in run)
        return [shape[axis] for axis in axes[1:]] in (
            [size[order.index(side)] for side in "HW"]
            for size, order in fed
            if len(size) == len(order)
        )

    def _is_vocabulary(self, id: str, size: int) -> bool:
        if not (self._scores.get(id) and self._fed_by and self.vocabulary):
            return False
        return 0 <= size - len(self._tokens) <= _MOST_PADDING * size

    def _token_axes(self, id: str, shape: Sequence[int], run: Run) -> list[dict[str, Any]]:
        """The axes that run along an input's tokens. Equal sizes alone would not show that."""
        if len(shape) < 3 or not (self._fed_by and self.vocabulary):
            return []
        if attention := self._attention.get(id):
            sides = {len(shape) - 2: attention.queries, len(shape) - 1: attention.keys}
        elif len(shape) == 3 and shape[1] != shape[2]:  # Batch, tokens and features.
            sides = {1: id}
        else:
            return []
        named = []
        for axis, operand in sides.items():
            fed = [ids for ids, reached in self._fed_by.items() if operand in reached]
            sizes: dict[str, Any] = {ids: run.type(ids).shape or () for ids in fed if ids in run}
            fitting = [
                {"axis": axis, "ids": ids, "start": shape[axis] - size[1]}
                for ids, size in sizes.items()
                if len(size) == 2
                and 0 < math.prod(size) <= MOST_TOKENS
                and (shape[0] == size[0] or (attention and shape[0] % size[0] == 0))
                and (
                    shape[axis] == size[1]
                    or (axis == len(shape) - 1 and self._follows_cache(operand, shape, size, run))
                )
            ]
            named += fitting if len(fitting) == 1 else []
        return named

    def _follows_cache(self, keys: str, shape: Sequence[int], size: Any, run: Run) -> bool:
        """Whether the keys are those of a cache, and then those of the tokens that were fed."""
        caches, reached = self._cached
        cached = shape[-1] - size[1]
        return keys in reached and any(
            id in run and cached in (run.type(id).shape or ())[-2:-1] for id in caches
        )

    @cached_property
    def _cached(self) -> tuple[list[str], set[str]]:
        decoder = decoder_of(self.graph)
        caches = [cache.past for cache in decoder.growing] if decoder else []
        return caches, set(downstream(self.graph, caches, carries_values))

    @cached_property
    def _fed_by(self) -> Mapping[str, set[str]]:
        return {
            id: set(downstream(self.graph, [id], carries_values)) for id in token_inputs(self.graph)
        }

    @cached_property
    def _embedding_rows(self) -> set[int]:
        """The size of the vocabulary, as the graph shows it without a tokenizer."""
        return {use.rows for id in token_inputs(self.graph) for use in lookups_by(self.graph, id)}

    @property
    def _tokens(self) -> Sequence[str]:
        return self.vocabulary.tokens if self.vocabulary else ()

    @cached_property
    def _attention(self) -> Mapping[str, Attention]:
        return attention_tensors(self.graph)

    @cached_property
    def _channel_axes(self) -> Mapping[str, int]:
        return channel_axes(self.graph)

    @cached_property
    def _scores(self) -> Mapping[str, bool]:
        return score_tensors(self.graph)

    @cached_property
    def _images(self) -> Mapping[str, Any]:
        return image_inputs(self.graph)


def by_shape(array: arrays.Array, *, is_weight: bool = False) -> Meaning:
    """The views that a shape allows, with no graph to say what it is for."""
    shape, found = array.shape, Meaning()
    if arrays.is_text(array) or not array.size:
        return found
    long = [axis for axis, size in enumerate(shape) if size > 1]
    if 0 < len(long) <= 2 and shape[long[-1]] >= _FEWEST_FOR_A_LINE:
        found["line"] = long[-1]
    if len(long) > 1:
        found["channelAxis"] = 0 if is_weight and array.ndim > 2 else long[-1]
    if (array.ndim >= 3 and min(shape[-2:]) > 1) or (array.ndim == 4 and len(long) > 2):
        found["grid"] = {"axes": list(range(array.ndim))[-3:], "noun": "channel"}
    if layout := image_layout(shape):
        found["image"] = axes = [layout.axes.index(letter) for letter in "CHW"]
        found["grid"] = {"axes": axes, "noun": "channel"}
    if is_weight and array.ndim == 4 and "grid" in found:
        found["grid"] = {"axes": [0, 2, 3], "noun": "filter"}
    best = {"line"} if len(long) == 1 else set() if is_weight else {"image"}
    return _with_best(found, best)


def _with_best(found: Meaning, best: set[Any]) -> Meaning:
    view = next((view for view in _BEST_FIRST if view in best and view in found), None)
    return found | ({"best": view} if view else {})


def _can_be_scores(array: arrays.Array) -> bool:
    is_quantized = array.dtype.kind in "iu" and array.itemsize <= 2
    return array.ndim > 0 and array.shape[-1] > 1 and (is_float(array.dtype) or is_quantized)
