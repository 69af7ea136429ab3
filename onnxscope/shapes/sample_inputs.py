"""Plausible inputs for a model that was given none."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onnxscope.display import size_text
from onnxscope.errors import InputError
from onnxscope.graph import Graph, Tensor, ValueType, element_type, numpy_dtype
from onnxscope.graph.analysis import lookups_by, role_of
from onnxscope.inputs import Value, own_copy
from onnxscope.shapes import Analysis

MOST_BYTES = 1_000_000_000
_FIRST_SIZE = 16
_BATCHES = (2, 3, 1)
_LARGEST_FREE_ID = 1000

Sizes = Mapping[str, int]


def sizes_to_try(analysis: Analysis) -> Iterator[Sizes]:
    """Up to three settings of the dynamic dims, each within the limits, and unlike each other."""
    names = list(analysis.limits)
    batches = {
        name
        for name in names
        if analysis.symbols[name].axis == 0 and _leads_everywhere(analysis, name)
    }
    first: Sizes = {}
    seen = []
    for turn, batch in enumerate(_BATCHES):
        lengths = {
            name: (_FIRST_SIZE, 2 * first.get(name, 0) - 3, first.get(name, 0) // 2 + 1)[turn]
            for name in names
        }
        wanted = {name: batch if name in batches else max(lengths[name], 2) for name in names}
        sizes = analysis.nearest_sizes(wanted) or wanted
        first = first or sizes
        if sizes not in seen:
            seen.append(sizes)
            yield sizes


def generate_inputs(analysis: Analysis, sizes: Sizes, seed: int = 0) -> dict[str, Value]:
    """Ids within their tables, masks of ones, lengths that fit, and small positive floats."""
    graph, rng = analysis.graph, np.random.default_rng(seed)
    shapes = {tensor: _shape(analysis, tensor, sizes) for tensor in graph.inputs}
    needed = 8 * sum(map(math.prod, shapes.values()))
    if needed > MOST_BYTES:
        raise InputError(
            f"Generating inputs for this model would take {size_text(needed)}, and the limit is "
            f"{size_text(MOST_BYTES)}. Give it inputs."
        )
    return {
        tensor.name: own_copy(
            _value(tensor, tensor.declared, shape, _length(analysis, tensor, sizes), rng),
            tensor.declared,
            tensor.name,
        )
        for tensor, shape in shapes.items()
    }


def sample_inputs_for(graph: Graph) -> dict[str, Value]:
    """One set of generated inputs, at the first sizes that are tried."""
    analysis = Analysis(graph)
    return generate_inputs(analysis, next(sizes_to_try(analysis)))


def _length(analysis: Analysis, tensor: Tensor, sizes: Sizes) -> int:
    """For an input of lengths: the shortest dynamic axis that is not its own batch."""
    own = set(map(str, analysis.facts[tensor.id].shape or ()))
    return min(
        (
            size
            for name, size in sizes.items()
            if name not in own and (own or analysis.symbols[name].axis)
        ),
        default=1,
    )


def _leads_everywhere(analysis: Analysis, name: str) -> bool:
    shapes = (analysis.facts[tensor.id].shape or () for tensor in analysis.graph.inputs)
    return all(str(dim) != name for shape in shapes for dim in shape[1:])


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
