"""A reference that is a set of expected tensors."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Alignment, Match
from onnxscope.comparison.matching.value_samples import Sketches, is_distinctive, sketch
from onnxscope.comparison.quantization import real_slot
from onnxscope.errors import NotFoundError, did_you_mean
from onnxscope.graph import Address, Graph, ValueType
from onnxscope.graph.analysis import ML
from onnxscope.inputs import Value, own_copy, type_of
from onnxscope.runtime import Slot
from onnxscope.runtime.store import Store, keep_value
from onnxscope.verification import as_table

_SAME_VALUE = 1e-4


def keep_expected(tensors: Iterable[tuple[str, Any]], budget: int) -> dict[str, Slot]:
    """Copies of the caller's values. Those past the budget go to a temporary file."""
    store = Store(budget)
    copies = ((str(name), own_value(value, str(name))) for name, value in tensors)
    return {name: keep_value(store, value, type_of(value)) for name, value in copies}


def align_expected(
    ours: Structure, expected: Mapping[str, Slot], by_user: Mapping[str, str]
) -> Alignment:
    """By the user's map and by name; then outputs by position and shape; then the rest by value."""
    graph, run = ours.graph, ours.run
    matches: dict[Address, Match] = {}
    for name in expected.keys() - set(by_user.values()):
        if graph.has_tensor((address := graph.address(name)).id):
            matches[address] = Match(name, "name")
    for id, name in by_user.items():
        if name not in expected:
            raise NotFoundError(
                f"The reference has no tensor {name!r}.{did_you_mean(name, expected)}"
            )
        graph.tensor(graph.address(id).id)
        matches[graph.address(id)] = Match(name, "map")
    for pair_more in (_outputs_by_shape, _outputs_by_size, _by_value):
        used = {matched.name for matched in matches.values()}
        if left := {name: slot for name, slot in expected.items() if name not in used}:
            matches |= dict(pair_more(ours, left, matches))
    in_order = dict.fromkeys([*(at for at in run.slots if at in matches), *matches])
    pairs = {at: (matches[at], expected[matches[at].name]) for at in in_order if at in run}
    used = {matched.name for matched, _ in pairs.values()}
    unused = tuple(name for name in expected if name not in used)
    return Alignment(pairs, unused, missing=unused)


def _outputs_by_shape(
    ours: Structure, left: Mapping[str, Slot], matches: Mapping[Address, Match]
) -> Iterator[tuple[Address, Match]]:
    outputs = [
        t.id for t in ours.graph.outputs if Address(t.id) not in matches and t.id in ours.run
    ]
    shapes = {id: _table_shape(ours, id) for id in outputs}
    for shape in dict.fromkeys(shapes.values()):
        ids = [id for id in outputs if shapes[id] == shape]
        names = [name for name, slot in left.items() if slot.type.shape == shape]
        if len(ids) == len(names) and len(left) <= len(outputs):
            for id, name in zip(ids, names, strict=True):
                yield Address(id), Match(name, "position")


def _table_shape(ours: Structure, id: str) -> object:
    is_sequence = ours.run.type(id).kind == "sequence"
    return getattr(as_table(ours.run[id]), "shape", None) if is_sequence else ours.shape(id)


def _outputs_by_size(
    ours: Structure, left: Mapping[str, Slot], matches: Mapping[Address, Match]
) -> Iterator[tuple[Address, Match]]:
    """By value, an output that is laid out wrongly would pass for the tensor it was made from."""
    outputs = [
        t.id for t in ours.graph.outputs if Address(t.id) not in matches and t.id in ours.run
    ]
    for id, (name, slot) in zip(outputs, left.items(), strict=False):
        sizes = {getattr(value, "size", None) for value in (ours.run[id], slot.read())}
        if len(outputs) == len(left) and len(sizes) == 1:
            yield Address(id), Match(name, "position")


def _by_value(
    ours: Structure, left: Mapping[str, Slot], matches: Mapping[Address, Match]
) -> Iterator[tuple[Address, Match]]:
    run, shapes = ours.run, {slot.type.shape for slot in left.values()}
    free = [at for at in run.slots if at not in matches and run.type(at).shape in shapes]
    sketches = Sketches((str(at), real_slot(run, at)) for at in free)
    for name, slot in left.items():
        sample = sketch(slot.read())
        if sample is not None and is_distinctive(sample):
            for key in sketches.near(sample, slot.type.shape, _SAME_VALUE)[:1]:
                yield ours.graph.address(key), Match(name, "value", sure=False)


def with_class_labels(graph: Graph, id: str, value: Value) -> Value:
    """For a ZipMap's output, an array's columns under the labels that the ZipMap gives them."""
    made_by = graph.producer(id) if graph.has_tensor(id) else None
    if made_by is None or made_by.op != (ML, "ZipMap") or not isinstance(value, np.ndarray):
        return value
    labels = made_by.attribute("classlabels_int64s") or made_by.attribute("classlabels_strings")
    if value.shape[1:] != (len(labels),):
        return value
    return [dict(zip(labels, row, strict=True)) for row in value.tolist()]


def own_value(value: Any, name: str) -> Value:
    """A copy of a caller's array, tensor, sequence or map."""
    if isinstance(value, dict):
        return dict(value)
    if isinstance(value, list | tuple) and value and all(map(_is_item, value)):
        return [own_value(item, name) for item in value]
    return None if value is None else own_copy(value, ValueType(), name)


def _is_item(value: Any) -> bool:
    return isinstance(value, np.ndarray | dict) or hasattr(value, "detach")
