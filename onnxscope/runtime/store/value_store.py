"""Keeps captured values within a memory budget."""

import heapq
import itertools
import threading
from collections import Counter
from enum import IntEnum, auto
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from onnxscope.inputs import Value
from onnxscope.runtime.store.spill import SpillFile

ABSENT = object()  # None is a value: an empty optional.
# The rest of the budget is for the segment that is running.
KEPT_SHARE = 0.75
_FAR_OVER = 3
_ARRAY_OVERHEAD_BYTES = 200


class Keep(IntEnum):  # A plain Enum hashes in Python, once for every value that is kept.
    """What losing a value would cost."""

    PASSING = auto()  # One segment's replay. These go first, the oldest first.
    CHECKPOINT = auto()  # Later replays start from it. The largest go first.
    UNIQUE = auto()  # It cannot be replayed, so it is spilled.


class Items(list[Any]):
    """A sequence. Unlike a list, it can be weakly referenced."""


class Store:
    """Values by key. It knows nothing of slots, so dropping a Run frees its values at once."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.lock = threading.RLock()
        self.keys = itertools.count()
        # What the last replay made, and what the replays after it would need.
        self.working_set: dict[int, tuple[Value, int]] = {}
        self._capacity = int(budget * KEPT_SHARE)
        self._held: dict[int, Value] = {}
        self._bytes = dict.fromkeys(Keep, 0)
        self._passing: dict[int, int] = {}
        self._unique: dict[int, int] = {}
        self._checkpoints: list[tuple[int, int, int]] = []
        self._checkpoints_of_size: Counter[int] = Counter()
        # An evicted value can still be found for as long as anyone else holds it.
        self._evicted: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._spilled: dict[int, int] = {}
        self._spill_file = SpillFile()

    @property
    def held_bytes(self) -> int:
        return sum(self._bytes.values())

    def put(self, key: int, value: Value, size: int, keep: Keep) -> None:
        """Add a value. Call `trim` after a batch of these."""
        if key in self._held or key in self._spilled:
            return
        self._held[key] = value
        self._bytes[keep] += size
        if keep is Keep.CHECKPOINT:
            # Among equals, every second one goes first, so that those left are evenly spread.
            number = self._checkpoints_of_size[size] = self._checkpoints_of_size[size] + 1
            heapq.heappush(self._checkpoints, (-size, number & -number, key))
        else:
            (self._passing if keep is Keep.PASSING else self._unique)[key] = size

    def peek(self, key: int) -> Value:
        """The value if it is in memory, or else ABSENT."""
        value = self._held.get(key, ABSENT)
        return self._evicted.get(key, ABSENT) if value is ABSENT else value

    def get(self, key: int) -> Value:
        """The value if it needs no replay, or else ABSENT."""
        value = self.peek(key)
        if value is ABSENT and key in self._spilled:
            with self.lock:
                value = frozen(self._spill_file.read(self._spilled[key]))
        return value

    def is_spilled(self, key: int) -> bool:
        return key in self._spilled

    def trim(self, expected_bytes: float = 0) -> None:
        """Evict down to the budget. `expected_bytes` is what the whole run will have made."""
        room = self._capacity
        # Most of such a run is replayed anyway, and touching fresh pages is what costs the time.
        if expected_bytes > _FAR_OVER * room:
            room = min(room, room // _FAR_OVER + self._bytes[Keep.UNIQUE])
        while self.held_bytes > room and self._evict_one(room):
            pass

    def _evict_one(self, room: int) -> bool:
        lasting = self._bytes[Keep.CHECKPOINT] + self._bytes[Keep.UNIQUE]
        if self._passing and (lasting <= room * KEPT_SHARE or room < self._capacity):
            keep, key = Keep.PASSING, next(iter(self._passing))
            size = self._passing.pop(key)
        elif self._unique and (
            self._bytes[Keep.UNIQUE] > self._capacity / 2 or not self._checkpoints
        ):
            keep, key = Keep.UNIQUE, next(iter(self._unique))
            self._spilled[key] = self._spill_file.write(self._held[key])
            size = self._unique.pop(key)
        elif self._checkpoints:
            negated, _, key = heapq.heappop(self._checkpoints)
            keep, size = Keep.CHECKPOINT, -negated
        else:
            return False
        self._bytes[keep] -= size
        value = self._held.pop(key, None)
        if isinstance(value, np.ndarray | Items):
            self._evicted[key] = value
        return True


def frozen(value: Value) -> Value:
    """The value with its arrays read-only."""
    if isinstance(value, np.ndarray):
        value.setflags(write=False)
    elif isinstance(value, list):
        return Items(map(frozen, value))
    return value


def unshared(value: Value) -> Value:
    """The value with containers of its own, which a caller may change."""
    if isinstance(value, list):
        return [unshared(item) for item in value]
    return dict(value) if isinstance(value, dict) else value


def size_of(value: Value) -> int:
    if isinstance(value, np.ndarray):
        text = sum(len(item) + 50 for item in value.flat) if value.dtype.hasobject else 0
        return value.nbytes + text + _ARRAY_OVERHEAD_BYTES
    if isinstance(value, list):
        return sum(map(size_of, value)) + _ARRAY_OVERHEAD_BYTES
    return _ARRAY_OVERHEAD_BYTES + (100 * len(value) if value else 0)
