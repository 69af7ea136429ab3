"""Plausible inputs for a model that was given none."""

import math
from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np

from onnxscope.display import size_text
from onnxscope.errors import InputError
from onnxscope.graph import Graph, Tensor, ValueType, element_type, numpy_dtype
from onnxscope.graph.analysis import Decoder, decoder_of, lookups_by, role_of
from onnxscope.inputs import Value, own_copy, shapes_of
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.sample_sizes import Sizes, sizes_beside, sizes_to_try

MOST_BYTES = 1_000_000_000
_LARGEST_FREE_ID = 1000


def generate_inputs(
    analysis: Analysis, sizes: Sizes, seed: int = 0, given: Container[str] = ()
) -> dict[str, Value]:
    """Ids within their tables, masks of ones, lengths that fit, and small positive floats.

    A decoder's positions, lengths and cache flag agree with the length of its caches. The inputs
    named in `given` are left out.
    """
    graph, rng = analysis.graph, np.random.default_rng(seed)
    decoder = decoder_of(graph)
    wanted = [tensor for tensor in graph.inputs if decoder or tensor.name not in given]
    shapes = {tensor: _shape(analysis, tensor, sizes) for tensor in wanted}
    needed = 8 * sum(map(math.prod, shapes.values()))
    if needed > MOST_BYTES:
        raise InputError(
            f"Generating inputs for this model would take {size_text(needed)}, and the limit is "
            f"{size_text(MOST_BYTES)}. Give it inputs."
        )
    ascending = dict(sorted(sizes.items(), key=lambda item: item[1]))
    values = {
        tensor.id: _value(tensor, tensor.declared, shape, _length(analysis, tensor, ascending), rng)
        for tensor, shape in shapes.items()
    }
    if decoder:
        values |= _step_values(graph, decoder, values)
    missing = (tensor for tensor in wanted if tensor.name not in given)
    return {t.name: own_copy(values[t.id], t.declared, t.name) for t in missing}


def missing_inputs_generator(graph: Graph) -> Callable[[Mapping[str, Value]], dict[str, Value]]:
    """A function from some of the inputs to the rest, at sizes that agree with them."""
    analysis = Analysis(graph)
    usual = next(sizes_to_try(analysis))

    def generate(given: Mapping[str, Value]) -> dict[str, Value]:
        sizes = sizes_beside(analysis, analysis.sizes_of(shapes_of(given)), usual)
        return generate_inputs(analysis, sizes, given=given)

    return generate


def _step_values(graph: Graph, decoder: Decoder, values: Mapping[str, Any]) -> dict[str, Value]:
    """The inputs that tell a decoder how far it has come."""
    past, new = decoder.lengths({id: np.shape(value) for id, value in values.items()})
    meant: dict[str | None, Any] = {
        decoder.cache_flag: past > 0,
        decoder.last_positions: past + new - 1,
        decoder.total_length: past + new,
    }
    if decoder.positions:
        rows = min((lookup.rows for lookup in lookups_by(graph, decoder.positions)), default=0)
        positions = past + np.arange(values[decoder.positions].shape[-1])
        meant[decoder.positions] = np.minimum(positions, rows - 1) if rows else positions
    return {id: np.full_like(values[id], value) for id, value in meant.items() if id}


def sample_inputs_for(graph: Graph) -> dict[str, Value]:
    """One set of generated inputs, at the first sizes that are tried."""
    analysis = Analysis(graph)
    return generate_inputs(analysis, next(sizes_to_try(analysis)))


def _length(analysis: Analysis, tensor: Tensor, ascending: Sizes) -> int:
    """For an input of lengths: the shortest dynamic axis that is not its own batch."""
    own = set(map(str, analysis.facts[tensor.id].shape or ()))
    return next(
        (
            size
            for name, size in ascending.items()
            if name not in own and (own or analysis.symbols[name].axis)
        ),
        1,
    )


def _shape(analysis: Analysis, tensor: Tensor, sizes: Sizes) -> tuple[int, ...]:
    declared = tensor.declared
    while declared and declared.element:
        declared = declared.element
    if declared is not tensor.declared:
        return tuple(
            dim if isinstance(dim, int) else 2 for dim in (declared and declared.shape) or ()
        )
    shape = analysis.shape_at(tensor.id, sizes)
    if shape is None or declared is None or declared.dtype is None:
        raise InputError(
            f"The input {tensor.name!r} declares no dtype or rank, "
            "so none can be generated. Give the model inputs."
        )
    return tuple(2 if size is None else max(size, 0) for size in shape)


def _value(
    tensor: Tensor, declared: ValueType | None, shape: tuple[int, ...], length: int, rng: Any
) -> Value:
    declared = declared or ValueType("float32")
    if declared.kind != "tensor":
        item = _value(tensor, declared.element, shape, length, rng)
        key = "a" if declared.dtype == "string" else 0
        return (
            {key: item.item()}
            if declared.kind == "map"
            else [item]
            if declared.kind == "sequence"
            else item
        )
    dtype, role = numpy_dtype(element_type(declared.dtype)), role_of(tensor.name)
    if declared.dtype == "string":
        return np.full(shape, "text", object)
    if role == "mask" and "padding" in tensor.name.lower():  # PyTorch's marks what to ignore.
        return np.zeros(shape, dtype)
    if role == "mask" or declared.dtype == "bool":
        return np.full(shape, role == "mask" or bool(shape) or rng.random() < 0.5, dtype)
    if "int" not in (declared.dtype or ""):
        return rng.uniform(0.1 if len(shape) > 1 else 0.5, 1, shape).astype(dtype)
    rows = min((lookup.rows for lookup in lookups_by(tensor.graph, tensor.id)), default=None)
    if role == "length" and rows is None:
        return np.full(shape, length, dtype)
    if role == "position" and shape:
        return np.broadcast_to(np.arange(shape[-1]) % (rows or shape[-1] or 1), shape).astype(dtype)
    if role == "type":
        return np.zeros(shape, dtype)
    if rows:
        return np.asarray(
            rng.integers(rows > 1, min(rows, _LARGEST_FREE_ID if dtype != "int8" else 127), shape)
        ).astype(dtype)
    return np.ones(shape, dtype)
