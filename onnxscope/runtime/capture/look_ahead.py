"""Has the worker run many iterations of a Loop in one call, since a call costs more than a small body.

An iteration's outputs are used only if the walk then feeds the very values that the worker did. So
an override, or a wiring that was read wrongly, costs time and changes no value.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph import ValueType
from onnxscope.inputs import Value, type_of
from onnxscope.runtime.capture.segments import Segment
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.ort.recurrence import Recurrence
from onnxscope.runtime.randomness import is_repeatable

# With larger outputs the call is a small part of the cost. The values that wait are outside the
# memory budget, so they are held to 2 MB.
_MOST_BYTES_EACH = 16_384
_MOST_ITERATIONS = 128

Outputs = tuple[list[Value], list[ValueType]]


class LookAhead:
    """`Segment.execute` for a segment of a Loop's body, with the session kept open."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._recurrence = _recurrence_of(segment)
        self._stacks: list[NDArray[Any]] = []
        self._types: list[ValueType] = []
        self._used = self._length = 0
        self._assumed: dict[str, Value] = {}
        self._is_worthwhile = False

    def execute(self, values: Sequence[Value], iterations_left: int | None) -> Outputs:
        """`iterations_left` counts this one, and is None if only the condition ends the Loop."""
        if self._recurrence and self._is_worthwhile:
            feeds = self._segment.feeds(values)
            if self._used == self._length:
                self._run_ahead(feeds, self._recurrence, iterations_left or _MOST_ITERATIONS)
            elif not self._was_assumed(feeds, self._recurrence):
                self._recurrence = None
            if self._recurrence and self._used < self._length:
                return self._next(feeds, self._recurrence)
        outputs, types = self._segment.execute(values, stay_open=True)
        if self._recurrence:
            self._is_worthwhile = types == self._types and _are_small_numbers(outputs, types)
            self._types = types
        return outputs, types

    def _run_ahead(self, feeds: dict[str, Value], recurrence: Recurrence, left: int) -> None:
        try:
            stacks = self._segment.run_iterations(feeds, recurrence, min(left, _MOST_ITERATIONS))
        except ExecutionError:  # The worker died. Single calls find the iteration that killed it.
            stacks, self._recurrence = [], None
        self._stacks, self._used, self._length = stacks, 0, len(stacks[0]) if stacks else 0
        if stacks:
            self._types = [type_of(stack[0, ...]) for stack in stacks]

    def _was_assumed(self, feeds: dict[str, Value], recurrence: Recurrence) -> bool:
        return all(
            feeds[name].item() == value.item() + 1
            if name == recurrence.counter
            else feeds[name] is value
            for name, value in self._assumed.items()
        )

    def _next(self, feeds: dict[str, Value], recurrence: Recurrence) -> Outputs:
        # A view would keep the whole stack in memory.
        outputs = [stack[self._used, ...].copy() for stack in self._stacks]
        for value in outputs:
            value.setflags(write=False)
        self._used += 1
        self._assumed = feeds | {name: outputs[at] for name, at in recurrence.carried.items()}
        if self._used == self._length:
            # Shapes that change in every iteration would have each one computed twice.
            self._is_worthwhile = self._length > 1 and _are_small_numbers(outputs, self._types)
            self._stacks, self._assumed = [], {}
        return outputs, self._types


def _recurrence_of(segment: Segment) -> Recurrence | None:
    """None unless the segment is a Loop's whole body, and running it once more does no harm."""
    body = segment.nodes[0].graph
    if not (segment.options.isolate and body.owner and body.owner.standard_op == "Loop"):
        return None
    if segment.nodes != tuple(node for node in body.nodes if not node.is_constant):
        return None
    if any(node.bodies or not is_repeatable(node) for node in segment.nodes):
        return None
    positions = {id: at for at, id in enumerate(segment.outputs)}
    counter, *states = body.inputs
    carried = {
        state.name: positions[result.id]
        for state, result in zip(states, body.outputs, strict=False)
        if state in segment.inputs and result.id in positions
    }
    name = counter.name if counter in segment.inputs else None
    return Recurrence(carried, name, positions.get(body.outputs[0].id))


def _are_small_numbers(values: Sequence[Value], types: Sequence[ValueType]) -> bool:
    return (
        all(type.kind == "tensor" for type in types)
        and all(isinstance(value, np.ndarray) and value.dtype.kind in "biuf" for value in values)
        and sum(value.nbytes for value in values) <= _MOST_BYTES_EACH
    )
