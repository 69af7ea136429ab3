"""Runs a prepared model beside its original."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onnxscope.display import count, join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, element_type, numpy_dtype
from onnxscope.runtime import ExecutionError, Options, run_untouched
from onnxscope.shapes.analysis import Analysis
from onnxscope.transforms import with_seeds, without_declarations

_MOST_GENERATED_ELEMENTS = 1 << 28
_SIZES_TRIED = (None, 67)


def verify(
    analysis: Analysis, prepared: Graph, feeds: Mapping[str, Any] | None, options: Options
) -> tuple[bool, str]:
    """Whether the two were seen to agree, and what was seen.

    It is False if the original could not be run. If they disagree, this raises OnnxscopeError.
    """
    # The original's declarations may be the very fault that is being mended.
    original, prepared = with_seeds(without_declarations(analysis.graph)), with_seeds(prepared)
    problem, agreed = "no inputs could be generated for it", []
    for alternatives in [iter([feeds])] if feeds is not None else _generated(analysis):
        for given in alternatives:
            try:
                expected = run_untouched(original, given, options)
            except ExecutionError as error:
                problem = (
                    f"the original does not run{'' if feeds else ' on generated inputs'}: {error}"
                )
                if error.stage == "load":
                    return False, problem
                continue
            agreed.append(_compare(prepared, given, expected, options))
            break
    if not agreed:
        return False, problem
    where = (
        "the given inputs"
        if feeds is not None
        else f"{count(len(agreed), 'set')} of generated inputs"
    )
    return (
        True,
        f"{'identical outputs' if all(agreed) else 'equal outputs, within rounding,'} on {where}",
    )


def _compare(
    prepared: Graph, feeds: Mapping[str, Any], expected: Mapping[str, Any], options: Options
) -> bool:
    """Whether every bit is the same."""
    taken = {tensor.name for tensor in (*prepared.inputs, *prepared.defaults)}
    try:
        found = run_untouched(prepared, {n: v for n, v in feeds.items() if n in taken}, options)
    except ExecutionError as error:
        raise OnnxscopeError(
            f"The prepared model does not run, though the original does: {error}"
        ) from None
    if different := [name for name in expected if not _agree(expected[name], found[name], False)]:
        raise OnnxscopeError(
            f"The prepared model gives other values for {join_words(map(repr, different))}."
        )
    return all(_agree(expected[name], found[name], True) for name in expected)


def _agree(one: Any, other: Any, exactly: bool) -> bool:
    if isinstance(one, dict):
        return one.keys() == other.keys() and _agree([*one.values()], [*other.values()], exactly)
    if isinstance(one, list):
        pairs = zip(one, other, strict=False)
        return len(one) == len(other) and all(_agree(*pair, exactly) for pair in pairs)
    one, other = np.asarray(one), np.asarray(other)
    if one.shape != other.shape or "float" not in one.dtype.name:
        return np.array_equal(one, other)
    # A folded operand is prepacked like a weight, which changes the order of a product's sums.
    tolerance = 0 if exactly else 1e-4 if one.dtype.itemsize >= 4 else 1e-2
    one, other = one.astype(np.float64), other.astype(np.float64)
    scale = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(other, one, rtol=tolerance, atol=tolerance * scale, equal_nan=True)


def _generated(analysis: Analysis) -> Iterator[Iterator[dict[str, Any]]]:
    """For each of a few sizes, inputs to try until one runs."""
    tried = []
    for size in _SIZES_TRIED:
        names = [name for name in analysis.limits if size and analysis.symbols[name].axis]
        sizes = analysis.nearest_sizes(dict.fromkeys(names, size or 0))
        if sizes is None or sizes in tried:
            continue
        tried.append(sizes)
        types: dict[str, Any] = {
            t.name: (
                numpy_dtype(element_type(analysis.facts[t.id].dtype)),
                analysis.shape_at(t.id, sizes),
            )
            for t in analysis.graph.inputs
        }
        if any(dtype is None or shape is None for dtype, shape in types.values()):
            return
        if (
            sum(np.prod(shape, dtype=float) for _, shape in types.values())
            < _MOST_GENERATED_ELEMENTS
        ):
            yield _fillings(types)


def _fillings(types: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """0 and 1 are the integers likeliest to be valid as ids, masks and lengths alike."""
    random = np.random.default_rng(0)
    for filler in (None, 1, 0):
        feeds = {}
        for name, (dtype, shape) in types.items():
            if "float" in dtype.name:
                values = random.uniform(0.5, 1, shape)
            elif filler is None and len(shape) > 1:
                values = random.integers(0, 2, shape)
                values[..., :1] = 1
            else:
                values = np.full(shape, 1 if filler is None else filler)
            feeds[name] = np.asarray(values.astype(str) if dtype.kind == "O" else values).astype(
                dtype
            )
        yield feeds
