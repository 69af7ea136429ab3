"""A reference that gets the same tokens: another ONNX decoder, a torch module or a function."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from onnxscope.comparison import Comparison, compare
from onnxscope.comparison.references import arguments_for, function_name, is_module, module_outputs
from onnxscope.errors import OnnxscopeError
from onnxscope.generation.loop import Expected, Loop, Turn
from onnxscope.graph import Graph
from onnxscope.inputs import Value, from_torch
from onnxscope.runtime import Run
from onnxscope.verification import Array


class OnnxReference:
    def __init__(self, loop: Loop, tokens: Sequence[int]) -> None:
        self._loop, self._tokens = loop, tokens
        self.name = loop.model.graph.name
        self.graphs: tuple[Graph, ...] = (loop.model.graph,)
        if refusal := loop.first.session.refusal:
            raise OnnxscopeError(f"The reference {self.name!r} does not load: {refusal}")
        expected = Expected(loop, tokens)
        self.after, self.exactly = expected.after, expected.exactly

    def on(self, tokens: Sequence[int]) -> "OnnxReference":
        return OnnxReference(self._loop, tokens)

    def compare(self, ours: Loop, turn: Turn, length: int) -> Comparison | None:
        """The step itself if the reference takes the same inputs, and else both uncached."""
        for theirs in (self._loop.model, self._loop.first):
            if (
                theirs.wiring == turn.model.wiring
                and (same := theirs.call(turn.feeds, turn.new)).ok
            ):
                return compare(turn.capture(), same.capture())
        if ours.takes_one_token or self._loop.takes_one_token:
            return None
        runs = [loop.uncached(self._tokens[:length]) for loop in (ours, self._loop)]
        logits = {runs[0].model.wiring.logits: runs[1].model.wiring.logits}
        return compare(runs[0].capture(), runs[1].capture(), mapping=logits)


class CalledReference:
    """It is called without a cache, on a whole prefix."""

    graphs: tuple[Graph, ...] = ()

    def __init__(self, function: Any, ours: Loop, tokens: Sequence[int], words: int) -> None:
        self._function, self._ours, self._tokens, self._words = function, ours, tokens, words
        self.name = function_name(function)
        self._rows = cache(self._call)

    def on(self, tokens: Sequence[int]) -> "CalledReference":
        return CalledReference(self._function, self._ours, tokens, self._words)

    def after(self, length: int) -> Array | None:
        rows = self._rows(len(self._tokens))
        return rows[length - 1] if len(rows) == len(self._tokens) else self.exactly(length)

    def exactly(self, length: int) -> Array | None:
        return np.array(self._rows(length)[-1])

    def compare(self, ours: Loop, turn: Turn, length: int) -> Comparison | None:
        if ours.takes_one_token or not is_module(self._function):
            return None
        run: Run = ours.uncached(self._tokens[:length]).capture()
        return compare(run, self._function, reference_inputs=self._arguments(length))

    def _call(self, length: int) -> Array:
        if is_module(self._function):
            result = module_outputs(self._function, self._arguments(length))
        else:
            result = self._function(np.array([self._tokens[:length]]))
        for value in _arrays_in(result):
            if value.shape[-1:] == (self._words,):
                return value.reshape(-1, self._words)[:length]
        raise OnnxscopeError(
            f"{self.name} returns no logits over the model's {self._words:,} tokens."
        )

    def _arguments(self, length: int) -> Any:
        feeder, ids = self._ours.first.feeder, np.array([self._tokens[:length]])
        parameters = inspect.signature(self._function.forward).parameters
        states = [value for value in feeder.further.values() if np.ndim(value) == 3]
        if states and {"decoder_input_ids", "encoder_outputs"} <= parameters.keys():
            mask = feeder.further.get("encoder_attention_mask")
            masks = {} if mask is None else {"attention_mask": mask}
            return {"decoder_input_ids": ids, "encoder_outputs": (states[0],), **masks}
        first, *rest = parameters.values()
        needs_more = any(
            p.kind is p.VAR_POSITIONAL or (p.default is p.empty and p.kind is not p.VAR_KEYWORD)
            for p in rest
        )
        if not needs_more and first.kind is not first.VAR_POSITIONAL:  # As in transformers.
            further = {name: value for name, value in feeder.further.items() if name in parameters}
            return {first.name: ids, **further}
        feeds = feeder.feeds(self._tokens[:length])
        return arguments_for(self._function, {t.id: feeds[t.id] for t in feeder.graph.inputs})


Reference = OnnxReference | CalledReference


def _arrays_in(result: Any) -> list[Value]:
    if isinstance(result, Mapping | list | tuple):
        items = result.values() if isinstance(result, Mapping) else result
        return [array for item in items for array in _arrays_in(item)]
    if hasattr(result, "detach"):
        return [from_torch(result)]
    return [result] if isinstance(result, np.ndarray) else []
