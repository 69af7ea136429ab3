"""A reference that is the same model on each row of the batch alone, without its padding."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxscope.comparison.metrics import Array, is_float
from onnxscope.comparison.pairs import Alignment, PartialSlot, Twin
from onnxscope.comparison.quantization import real_slot
from onnxscope.comparison.structure import Structure
from onnxscope.display.progress import ProgressBar
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, ValueType
from onnxscope.inputs import Value
from onnxscope.runtime import Run, Slot, capture

Index = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class Row:
    """One row's run. `kept` are the positions, of `width` in the batch, that are not padding."""

    number: int
    run: Run
    kept: Array
    width: int


class _Stacked(PartialSlot):
    """The rows' values, each in its place in the batch's."""

    __slots__ = ("_batch", "_parts")

    def __init__(self, batch: Slot, parts: Sequence[tuple[Index, Slot]]) -> None:
        self._batch, self._parts = batch, parts

    @property
    def type(self) -> ValueType:
        return self._batch.type

    def read(self) -> Array:
        whole = self._batch.read().copy()
        for index, slot in self._parts:
            whole[index] = slot.read()
        return whole

    def covered(self) -> Array:
        mask = np.zeros_like(self._batch.read(), bool)
        for index, _ in self._parts:
            mask[index] = True
        return mask


def align_rows(ours: Structure) -> Alignment:
    """Tensors without a batch axis, such as shapes and a quantizer's scale, have no counterpart."""
    run = ours.run
    rows, pairs = _run_rows(run), {}
    outputs = {tensor.id for tensor in ours.graph.outputs}
    for address in run.slots:
        if address.id in ours.internal or address.id in ours.constant:
            continue
        if not all(address in row.run for row in rows):
            continue
        batch, slots = real_slot(run, address), [real_slot(row.run, address) for row in rows]
        is_output = address.id in outputs
        if not (is_output or is_float(batch.type.dtype)):
            continue  # A row's own number, or a position in the batch, differs by rights.
        places = [
            _place(row, len(rows), slot.type.shape, batch.type.shape)
            for row, slot in zip(rows, slots, strict=True)
        ]
        if None not in places:
            parts = [(place, slot) for place, slot in zip(places, slots, strict=True) if place]
            pairs[address] = Twin(str(address), "name", sure=is_output), _Stacked(batch, parts)
    return Alignment(pairs)


def _run_rows(run: Run) -> list[Row]:
    feeds = run.inputs
    batched = _batched(run.graph, feeds)
    if not batched:
        raise OnnxscopeError("No input has a batch axis of free size, so no row can run alone.")
    size = len(feeds[next(iter(batched))])
    mask = _padding_mask({name: feeds[name] for name in batched})
    if size == 1 and (mask is None or mask.all()):
        raise OnnxscopeError("The batch is one row without padding. Give it two rows or more.")
    options = replace(run.options, memory=run.options.budget() // size)
    rows = []
    with ProgressBar("Running rows", size, enabled=options.progress) as bar:
        for bar.done in range(size):
            number, width = bar.done, 0 if mask is None else mask.shape[1]
            kept = np.flatnonzero(mask[number]) if mask is not None else np.arange(0)
            kept = kept if kept.size else np.arange(width)
            alone = dict(feeds)
            for name, free_axes in batched.items():
                alone[name] = feeds[name][number : number + 1]
                if 1 in free_axes and width and alone[name].shape[1] == width:
                    alone[name] = alone[name][:, kept]
            result = capture(run.graph, {n: _own(value) for n, value in alone.items()}, options)
            if result.failure:
                raise OnnxscopeError(f"Row {number} does not run alone: {result.failure.message}")
            rows.append(Row(number, result, kept, width))
    return rows


def _own(value: Value) -> Value:
    return np.array(value, order="C") if isinstance(value, np.ndarray) else value


def _batched(graph: Graph, feeds: Mapping[str, Value]) -> dict[str, set[int]]:
    """The inputs whose first axis is the batch, each with its axes of free size."""
    found: dict[str, set[int]] = {}
    for name, value in feeds.items():
        if not isinstance(value, np.ndarray) or not value.ndim or not len(value):
            continue
        shape = getattr(graph.declarations.get(name), "shape", None) or (None,) * value.ndim
        free = {axis for axis, dim in enumerate(shape) if not isinstance(dim, int)}
        if 0 in free and (not found or len(value) == len(feeds[next(iter(found))])):
            found[name] = free
    return found


def _padding_mask(feeds: Mapping[str, Array]) -> Array | None:
    for name, value in feeds.items():
        if "mask" in name.lower() and value.ndim == 2 and np.isin(value, (0, 1)).all():
            # PyTorch's own key_padding_mask marks the padding, not the tokens.
            mask = value == 0 if "padding" in name.lower() else value != 0
            # A mask that is wider than every other input also covers a cache.
            others = (other for other in feeds.values() if other is not value)
            return mask if any(other.shape[1:2] == mask.shape[1:] for other in others) else None
    return None


def _place(row: Row, rows: int, alone: Any, together: Any) -> Index | None:
    """Where a row's tensor lies in the batch's; None if their shapes do not tell."""
    if not alone or not together or len(alone) != len(together):
        return None
    sizes = list(zip(alone, together, strict=True))
    batch_axis = next((axis for axis, pair in enumerate(sizes) if pair == (1, rows)), None)
    if batch_axis is None:
        return None
    positions = []
    for axis, (part, whole) in enumerate(sizes):
        if axis == batch_axis:
            positions.append(np.array([row.number]))
        elif part == whole:
            positions.append(np.arange(whole))
        elif (part, whole) == (len(row.kept), row.width):
            positions.append(row.kept)
        else:
            return None
    return np.ix_(*positions)
