"""The decoding loop, and the uncached runs that it is held against. It captures nothing."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from onnxscope.errors import OnnxscopeError
from onnxscope.generation.feeds import Feeder, Feeds
from onnxscope.generation.wiring import State, table_rows, wire
from onnxscope.graph import Graph
from onnxscope.graph.analysis import declared_shape
from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError, Options, Run
from onnxscope.runtime.capture import capture
from onnxscope.verification import Array, CachedSession, Outputs

_PROMISES_ALL = re.compile(r"present|past|total|\+", re.IGNORECASE)


class Model:
    """One file of a decoder, with its wiring and an open session."""

    def __init__(
        self,
        graph: Graph,
        further: Mapping[str, Value],
        by_user: Mapping[str, str],
        options: Options,
        buffer: int | None = None,
    ) -> None:
        self.graph, self.options = graph, options
        self.wiring = wire(graph, further, by_user)
        self.feeder = Feeder(graph, self.wiring, further, options, buffer)
        self._given = further, by_user

    @cached_property
    def session(self) -> CachedSession:
        return CachedSession(self.graph, self.options)

    def on(self, graph: Graph) -> "Model":
        """The same for an edited graph."""
        if graph is self.graph:
            return self
        return Model(graph, *self._given, self.options, self.feeder.buffer)

    def with_roles(self, roles: Mapping[str, str]) -> "Model":
        """The same model and session, with these inputs read otherwise."""
        further, by_user = self._given
        other = Model(self.graph, further, {**by_user, **roles}, self.options, self.feeder.buffer)
        other.session = self.session
        return other

    @cached_property
    def words(self) -> list[int]:
        """The size of the vocabulary, as far as the embedding shows it."""
        return table_rows(self.graph, self.wiring.tokens)

    def call(self, feeds: Feeds, new: int) -> "Turn":
        try:
            return Turn(self, feeds, new, self.session.run(feeds))
        except ExecutionError as error:
            return Turn(self, feeds, new, error=error)


@dataclass(frozen=True, slots=True)
class Turn:
    """One call, with `new` tokens."""

    model: Model
    feeds: Feeds
    new: int
    outputs: Outputs = field(default_factory=dict)
    error: ExecutionError | None = None

    @property
    def logits(self) -> Array:
        """A row for each new token; or only one, if the model keeps only the last."""
        logits = np.asarray(self.outputs[self.model.wiring.logits])
        words = self.model.words
        if logits.ndim == 3 and logits.shape[1] in words and logits.shape[2] in (self.new, 1):
            is_square = logits.shape[2] in words
            logits = logits if is_square else logits.swapaxes(1, 2)  # As a convolution has them.
        return logits.reshape(-1, logits.shape[-1])[: self.new]

    @property
    def ok(self) -> bool:
        return self.error is None and bool(np.isfinite(self.logits.max(1).astype(float)).all())

    def capture(self) -> Run:
        return capture(self.model.graph, self.feeds, self.model.options)

    def again(self, changed: Mapping[str, Value]) -> "Turn":
        return self.model.call({**self.feeds, **changed}, self.new)


class Loop:
    """A decoder. `first` takes the prompt, and is another file beside a "with past" export."""

    def __init__(self, model: Model, first: Model | None = None) -> None:
        self.model, self.first = model, first or model
        self.appended = False
        self.room = model.feeder.capacity  # The most tokens that fit, where there is a limit.
        self.has_cache = bool(model.wiring.carried)
        # Such an export takes its prompt a token at a time, and no run of it is uncached.
        self.takes_one_token = self.has_cache and self.first.feeder.fixed_length is not None
        if self.takes_one_token and self.first.feeder.fixed_length != 1:
            raise OnnxscopeError(
                f"{model.wiring.tokens!r} takes exactly {self.first.feeder.fixed_length} tokens, "
                "so the model cannot decode one at a time. Export it with a dynamic length."
            )
        made = {tensor.id for tensor in self.first.graph.outputs}
        for state in model.wiring.states:
            if self._source(state) not in made:
                raise OnnxscopeError(
                    f"No output of {self.first.graph.name!r} fills {state.past!r}. Name the model "
                    "that takes the prompt with --first-step (`first_step=` in Python), or give "
                    "that input's value."
                )

    def uncached(self, tokens: Sequence[int]) -> Turn:
        """All of these tokens in one call."""
        return self.first.call(self.first.feeder.feeds(tokens), len(tokens))

    def turns(self, tokens: list[int], prompt: int) -> Iterator[Turn]:
        """The steps, from the first `prompt` tokens. The caller may append to `tokens` as it goes."""
        start = 1 if self.takes_one_token else prompt
        turn, pasts = self.uncached(tokens[:start]), dict[str, Value]()
        while True:
            if start >= prompt or not turn.ok:
                yield turn
            if not turn.ok or start >= min(len(tokens), self.room or len(tokens)):
                return
            if self.has_cache:
                pasts = {s.past: self._next(s, turn, pasts) for s in self.model.wiring.states}
                feeds = self.model.feeder.feeds(tokens[start : start + 1], start, pasts)
                turn = self.model.call(feeds, 1)
                self.room = self.room or _room_in(turn, start)
            else:
                turn = self.uncached(tokens[: start + 1])
            start += 1

    def _source(self, state: State) -> str:
        return state.present or state.past.replace("past_key_values", "present")

    def _next(self, state: State, turn: Turn, pasts: Mapping[str, Value]) -> Value:
        if state.is_constant and pasts:  # After the first step, a merged decoder returns dummies.
            return pasts[state.past]
        present = turn.outputs[self._source(state)]
        if pasts and self._holds_only_new(state, present):
            self.appended = True
            return np.concatenate([pasts[state.past], present], state.axis)
        return present

    def _holds_only_new(self, state: State, present: Value) -> bool:
        """Some exports leave it to the caller to append. One that promises more has a fault."""
        graph = self.model.graph
        if state.is_buffer:
            return False
        if state.axis is None or state.present is None or present.shape[state.axis] != 1:
            return False
        dims = declared_shape(graph.tensor(state.present))[state.axis : state.axis + 1]
        if dims and dims[0] in (1, self.model.feeder.length_dim or 1):
            return True
        return not _PROMISES_ALL.search(f"{state.present} {dims}")


def _room_in(turn: Turn, position: int) -> int | None:
    """The length of a static cache, which shows in the one slot that a step writes."""
    if not position or not turn.ok:
        return None
    for state in turn.model.wiring.carried:
        past, present = turn.feeds[state.past], turn.outputs[state.present or ""]
        if state.axis is None and past.shape == present.shape:
            for axis, written in enumerate(np.nonzero(past != present)):
                if written.size and (written == position).all():
                    return past.shape[axis]
    return None


class Expected:
    """The logits after each prefix of `tokens`, from as few uncached runs as will do."""

    def __init__(self, loop: Loop, tokens: Sequence[int]) -> None:
        self._loop, self._tokens = loop, list(tokens)
        self._exact: dict[int, Array | None] = {}

    @cached_property
    def _rows(self) -> Mapping[int, Array]:
        """By the length of the prefix."""
        if self._loop.takes_one_token:
            turns = self._loop.turns(self._tokens, 1)
            return {length: turn.logits[-1] for length, turn in enumerate(turns, 1) if turn.ok}
        turn = self._loop.uncached(self._tokens[: self._loop.first.feeder.capacity])
        return dict(enumerate(turn.logits, 1)) if turn.ok and len(turn.logits) == turn.new else {}

    def after(self, length: int) -> Array | None:
        """From one run of all tokens, which is right if no position sees a later one."""
        return self._rows[length] if length in self._rows else self.exactly(length)

    def exactly(self, length: int) -> Array | None:
        """From a run of this prefix alone. None if that fails."""
        if self._loop.takes_one_token:
            return self._rows.get(length)
        if length not in self._exact:
            turn = self._loop.uncached(self._tokens[:length])
            self._exact[length] = turn.logits[-1].copy() if turn.ok else None
        return self._exact[length]
