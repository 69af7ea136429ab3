"""What a walk starts from, and what it has found so far."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from onnxscope.graph import Address, Graph
from onnxscope.inputs import Value, check_feeds, own_copy, type_of
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.options import Options
from onnxscope.runtime.ort.session import renew_arena
from onnxscope.runtime.store.replay import CapturedSlot, keep_value
from onnxscope.runtime.store.slots import Slot, find_slot
from onnxscope.runtime.store.value_store import Store


@dataclass(eq=False)
class Record:
    """`given` has all that was fed, by name; `feeds` has by id the inputs that are not `refused`."""

    graph: Graph
    options: Options
    store: Store
    given: Mapping[str, Slot]
    feeds: Mapping[str, Slot]
    refused: frozenset[str]
    overrides: Mapping[Address, Slot] = field(default_factory=dict)
    slots: dict[Address, Slot] = field(default_factory=dict)
    # The float16 outputs that differ without instrumentation, as they then are.
    plain_outputs: dict[Address, Slot] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)
    stored_slots: dict[str, Slot] = field(default_factory=dict)
    derived_from: dict[Address, tuple[tuple[Slot, ...], Slot]] = field(default_factory=dict)

    @classmethod
    def start(cls, graph: Graph, feeds: Mapping[str, Value], options: Options) -> "Record":
        store = Store(options.budget(graph.stored_bytes))
        weakref.finalize(store, renew_arena).atexit = False
        given = {
            name: keep_value(store, value, type_of(value, graph.declarations.get(name)))
            for name, value in feeds.items()
        }
        problems = check_feeds(graph, feeds)
        refused = frozenset(problem.name for problem in problems)
        accepted = {name: slot for name, slot in given.items() if name not in refused}
        for tensor in graph.inputs:
            if tensor.name not in given and tensor.name not in refused:  # An optional one.
                accepted[tensor.id] = keep_value(store, None, type_of(None, tensor.declared))
        record = cls(graph, options, store, given, accepted, refused)
        if problems:
            message = "; ".join(problem.message for problem in problems)
            record.failures.append(Failure(stage="feed", message=message))
        return record

    @property
    def has_float16(self) -> bool:
        computed = (slot for slot in self.slots.values() if isinstance(slot, CapturedSlot))
        return any(slot.type.dtype == "float16" for slot in computed)

    def fork(self, values: Mapping[Address, Any]) -> "Record":
        """An empty record with the same inputs and store, and with these tensors overridden."""
        overrides = dict(self.overrides)
        for address, value in values.items():
            tensor = self.graph.tensor(address.id)
            slot = find_slot(tensor, address.iterations, self.slots)
            known = slot.type if slot else tensor.declared
            copy = own_copy(value, known, tensor.name)
            overrides[address] = keep_value(self.store, copy, type_of(copy, known))
        still_refused = self.refused - {address.id for address in overrides}
        failures = [f for f in self.failures if f.stage == "feed" and still_refused]
        return replace(
            self,
            overrides=overrides,
            slots={},
            plain_outputs={},
            failures=failures,
            derived_from={},
        )
