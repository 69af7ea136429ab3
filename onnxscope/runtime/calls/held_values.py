"""The values of calls. Equal arrays are held once, which is also how an input finds its origin."""

import math
import sys
from collections.abc import Hashable

import numpy as np

from onnxscope.graph import ValueType, is_float
from onnxscope.inputs import Value, type_of
from onnxscope.runtime.calls.call import Link
from onnxscope.runtime.store.slots import Slot

_SAMPLED_ELEMENTS = 64
_SMALL_BYTES = 16_384
_BOOKKEEPING_BYTES = 1000  # The slot, its key and the array's header, so that no value is free.


class HeldSlot(Slot):
    """A value in memory. `origin` is the latest output that had it."""

    __slots__ = ("key", "origin", "size", "users", "value")

    def __init__(self, value: Value, key: Hashable = None) -> None:
        self.value, self.key, self.users = value, key, 0
        self.size = _BOOKKEEPING_BYTES + _size(value)
        self.origin: Link | None = None

    @property
    def type(self) -> ValueType:
        return type_of(self.value)

    def read(self) -> Value:
        return self.value

    peek = read


class HeldValues:
    """Counts each value's users, and the bytes of those that have any."""

    def __init__(self) -> None:
        self.bytes = 0
        self._by_key: dict[Hashable, HeldSlot] = {}

    def hold(self, value: Value) -> HeldSlot:
        """Take over a value that nobody will change."""
        key = _key(value)
        slot = self._by_key.get(key)
        if slot is None or not same_value(slot.value, value):
            slot = HeldSlot(value, key)
            self.bytes += slot.size
            if key is not None:
                self._by_key[key] = slot
        slot.users += 1
        return slot

    def release(self, slot: HeldSlot) -> None:
        slot.users -= 1
        if not slot.users:
            self.bytes -= slot.size
            if self._by_key.get(slot.key) is slot:
                del self._by_key[slot.key]


def same_value(one: Value, other: Value) -> bool:
    """Whether two arrays of numbers are equal bit for bit, so that a NaN equals itself."""
    if not (_is_numbers(one) and _is_numbers(other)):
        return False
    if one is other or (one.dtype, one.shape) != (other.dtype, other.shape):
        return one is other
    if one.nbytes <= _SMALL_BYTES:  # This takes a tenth of the time of a ufunc and a reduction.
        return one.tobytes() == other.tobytes()
    bits = f"u{one.itemsize}" if one.itemsize <= 8 else one.dtype
    return bool((one.view(bits) == other.view(bits)).all())


def holds_nan(value: Value) -> bool:
    """Whether it holds a NaN or +Inf, in one pass."""
    if isinstance(value, np.ndarray):
        if not (value.size and is_float(value.dtype)):
            return False
        with np.errstate(invalid="ignore"):  # The program may have asked numpy to raise.
            return not value.max() < math.inf
    if isinstance(value, list | dict):
        return any(map(holds_nan, value.values() if isinstance(value, dict) else value))
    return isinstance(value, float) and not value < math.inf


def _is_numbers(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "OSU"


def _key(value: Value) -> Hashable:
    """Equal arrays have equal keys, and it is rare for others to."""
    if not _is_numbers(value):
        return None
    flat = value.reshape(-1)
    sample = flat[:: flat.size // _SAMPLED_ELEMENTS | 1]
    return value.dtype, value.shape, sample.tobytes()


def _size(value: Value) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes + (sum(map(sys.getsizeof, value.flat)) if value.dtype.hasobject else 0)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sys.getsizeof(value) + sum(map(_size, items))
