"""CallSequence: calls in order, with links from outputs to later inputs, in bounded memory."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import lt
from typing import Any, cast

import numpy as np

from onnxscope.display import (
    Block,
    Displayable,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    count,
    size_text,
)
from onnxscope.findings import SCHEMA, Location
from onnxscope.inputs import Value
from onnxscope.runtime.calls.call import Call, CalledModel, Link
from onnxscope.runtime.calls.held_values import HeldSlot, HeldValues, holds_nan
from onnxscope.runtime.calls.retention import MOST_CALLS, Retention
from onnxscope.runtime.options import parse_size

DEFAULT_MEMORY = "256MB"


@dataclass(slots=True)
class Tally:
    """A model's calls, the dropped ones included."""

    calls: int = 0
    failed: int = 0
    non_finite: int = 0


class CallSequence(Displayable):
    """The `calls` of one or more models, in the order in which they ended.

    A call holds only its inputs and outputs; `call.capture()` makes an ordinary Run of it. Past
    `memory`, calls are dropped from the middle, and `notes` says so.

    >>> sequence, model = CallSequence(), CalledModel.of(graph, options)
    >>> call = sequence.add(model, feeds, outputs)
    >>> sequence.at(call.links["past_key_values.0.key"].call)
    """

    def __init__(self, memory: int | str | None = None) -> None:
        self.budget = parse_size(DEFAULT_MEMORY if memory is None else memory)
        self.tallies: dict[CalledModel, Tally] = {}
        self.remarks: list[str] = []
        self._kept: dict[int, Call] = {}
        self._total = 0
        self._values, self._retention = HeldValues(), Retention(self.budget)
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.summary}>"

    @staticmethod
    def of(
        calls: Iterable[Call],
        tallies: Mapping[CalledModel, Tally],
        budget: int,
        remarks: Iterable[str] = (),
    ) -> CallSequence:
        """Internal: a finished sequence, such as a snapshot holds."""
        sequence = CallSequence(budget)
        sequence.tallies, sequence.remarks = dict(tallies), list(remarks)
        sequence._kept = {call.index: call for call in calls}
        sequence._total = sum(tally.calls for tally in tallies.values())
        return sequence

    def frozen(self) -> CallSequence:
        """Internal: the calls so far. It does not change while this one goes on."""
        with self._lock:
            tallies = {model: replace(tally) for model, tally in self.tallies.items()}
            return CallSequence.of(self.calls, tallies, self.budget, self.remarks)

    def add(
        self,
        model: CalledModel,
        inputs: Mapping[str, Value],
        outputs: Mapping[str, Value],
        *,
        error: Exception | None = None,
        location: Location | None = None,
        unread: Sequence[str] = (),
        is_load: bool = False,
    ) -> Call:
        """Internal: append a call, from any thread. Its values are not copied, so they must not change."""
        non_finite = tuple(name for name, value in outputs.items() if holds_nan(value))
        with self._lock:
            index, before = self._total, self._values.bytes
            given = {name: self._values.hold(value) for name, value in inputs.items()}
            links = {name: slot.origin for name, slot in given.items() if slot.origin}
            returned = {name: self._values.hold(value) for name, value in outputs.items()}
            for name, slot in returned.items():
                # Zeros are what any fresh state holds, so they say nothing of their origin.
                if slot.key is not None and _has_content(slot.value):
                    slot.origin = Link(index, name)
            tally = self.tallies.setdefault(model, Tally())
            call = self._kept[index] = Call(
                called=model,
                index=index,
                step=tally.calls,
                given=given,
                returned=returned,
                links=links,
                error=error,
                non_finite=non_finite,
                unread=tuple(unread),
                is_load=is_load,
                location=location,
                thread=threading.current_thread().name,
            )
            self._total += 1
            tally.calls += 1
            tally.failed += error is not None
            tally.non_finite += bool(non_finite)
            self._retention.admit(call, self._values.bytes - before)
            self._drop_excess(index)
        return call

    @property
    def calls(self) -> tuple[Call, ...]:
        """The calls that were kept."""
        with self._lock:
            return tuple(self._kept.values())

    @property
    def models(self) -> tuple[CalledModel, ...]:
        """The models that were called, each with its `name` and `graph`."""
        with self._lock:
            return tuple(self.tallies)

    @property
    def dropped(self) -> int:
        """How many calls were not kept."""
        return self._total - len(self._kept)

    @property
    def summary(self) -> str:
        """How many calls of how many models there were, in words."""
        return f"{count(self._total, 'call')} of {count(len(self.tallies), 'model')}"

    @property
    def notes(self) -> tuple[str, ...]:
        """What was dropped, and what could not be recorded."""
        if not self.dropped:
            return tuple(self.remarks)
        faults = sum(tally.failed + tally.non_finite for tally in self.tallies.values())
        faults -= sum(not call.ok for call in self.calls)
        note = (
            f"{self.dropped:,} of {count(self._total, 'call')} were dropped, to stay within "
            f"{size_text(self.budget)} and {MOST_CALLS:,} calls. "
        )
        note += f"{faults:,} of them went wrong too. " if faults else "None of them failed. "
        return (f"{note}To keep more, give a larger `memory`.", *self.remarks)

    def at(self, index: int) -> Call | None:
        """Find a call by its `index`.

        Args:
            index: Its place among the calls of all models, from 0.

        Returns:
            The call, or None if it was dropped.

        >>> recording.at(0).status
        'ran'
        """
        return self._kept.get(index)

    def maker_of(self, call: Call, input: str, index: tuple[int, ...]) -> Link | None:
        """Internal: the output in which an element of a call's input was made, if a kept call
        returned it.

        A cache hands an element on unchanged, so this passes over the calls that were fed it too.
        """
        found = None
        while (link := call.links.get(input)) and (earlier := self.at(link.call)):
            found, value = link, call.given[input].read()[index]
            before = earlier.given[input].read() if input in earlier.given else np.empty(0)
            is_inside = before.ndim == len(index) and all(map(lt, index, before.shape))
            if not (is_inside and before[index].tobytes() == value.tobytes()):
                break
            call = earlier
        return found

    def calls_of(self, model: CalledModel) -> tuple[Call, ...]:
        """List the calls of one model.

        Args:
            model: One of `models`.

        Returns:
            Its calls that were kept, in order.

        >>> len(recording.calls_of(recording.models[0]))
        1
        """
        return tuple(call for call in self.calls if call.called is model)

    def describe(self) -> Sequence[Block]:
        notes = [Paragraph(Span(note, "muted")) for note in self.notes]
        return [Heading(self.summary), *self.model_table(), *notes]

    def model_table(self) -> list[Block]:
        """Internal: the table of each model's calls."""
        rows: list[list[Text]] = [
            [Span(row["name"], "name")]
            + [f"{row[key]:,}" for key in ("calls", "failed", "non_finite", "dropped")]
            for row in self._model_rows()
        ]
        columns = ["model", "calls", "failed", "NaN or Inf", "dropped"]
        return [Table(columns, rows, numeric=(1, 2, 3, 4))] if rows else []

    def to_dict(self) -> dict[str, Any]:
        places = {model: at for at, model in enumerate(self.models)}
        return {
            "schema": SCHEMA,
            "models": self._model_rows(),
            "calls": [call.to_dict() | {"model_index": places[call.called]} for call in self.calls],
            "dropped": self.dropped,
            "notes": list(self.notes),
        }

    def _model_rows(self) -> list[dict[str, Any]]:
        kept = Counter(call.called for call in self.calls)
        return [
            {
                "name": model.name,
                "calls": tally.calls,
                "failed": tally.failed,
                "non_finite": tally.non_finite,
                "dropped": tally.calls - kept[model],
            }
            for model, tally in list(self.tallies.items())
        ]

    def _drop_excess(self, latest: int) -> None:
        while self._values.bytes > self.budget or len(self._kept) > MOST_CALLS:
            if (index := self._retention.next_to_drop(latest)) is None:
                return
            call = self._kept.pop(index)
            for slot in (*call.given.values(), *call.returned.values()):
                self._values.release(cast("HeldSlot", slot))


def _has_content(array: Value) -> bool:
    return bool(array.size and (array.flat[0] or np.count_nonzero(array)))
