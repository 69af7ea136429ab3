"""Fixes that change the size of an input's axis."""

import re

import numpy as np

from onnxscope.diagnosis.inquiry import Inquiry
from onnxscope.findings import Edit

_NAME = re.compile(r"[^\W\d]\w*")


def dim_name(inquiry: Inquiry, input: str, axis: int) -> str | None:
    declared = inquiry.graph.declarations.get(input)
    dim = (
        declared.shape[axis] if declared and declared.shape and axis < len(declared.shape) else None
    )
    return dim if isinstance(dim, str) else None


def is_dynamic(inquiry: Inquiry, input: str, axis: int) -> bool:
    declared = inquiry.graph.declarations.get(input)
    return not (declared and declared.shape and isinstance(declared.shape[axis], int))


def axis_text(inquiry: Inquiry, input: str, axis: int) -> str:
    """`axis 1 (sequence) of input_ids`."""
    name = dim_name(inquiry, input, axis)
    return f"axis {axis}{f' ({name})' if name else ''} of {input}"


def resizings(inquiry: Inquiry, input: str, axis: int, size: int) -> list[tuple[Edit, ...]]:
    """Ways to give an axis this size: with the axes declared to go with it; then with its equals too."""
    name, old = dim_name(inquiry, input, axis), inquiry.feeds[input].shape[axis]
    declared, equal = {}, {}
    for other, value in inquiry.feeds.items():
        for at, length in enumerate(value.shape if isinstance(value, np.ndarray) else ()):
            other_name = dim_name(inquiry, other, at) or ""
            in_sum = "+" in other_name and name in _NAME.findall(other_name)
            if (other, at) == (input, axis) or other_name == name or in_sum:
                declared[other, at] = max(length + size - old, 0)
            elif length == old and at == axis and is_dynamic(inquiry, other, at):
                equal[other, at] = size
    ways = [declared, declared | equal] if equal else [declared]
    return [
        tuple(Edit("resize", other, {"axis": at, "size": new}) for (other, at), new in way.items())
        for way in ways
    ]


def working_resizing(inquiry: Inquiry, input: str, axis: int, size: int) -> tuple[Edit, ...] | None:
    return next(
        (way for way in resizings(inquiry, input, axis, size) if inquiry.trials.passes(way)), None
    )


def largest_that_works(
    inquiry: Inquiry, input: str, axis: int, guess: int
) -> tuple[int, tuple[Edit, ...]] | None:
    """For an axis that is too long. `guess` is tried first, and then the size is halved in on."""
    works, fails, found = 0, inquiry.feeds[input].shape[axis], None
    sizes = [guess, guess + 1]
    while fails - works > 1:
        size = sizes.pop(0) if sizes else (works + fails) // 2
        if not works < size < fails:
            continue
        if edits := working_resizing(inquiry, input, axis, size):
            works, found = size, (size, edits)
        else:
            fails = size
    return found
