"""A reference that is the same model on each row of the batch alone, without its padding."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Alignment, Match, PartialSlot
from onnxscope.comparison.quantization import real_slot
from onnxscope.display import ProgressBar
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, ValueType, is_float
from onnxscope.inputs import Value
from onnxscope.runtime import Run, Slot, may_be_random
from onnxscope.runtime.capture import capture
from onnxscope.transforms import with_seeds
from onnxscope.verification import Array, measure

Index = tuple[Any, ...]
_BATCH = re.compile(r"\w*batch\w*", re.IGNORECASE)
# Rows that are put back in the wrong order are about as far off as noise, at -3 dB.
_LEAST_SNR_IF_MERGED = 3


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
        if places := _places(rows, slots, batch):
            stacked = _Stacked(batch, list(zip(places, slots, strict=True)))
            pairs[address] = Match(str(address), "name", sure=is_output), stacked
    if not run.failure and outputs.isdisjoint(address.id for address in pairs):
        raise OnnxscopeError(
            "No output has one part for each row of the batch, so rows cannot be compared. "
            "The batch is the inputs' dim with `batch` in its name, or else their first."
        )
    return Alignment(pairs)


def _run_rows(run: Run) -> list[Row]:
    feeds = run.inputs
    batched = _batched(run.graph, feeds)
    if not batched:
        raise OnnxscopeError("No input has a batch axis of free size, so no row can run alone.")
    _refuse_noise(run)
    leading = {name: np.moveaxis(feeds[name], axes[0], 0) for name, axes in batched.items()}
    size, mask = len(next(iter(leading.values()))), _padding_mask(leading)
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
            for name, (axis, *free) in batched.items():
                alone[name] = feeds[name].take([number], axis)
                length = int(axis == 0)
                if length in free and width and alone[name].shape[length] == width:
                    alone[name] = alone[name].take(kept, length)
            result = capture(run.graph, {n: _own(value) for n, value in alone.items()}, options)
            if result.failure:
                raise OnnxscopeError(f"Row {number} does not run alone: {result.failure.message}")
            rows.append(Row(number, result, kept, width))
    return rows


def _own(value: Value) -> Value:
    return np.array(value, order="C") if isinstance(value, np.ndarray) else value


def _refuse_noise(run: Run) -> None:
    """A random node may be switched off by an input, so it takes a run with other seeds to tell."""
    if random := next(filter(may_be_random, run.graph.walk()), None):
        again = capture(with_seeds(run.graph), run.inputs, run.options).outputs
        if not all(measure(again[id], run[id]).match for id in again.keys() & run.outputs.keys()):
            raise OnnxscopeError(
                f"{random.label!r} draws random numbers, so even the same row differs between "
                "runs. Feed the noise as an input, or turn Dropout off with `fix`."
            )


def _batched(graph: Graph, feeds: Mapping[str, Value]) -> dict[str, list[int]]:
    """The inputs that have the batch, each with that axis and then its others of free size."""
    shapes = {
        name: getattr(graph.declarations.get(name), "shape", None) or (None,) * value.ndim
        for name, value in feeds.items()
        if isinstance(value, np.ndarray) and value.ndim
    }
    named = {
        name: axis
        for name, shape in shapes.items()
        for axis, dim in enumerate(shape[: feeds[name].ndim])
        if isinstance(dim, str) and _BATCH.fullmatch(dim)
    }
    found: dict[str, list[int]] = {}
    size = None
    for name in sorted(shapes, key=lambda name: name not in named):
        axis = named.get(name, 0)
        free = [at for at, dim in enumerate(shapes[name]) if not isinstance(dim, int)]
        if axis in free and (own := feeds[name].shape[axis]) and own == (size := size or own):
            found[name] = sorted(free, key=lambda at: at != axis)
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


def _places(rows: Sequence[Row], slots: Sequence[Slot], batch: Slot) -> list[Index]:
    """Where each row's tensor lies in the batch's; nowhere, if that cannot be told.

    An axis may merge the batch with another dim, before or after it. Only the values tell which.
    """
    together, merged = batch.type.shape or (), []
    for axis, leads in itertools.product(range(len(together)), (True, False)):
        found = (
            _place(row, len(rows), slot.type.shape, together, axis, leads=leads)
            for row, slot in zip(rows, slots, strict=True)
        )
        if len(places := list(filter(None, found))) == len(rows):
            if together[axis] == len(rows):
                return places
            merged.append(places)
    if not merged or len(rows) == 1:
        return []
    whole, alone = batch.read(), np.concatenate([slot.read().ravel() for slot in slots])

    def snr_db(places: Sequence[Index]) -> float:
        return measure(np.concatenate([whole[place].ravel() for place in places]), alone).snr_db

    best = max(merged, key=snr_db)
    return best if snr_db(best) > _LEAST_SNR_IF_MERGED else []


def _place(
    row: Row, rows: int, alone: Any, together: Any, batch_axis: int, *, leads: bool
) -> Index | None:
    if not alone or len(alone) != len(together) or together[batch_axis] % rows:
        return None
    positions = []
    for axis, (part, whole) in enumerate(zip(alone, together, strict=True)):
        share = whole // rows if axis == batch_axis else whole
        if part != share and (part, share) != (len(row.kept), row.width):
            return None
        own = np.arange(share) if part == share else row.kept
        if axis == batch_axis:
            own = row.number * share + own if leads else own * rows + row.number
        positions.append(own)
    return np.ix_(*positions)
