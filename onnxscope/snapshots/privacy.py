"""A snapshot without weights, or without values. Both kinds of file are written from it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.comparison import Comparison
from onnxscope.errors import ModelError
from onnxscope.graph import Address, Graph
from onnxscope.graph.analysis import copies_of, weight_ids
from onnxscope.inputs import Names, Value
from onnxscope.runtime import Slot
from onnxscope.runtime.store import StoredSlot
from onnxscope.shapes import Shapes
from onnxscope.snapshots.impulse_responses import holding_kernels
from onnxscope.snapshots.redaction import Redactor
from onnxscope.snapshots.runs import LeftOutSlot
from onnxscope.snapshots.snapshot import Snapshot, slots_of, with_changed_slots
from onnxscope.transforms import without_weights

_HEAD_BYTES = 16
_LEAST_DIFFERENT_BYTES = 7  # Fewer, as in a row of zeros or of ones, is a coincidence.
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def withheld(snapshot: Snapshot, *, weights: bool, values: bool) -> Snapshot:
    """Keep only the kinds that are True. Nothing in the result leads back to the others."""
    if weights and values:
        return snapshot
    original = snapshot.graph
    hidden_weights = set() if weights else weight_ids(original)
    graph = original if weights else without_weights(original)
    stored = {t.id for t in original.all_tensors.values() if t.origin.stored is not None}
    if values:
        hidden = copies_of(original, hidden_weights | _repeating_rows(snapshot, hidden_weights))
        hidden |= copies_of(original, holding_kernels(snapshot, hidden))
    else:
        hidden = (set(original.all_tensors) - stored) | copies_of(original, hidden_weights)

    def change(address: Address, slot: Slot) -> Slot:
        if not slot.available:
            return slot
        if isinstance(slot, StoredSlot):
            if slot.tensor.graph.index is original.index and slot.tensor.id not in hidden:
                return StoredSlot(graph.tensor(slot.tensor.id))
        elif values and address.id not in hidden:
            return slot
        return LeftOutSlot(str(address), slot.type, "weights" if values else "values")

    redactor = Redactor(snapshot, hidden, hides_all=not values)
    result = with_changed_slots(
        snapshot,
        change,
        graph=graph,
        failures=lambda run: list(map(redactor.failure, run.failures)),
    )
    report, shapes, comparison = result.report, result.shapes, result.comparison
    if report:
        notes = tuple(map(redactor.remark, report.notes))
        report = replace(report, findings=redactor.findings(report.findings), notes=notes)
    if shapes is not None:
        findings = [
            finding.to_dict() for finding in redactor.findings(shapes.findings, static=True)
        ]
        shapes = Shapes.from_dict(shapes.to_dict() | {"findings": findings}, graph)
    if comparison:
        data = redactor.comparison(comparison)
        comparison = Comparison.from_dict(data, comparison.run, comparison.reference_slots)
    return replace(
        result,
        report=report,
        shapes=shapes,
        comparison=comparison,
        other_findings=redactor.findings(result.other_findings),
        names=result.names if weights else Names(),  # They go as the model's metadata does.
    )


def _repeating_rows(snapshot: Snapshot, weights: set[str]) -> set[str]:
    """The tensors with a row that starts as a weight's row or column does.

    No graph shows these: a one-hot input picks a row, and an input of zeros gives the bias.
    """
    known = _weight_heads(snapshot.graph, weights)
    found: set[str] = set()
    for _, address, slot in slots_of(snapshot) if known.size else ():
        if slot.available and address.id not in found and not isinstance(slot, StoredSlot):
            for array in _arrays(slot.read()):
                marks = _marks(_heads(array))
                if (known[np.searchsorted(known, marks) % known.size] == marks).any():
                    found.add(address.id)
    return found


def _weight_heads(graph: Graph, weights: set[str]) -> Any:
    marks = [np.empty(0, np.uint64)]
    for id in weights:
        try:
            array = graph.tensor(id).value()
        except ModelError:
            continue
        for view in (array, array.T) if array.ndim == 2 else (array, array.reshape(-1)):
            if view.ndim <= 2 or view.shape[-1] * view.itemsize >= _HEAD_BYTES:  # No 3x3 kernel.
                marks.append(_marks(_varied(_heads(view), _LEAST_DIFFERENT_BYTES)))
        if array.squeeze().ndim <= 1 and array.itemsize >= 4:  # A Conv's bias fills whole rows.
            filled = np.broadcast_to(array.reshape(-1, 1), (array.size, _HEAD_BYTES))
            marks.append(_marks(_varied(_heads(filled), 4)))
    return np.unique(np.concatenate(marks))


def _varied(heads: Any, least: int) -> Any:
    """Those with at least this many different bytes."""
    return heads[1 + np.count_nonzero(np.diff(np.sort(heads), axis=1), axis=1) >= least]


def _heads(array: Any) -> Any:
    """The first bytes of each row. Zeros fill up a short one, such as the bias of two classes."""
    width = min(_HEAD_BYTES // array.itemsize, array.shape[-1]) if array.ndim else 0
    size = width * array.itemsize
    if array.dtype.hasobject or size < _LEAST_DIFFERENT_BYTES:
        return np.empty((0, _HEAD_BYTES), np.uint8)
    heads = np.ascontiguousarray(array[..., :width]).reshape(-1).view(np.uint8).reshape(-1, size)
    return heads if size == _HEAD_BYTES else np.pad(heads, ((0, 0), (0, _HEAD_BYTES - size)))


def _marks(heads: Any) -> Any:
    halves = heads.view(np.uint64)
    return halves[:, 0] * _MIXER + halves[:, 1]


def _arrays(value: Value) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _arrays(item)
