"""Fixes that change the sizes of the inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.findings import Edit
from onnxscope.verification import Evidence

Edits = tuple[Edit, ...]

_NAME = re.compile(r"[^\W\d]\w*")


def dim_name(context: Context, input: str, axis: int) -> str | None:
    declared = context.graph.declarations.get(input)
    dim = declared.shape[axis] if declared and axis < len(declared.shape or ()) else None  # type: ignore[index]
    return dim if isinstance(dim, str) else None


def is_dynamic(context: Context, input: str, axis: int) -> bool:
    declared = context.graph.declarations.get(input)
    return not (declared and declared.shape and isinstance(declared.shape[axis], int))


def axis_text(context: Context, input: str, axis: int) -> str:
    """`axis 1 (sequence) of input_ids`."""
    name = dim_name(context, input, axis)
    return f"axis {axis}{f' ({name})' if name else ''} of {input}"


def resizings(context: Context, input: str, axis: int, size: int) -> list[Edits]:
    """Ways to give an axis this size: with the axes declared to go with it; then with its equals too."""
    name, old = dim_name(context, input, axis), context.feeds[input].shape[axis]
    declared, equal = {}, {}
    for other, value in context.feeds.items():
        for at, length in enumerate(value.shape if isinstance(value, np.ndarray) else ()):
            other_name = dim_name(context, other, at) or ""
            in_sum = "+" in other_name and name in _NAME.findall(other_name)
            if (other, at) == (input, axis) or other_name == name or in_sum:
                declared[other, at] = max(length + size - old, 0)
            elif length == old and at == axis and is_dynamic(context, other, at):
                equal[other, at] = size
    return [_edits(declared), _edits(declared | equal)] if equal else [_edits(declared)]


def working_resizing(context: Context, input: str, axis: int, size: int) -> Evidence | None:
    ways = resizings(context, input, axis, size)
    return next(filter(None, map(context.trials.attempt, ways)), None)


def largest_that_works(
    context: Context, input: str, axis: int, guess: int
) -> tuple[int, Evidence] | None:
    """For an axis that is too long. `guess` is tried first, and then the range is bisected."""
    works, fails, found = 0, context.feeds[input].shape[axis], None
    sizes = [guess, guess + 1]
    while fails - works > 1:
        size = sizes.pop(0) if sizes else (works + fails) // 2
        if not works < size < fails:
            continue
        if evidence := working_resizing(context, input, axis, size):
            works, found = size, (size, evidence)
        else:
            fails = size
    return found


def nearest_that_works(
    context: Context, input: str, axis: int, hints: Sequence[int] = ()
) -> tuple[int, Evidence] | None:
    """Find a size by trial, where inference cannot. It tries the hints and at most 22 others."""
    for size in _sizes_around(context.feeds[input].shape[axis], hints):
        if size > 0 and (evidence := working_resizing(context, input, axis, size)):
            return size, evidence
    return None


def edits_for_sizes(context: Context, sizes: Mapping[str, int]) -> Edits:
    """What gives the inputs these sizes for the symbols of shape inference."""
    changes: dict[tuple[str, int], int] = {}
    for name, shape in context.input_shapes.items():
        pairs = enumerate(zip(shape, context.analysis.shape_at(name, sizes) or (), strict=False))
        changes |= {
            (name, axis): new for axis, (old, new) in pairs if new is not None and new != old
        }
    return _edits(changes)


def _edits(sizes: Mapping[tuple[str, int], int]) -> Edits:
    return tuple(
        Edit("resize", name, {"axis": axis, "size": n}) for (name, axis), n in sizes.items()
    )


def _sizes_around(size: int, hints: Sequence[int]) -> Iterator[int]:
    near = [size + step * sign for step in range(1, 9) for sign in (1, -1)]
    multiples = [(size // step + up) * step for step in (16, 32, 64) for up in (1, 0)]
    yield from sorted(
        {*near, *hints, *multiples} - {size}, key=lambda other: abs(other - size - 0.25)
    )
