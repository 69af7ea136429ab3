"""Runs a session on its own outputs, as a Loop does with its body."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.inputs import Value
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.ort.session import Session

# The progress bar stands still meanwhile, and Ctrl-C loses what has not been handed over.
_MOST_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Recurrence:
    """How one iteration's feeds follow from the iteration before. The other feeds stay the same.

    `carried` has, by input name, the position of the output that it gets. `counter` names the input
    that goes up by one, and `condition` is the position of the output that ends the loop.
    """

    carried: Mapping[str, int]
    counter: str | None
    condition: int | None


def run_iterations(
    session: Session, feeds: Mapping[str, Value], recurrence: Recurrence, most: int
) -> list[NDArray[Any]]:
    """Each output, stacked over up to `most` iterations. The outputs must be tensors of numbers.

    It stops before an iteration that fails or that changes a shape; if that is the first, the list
    is empty.
    """
    feeds, rows = dict(feeds), list[list[Value]]()
    deadline, shapes = time.perf_counter() + _MOST_SECONDS, None
    with suppress(ExecutionError):
        while len(rows) < most and time.perf_counter() < deadline:
            row = session.run(feeds, brief=True)
            before, shapes = shapes, [value.shape for value in row]
            if before not in (None, shapes):
                break
            rows.append(row)
            if recurrence.condition is not None:
                going = row[recurrence.condition]
                if going.dtype != bool or going.size != 1 or not going.item():
                    break
            if len(rows) == 1 and not _fit(row, feeds, recurrence):
                break
            for name, position in recurrence.carried.items():
                feeds[name] = row[position]
            if recurrence.counter:
                feeds[recurrence.counter] = np.asarray(feeds[recurrence.counter] + 1)
    return [np.array(column) for column in zip(*rows, strict=True)]


def _fit(row: list[Value], feeds: Mapping[str, Value], recurrence: Recurrence) -> bool:
    """Whether the carried values keep their shapes. One that grows may soon be very large."""
    return all(row[at].shape == np.shape(feeds[name]) for name, at in recurrence.carried.items())
