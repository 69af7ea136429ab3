"""Where a Run finds a value: in the model's file, in a store, or in an archive."""

from collections.abc import Mapping

from onnxscope.graph import Address, Iterations, Tensor, ValueType
from onnxscope.inputs import Value


class Slot:
    """One value's type, which is always at hand, and a way to read the value."""

    __slots__ = ()

    @property
    def type(self) -> ValueType:
        raise NotImplementedError

    @property
    def available(self) -> bool:
        """False for a value that was computed and left out; `read` then says why."""
        return True

    def read(self) -> Value:
        raise NotImplementedError

    def peek(self) -> Value:
        """The value if it is in memory now, or else None. Holding it keeps it there."""
        return None


class StoredSlot(Slot):
    """An initializer, or a Constant node's output."""

    __slots__ = ("tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @property
    def type(self) -> ValueType:
        return self.tensor.declared or ValueType()

    def read(self) -> Value:
        return self.tensor.value()


def find_slot(tensor: Tensor, iterations: Iterations, slots: Mapping[Address, Slot]) -> Slot | None:
    """A tensor's slot, as seen from a node that runs in these iterations."""
    slot = slots.get(tensor.at(iterations))
    return StoredSlot(tensor) if slot is None and tensor.stored is not None else slot
