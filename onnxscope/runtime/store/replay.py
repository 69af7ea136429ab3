"""Captured values, and how to compute again those that were evicted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import ValueType
from onnxscope.graph.analysis import reachable
from onnxscope.inputs import Value
from onnxscope.runtime.capture.segments import Segment
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.store.slots import Slot
from onnxscope.runtime.store.value_store import ABSENT, Keep, Store, frozen, size_of, unshared


@dataclass(frozen=True, slots=True, eq=False)
class Recipe:
    """One execution of a segment. `order` is later than that of any recipe it reads from."""

    segment: Segment
    inputs: tuple[Slot, ...]
    keys: tuple[int, ...]
    order: int
    last_use: dict[int, int]  # Of each output that is read, the order of the last reader.

    def input_values(self) -> list[Value]:
        return [slot.read() for slot in self.inputs]


class CapturedSlot(Slot):
    """A value in a store. Without a recipe, the store never drops it."""

    __slots__ = ("_type", "key", "recipe", "store")

    def __init__(self, store: Store, key: int, type: ValueType, recipe: Recipe | None) -> None:
        self.store, self.key, self.recipe, self._type = store, key, recipe, type

    @property
    def type(self) -> ValueType:
        return self._type

    def peek(self) -> Value:
        value = self.store.peek(self.key)
        return None if value is ABSENT else value

    def read(self) -> Value:
        value = self.store.get(self.key)
        if value is ABSENT:
            with self.store.lock:
                value = _replay(self)
        return unshared(value)


def keep_value(store: Store, value: Value, type: ValueType) -> CapturedSlot:
    """Store a value that no segment made."""
    key, value = next(store.keys), frozen(value)
    with store.lock:
        store.put(key, value, size_of(value), Keep.UNIQUE)
        store.trim()
    return CapturedSlot(store, key, type, None)


def new_recipe(store: Store, segment: Segment, inputs: Sequence[Slot]) -> Recipe:
    order = next(store.keys)
    for slot in inputs:
        if isinstance(slot, CapturedSlot) and slot.recipe:
            slot.recipe.last_use[slot.key] = order
    return Recipe(
        segment, tuple(inputs), tuple([next(store.keys) for _ in segment.outputs]), order, {}
    )


def _replay(wanted: CapturedSlot) -> Value:
    store = wanted.store
    recipes, found = _recipes_for(wanted)
    # A value that was found must not be evicted before its reader has run.
    needed_until = {
        slot.key: r.order for r in recipes for slot in r.inputs if isinstance(slot, CapturedSlot)
    }
    start = recipes[0].order
    working = {key: entry for key, entry in store.working_set.items() if key < start}
    working |= {
        key: (value, max(needed_until[key], working.get(key, (0, 0))[1]))
        for key, value in found.items()
    }
    store.working_set = {}
    del found
    for recipe in recipes:
        # Keeping what later segments read makes reading in graph order cost one run in all.
        working = {key: entry for key, entry in working.items() if entry[1] >= recipe.order}
        for key, value in zip(recipe.keys, _run_again(recipe), strict=True):
            working[key] = value, recipe.last_use.get(key, recipe.order)
            store.put(key, value, size_of(value), Keep.PASSING)
        del value
        store.trim()
    store.working_set = working
    return working[wanted.key][0]


def _recipes_for(wanted: CapturedSlot) -> tuple[list[Recipe], dict[int, Value]]:
    """What must run again, in order; and the values in memory that it starts from."""
    assert wanted.recipe is not None
    found = {}

    def needs(recipe: Recipe) -> Iterator[Recipe]:
        for slot in recipe.inputs:
            if not isinstance(slot, CapturedSlot) or slot.store is not wanted.store:
                continue
            if (value := slot.store.peek(slot.key)) is not ABSENT:
                found[slot.key] = value
            elif slot.recipe and not slot.store.is_spilled(slot.key):
                yield slot.recipe

    recipes = reachable([wanted.recipe], needs)
    return sorted(recipes, key=lambda recipe: recipe.order), found


def _run_again(recipe: Recipe) -> list[Value]:
    try:
        return recipe.segment.execute(recipe.input_values())[0]
    except ExecutionError as error:
        first = recipe.segment.nodes[0]
        raise OnnxscopeError(f"Replaying from {first.label!r} failed: {error}") from error
