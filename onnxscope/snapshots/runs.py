"""A Run as a snapshot holds it, and the values that it may lack."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from onnxscope.errors import NotFoundError
from onnxscope.graph import Address, Graph, ValueType
from onnxscope.graph.io import is_left_out
from onnxscope.inputs import Value
from onnxscope.runtime import Failure, Run, Slot
from onnxscope.runtime.ort import environment_of, options_like
from onnxscope.runtime.store import StoredSlot

# Why a value was left out. The keys are part of the format.
REASONS = {
    "weights": "it would show a weight",
    "values": "values were not to be shared",
    "selection": "it was not among the chosen tensors",
    "size": "it did not fit the size cap",
}


class LeftOutSlot(Slot):
    """A value that was computed, and of which only the type was saved."""

    __slots__ = ("_name", "_type", "reason")

    def __init__(self, name: str, type: ValueType, reason: str) -> None:
        self._name, self._type, self.reason = name, type, reason

    @property
    def type(self) -> ValueType:
        return self._type

    @property
    def available(self) -> bool:
        return False

    def read(self) -> Value:
        why = REASONS.get(self.reason, "it was not saved")
        raise NotFoundError(f"{self._name!r} was left out of the snapshot: {why}.")


class SavedRun(Run):
    """It remembers the `environment` that computed it, also when it is saved again elsewhere."""

    def __init__(
        self,
        graph: Graph,
        slots: Mapping[Address, Slot],
        *,
        given: Mapping[str, Slot],
        shifted: Mapping[str, Slot],
        failures: Sequence[Mapping[str, Any]],
        environment: Mapping[str, Any],
        overridden: Sequence[str],
        paused_at: str | None,
    ) -> None:
        super().__init__(
            graph,
            slots,
            given=given,
            shifted=shifted,
            failures=[Failure.from_dict(failure, graph, slots) for failure in failures],
            options=options_like(environment),
            overridden=overridden,
            paused_at=paused_at,
        )
        self.environment = environment

    def __contains__(self, key: object) -> bool:
        if not super().__contains__(key):
            return False
        slot = self.slot(cast("str | Address", key))
        return not (isinstance(slot, StoredSlot) and is_left_out(slot.tensor))


def run_environment(run: Run | None) -> Mapping[str, Any]:
    if isinstance(run, SavedRun):
        return run.environment
    return environment_of(None if run is None else run.options)


def every_slot(run: Run) -> Iterator[tuple[Address, Slot]]:
    """What was fed, and then what was computed, in running order."""
    yield from ((Address(name), slot) for name, slot in run.given.items())
    yield from run.slots.items()
    yield from ((Address(id), slot) for id, slot in run.shifted.items())


def with_slots(
    run: Run,
    graph: Graph,
    change: Callable[[Address, Slot], Slot],
    failures: Sequence[Mapping[str, Any]] | None = None,
) -> Run:
    """The run on `graph`, which has the same ids, with each slot changed."""
    return SavedRun(
        graph,
        {address: change(address, slot) for address, slot in run.slots.items()},
        given={name: change(Address(name), slot) for name, slot in run.given.items()},
        shifted={id: change(Address(id), slot) for id, slot in run.shifted.items()},
        failures=[failure.to_dict() for failure in run.failures] if failures is None else failures,
        environment=run_environment(run),
        overridden=run.overridden,
        paused_at=run.paused_at,
    )
