"""A tensor by channel: reduced pictures, and figures. web/values/stored.js matches both."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.display import shape_text
from onnxscope.errors import OnnxscopeError
from onnxscope.inspector import arrays

MOST_CHANNELS = 4096  # More are drawn in no panel, so a request takes this many at most.
_CHUNK = 1 << 20


def planes(
    grid: arrays.Grid,
    axes: Sequence[int],
    index: Sequence[int],
    side: int,
    *,
    is_photo: bool,
    guide: arrays.Grid | None = None,
) -> dict[str, Any]:
    """Every channel of a slice, reduced to at most `side` rows and columns.

    `axes` are those of the channels, the rows and the columns. A block keeps its NaN or Inf, or
    else its largest magnitude; in a photo, its first element, so that no noise is added. With a
    `guide`, such as a difference, it keeps the element that the guide's block would keep. `energy`
    is each channel's root mean square before it is reduced, without the fills.
    """
    array = grid.array
    others = [axis for axis in range(array.ndim) if axis not in axes]
    if not all(0 <= index[axis] < array.shape[axis] for axis in others):
        raise OnnxscopeError(f"{shape_text(array.shape)} has no slice at {shape_text(index)}.")
    leader = guide or grid
    cube, leading = (
        whole.transpose(*others, *axes)[tuple(index[axis] for axis in others)][:MOST_CHANNELS]
        for whole in (array, leader.array)
    )
    _, height, width = cube.shape
    down, across = -(-height // side), -(-width // side)
    if is_photo:
        down = across = max(down, across)
    rows, columns = -(-height // down), -(-width // across)
    padding = ((0, 0), (0, -height % down), (0, -width % across))

    def in_blocks(part: arrays.Array) -> arrays.Array:
        blocks = np.pad(part, padding, mode="edge").reshape(-1, rows, down, columns, across)
        return blocks.transpose(0, 1, 3, 2, 4).reshape(-1, rows, columns, down * across)

    pictures, energy = [], []
    group = max(1, _CHUNK // (height * width))
    for start in range(0, len(cube), group):
        numbers = arrays.as_numbers(cube[start : start + group]).astype(np.float64)
        fills = arrays.is_fill(numbers, grid.fill)
        with np.errstate(over="ignore"):
            energy.append(np.sqrt(np.square(np.where(fills, 0, numbers)).mean(axis=(1, 2))))
        if down * across > 1:
            blocks = ranked = in_blocks(numbers)
            if leader is not grid:
                ranked = in_blocks(arrays.as_numbers(leading[start : start + group]).astype(float))
            rank = np.where(arrays.is_fill(ranked, leader.fill), -1, np.abs(ranked))
            rank = np.where(np.isfinite(rank), 0, rank) if is_photo else rank
            numbers = np.take_along_axis(blocks, rank.argmax(axis=-1)[..., None], -1)[..., 0]
        pictures.append(numbers)
    kind = arrays.as_numbers(cube[:0]).dtype
    return {
        "shape": (len(cube), rows, columns),
        "steps": (down, across),
        "isGuided": guide is not None,
        "values": np.concatenate(pictures).astype(np.float64 if kind.itemsize > 4 else kind),
        "energy": np.concatenate(energy),
    }


def channel_figures(grid: arrays.Grid, axis: int) -> dict[str, arrays.Array]:
    """For each index of `axis`: min, max, mean and std, and its counts of zeros and `bad` values.

    NaN and Inf are the bad ones. They and the fills are left out of the figures.
    """
    array = np.moveaxis(grid.array, axis, 0)
    group = max(1, _CHUNK * len(array) // array.size)
    parts = []
    for start in range(0, len(array), group):
        part = arrays.as_numbers(array[start : start + group])
        numbers = part.astype(np.float64).reshape(len(part), -1)
        finite = np.isfinite(numbers)
        usable = finite & ~arrays.is_fill(numbers, grid.fill)
        size = usable.sum(axis=1)
        with np.errstate(all="ignore"):
            mean = numbers.sum(axis=1, where=usable) / size
            spread = np.square(numbers - mean[:, None]).sum(axis=1, where=usable) / size
        kept = np.where(usable, numbers, np.nan)
        low, high = np.fmin.reduce(kept, axis=1), np.fmax.reduce(kept, axis=1)
        zeros, bad = (numbers == 0).sum(axis=1), (~finite).sum(axis=1)
        parts.append(np.stack([low, high, mean, np.sqrt(spread), zeros, bad]))
    names = ("min", "max", "mean", "std", "zeros", "bad")
    return dict(zip(names, np.concatenate(parts, axis=1), strict=True))
