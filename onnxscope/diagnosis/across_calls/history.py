"""A decoder's call, and the earlier call whose caches it continues."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from onnxscope.diagnosis.across_calls.cache_tokens import (
    CacheLayout,
    Rows,
    is_rounded_copy,
    source_rows,
)
from onnxscope.graph.analysis import Cache, Decoder, output_by_name
from onnxscope.inputs import Value
from onnxscope.runtime.calls import Call, CallSequence, same_value

# Where no input is an output bit for bit, this many earlier calls are searched for its tokens.
_MOST_SEARCHED = 8


@dataclass(frozen=True, eq=False)
class Turn:
    """One call of a decoder. `earlier` has the calls of any model that came shortly before.

    The inputs in `time_first` are read transposed, so that every rule sees [rows, tokens].
    """

    call: Call
    decoder: Decoder
    sequence: CallSequence
    earlier: Sequence[Call]
    time_first: Collection[str | None] = ()
    marks_padding: bool = False

    def __getitem__(self, name: str) -> Value:
        return self.turned(name, self.call.given[name].read())

    def turned(self, name: str | None, value: Value) -> Value:
        return value.T if name in self.time_first else value

    def get(self, name: str | None, call: Call | None = None) -> Value:
        """An array that this call, or another, was fed; or None."""
        slot = (call or self.call).given.get(name or "")
        is_array = slot and isinstance(slot.read(), np.ndarray)
        return self.turned(name, slot.read()) if slot and is_array else None

    @property
    def is_whole(self) -> bool:
        """Whether it was fed what the rules read. A call that was not has failed on its own."""
        ranks = {self.decoder.tokens: 2, **{c.past: c.axis + 1 for c in self.decoder.caches}}
        return all(np.ndim(self.get(name)) >= rank for name, rank in ranks.items())

    @property
    def rows(self) -> int:
        return len(self[self.decoder.tokens])

    @property
    def new(self) -> int:
        return self[self.decoder.tokens].shape[1]

    @property
    def room(self) -> int:
        cache = self.decoder.growing[0]
        return self[cache.past].shape[cache.axis]

    @cached_property
    def has_cache(self) -> bool:
        """False for empty caches, and for the zeros that stand in for them."""
        return any(self[cache.past].any() for cache in self.decoder.growing)

    @property
    def flag(self) -> bool | None:
        flag = self.get(self.decoder.cache_flag)
        return None if flag is None else bool(flag.any())

    def mask(self, call: Call | None = None) -> Value:
        """As bools. None if there is none, if it is additive, or if its ones mark padding."""
        mask = self.get(self.decoder.mask, call)
        is_plain = np.ndim(mask) == 2 and mask.any() and ((mask == 0) | (mask == 1)).all()
        return mask != 0 if is_plain and not self.marks_padding else None

    @cached_property
    def last(self) -> Call | None:
        """The call just before it in its thread that returned caches, whether or not they are used."""
        cache = self.decoder.growing[0]
        own = (call for call in self.earlier if call.thread == self.call.thread)
        return next((call for call in own if self.present(cache, call)), None)

    @cached_property
    def parent(self) -> Call | None:
        """The call whose outputs its caches are. Conversations may interleave, or branch."""
        if not self.has_cache:
            return None
        growing = self.decoder.growing
        links = Counter(link.call for c in growing if (link := self.call.links.get(c.past)))
        if links:
            return self.sequence.at(max(links, key=lambda index: (links[index], index)))
        # The first layer's values depend on the token alone, so the last layer tells calls apart.
        searched = self.earlier[:_MOST_SEARCHED]
        ends = dict.fromkeys((growing[-1], growing[0]))
        return next((call for c in ends for call in searched if self.origin(c, call)), None)

    def present(self, cache: Cache, call: Call) -> str | None:
        """The output of that call which this cache continues. A first step may be another model."""
        if cache.present in call.returned:
            return cache.present
        if call.called is self.call.called or not call.called.can_be_opened:
            return None
        name = output_by_name(call.model, self.call.model.tensor(cache.past))
        return name if name in call.returned else None

    def rows_in(self, cache: Cache, value: Value) -> Rows | None:
        """The rows of `value` that this cache's rows come from, or None if they do not."""
        past = self[cache.past]
        if not (same_value(past, value) or is_rounded_copy(past, value)):
            layout = CacheLayout.of(self.call.model, cache, past.shape, self.rows)
            return source_rows(past, value, layout, self.rows)
        if self.rows == 1:
            return (frozenset({0}),)
        return tuple(frozenset({row}) for row in range(self.rows))

    def origin(self, cache: Cache, call: Call) -> tuple[str, Rows] | None:
        """The output of that call which the cache was made from: its own, if that fits."""
        for name in self._candidates(cache, call):
            if rows := self.rows_in(cache, call.returned[name].read()):
                return name, rows
        return None

    @cached_property
    def origins(self) -> dict[Cache, tuple[str, Rows] | None]:
        parent = self.parent
        return {
            cache: self.origin(cache, parent) if parent else None for cache in self.decoder.growing
        }

    @cached_property
    def parent_rows(self) -> Rows:
        """For each row, the parent's rows that every cache agrees on."""
        found = [origin[1] for origin in self.origins.values() if origin]
        return tuple(frozenset.intersection(*sources) for sources in zip(*found, strict=True))

    def length_after(self, call: Call) -> int | None:
        """The length of the caches that a call returned."""
        cache = self.decoder.growing[0]
        name = self.present(cache, call)
        shape = np.shape(call.returned[name].read()) if name else ()
        return shape[cache.axis] if len(shape) > cache.axis else None

    def _candidates(self, cache: Cache, call: Call) -> Iterator[str]:
        own, link = self.present(cache, call), self.call.links.get(cache.past)
        linked = link.output if link and link.call == call.index else None
        others = (self.present(other, call) for other in self.decoder.caches)
        yield from filter(None, (own, linked))
        yield from (name for name in others if name and name != own)
