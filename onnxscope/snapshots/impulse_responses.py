"""Finds the values that hold a convolution's kernel, as its response to an impulse does."""

from collections.abc import Collection, Iterator
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from onnxscope.errors import ModelError
from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import CONV_OPS
from onnxscope.runtime import Slot
from onnxscope.runtime.store import StoredSlot
from onnxscope.snapshots.snapshot import Snapshot, slots_of

# Two unrelated numbers of like size are equal at most once in 1 / eps tries. A leak has several
# times the matches that this gives, and a few more, which small tensors never reach by chance.
_TIMES_CHANCE, _LEAST_MATCHES = 2, 3


def holding_kernels(snapshot: Snapshot, weights: Collection[str]) -> set[str]:
    """The tensors with more of a kernel's very numbers than chance gives.

    `weights` are the hidden tensors, with their copies.
    """
    slots: dict[str, list[Slot]] = {}
    for _, address, slot in slots_of(snapshot):
        if slot.available and not isinstance(slot, StoredSlot) and is_float(slot.type.dtype):
            slots.setdefault(address.id, []).append(slot)
    found, leaked = set(), []
    for node in snapshot.graph.walk():
        if node in CONV_OPS and node.input(1) in weights and node.outputs[0] in slots:
            for kernel in _kernels(node, slots):
                if any(_is_response(node, kernel, slot.read()) for slot in slots[node.outputs[0]]):
                    found.add(node.outputs[0])
                    leaked.append(kernel)
    # An activation or a pooling passes the numbers on.
    for id, own in slots.items() if leaked else ():
        arrays = (value for slot in own if isinstance(value := slot.read(), np.ndarray))
        if any(_beats_chance([(kernel, array)]) for array in arrays for kernel in leaked):
            found.add(id)
    return found


def _kernels(node: Node, slots: dict[str, list[Slot]]) -> Iterator[NDArray[Any]]:
    tensor = node.graph.tensor(node.inputs[1])
    try:
        if tensor.origin.stored is not None:
            yield tensor.value()
    except ModelError:
        return
    yield from (slot.read() for slot in slots.get(tensor.id, ())[:1])


def _is_response(node: Node, kernel: NDArray[Any], output: NDArray[Any]) -> bool:
    """Each channel is held against its own filter, which leaves chance far less room."""
    filters = kernel.swapaxes(0, 1) if node.op_type == "ConvTranspose" else kernel
    if output.shape[1:2] != filters.shape[:1]:
        return _beats_chance([(kernel, output)])
    return _beats_chance(list(zip(filters, output.swapaxes(0, 1), strict=True)))


def _beats_chance(pairs: list[tuple[NDArray[Any], NDArray[Any]]]) -> bool:
    matches, by_chance = 0, 0.0
    for weight, value in pairs:
        ours, theirs = (np.unique(a[a != 0].astype(np.float64)) for a in (weight, value))
        matches += np.intersect1d(ours, theirs, assume_unique=True).size
        by_chance += ours.size * theirs.size * float(ml_dtypes.finfo(weight.dtype).eps)
    return matches >= _LEAST_MATCHES + _TIMES_CHANCE * by_chance
