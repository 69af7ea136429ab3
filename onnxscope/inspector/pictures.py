"""Reduced pictures of a tensor, for a page that has no room for all of its elements."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from onnxscope.inspector import arrays

_MOST_CELLS = (64, 96)  # The narrowest map still gives each of these a pixel.
_FEWEST_CELLS = 256
_DETAIL = 12  # Elements on each side of the focus. values/slices.js zooms to fewer.
FULL_PICTURE_CELLS = math.prod(_MOST_CELLS) + (2 * _DETAIL + 1) ** 2


@dataclass(frozen=True, slots=True)
class Picture:
    """A tile of the window (top, bottom, left, right) of the slice through `index`."""

    axes: tuple[int | None, int | None]
    index: tuple[int, ...]
    window: tuple[int, int, int, int]
    tile: arrays.Tile


def pictures_of(
    grid: arrays.Grid, focus: Sequence[int], cells: int, center: float | None
) -> Iterator[Picture]:
    """At most `cells` cells: the slice of `focus`, its surroundings in full, and other slices."""
    shape = grid.array.shape
    axes = arrays.default_axes(shape)
    height, width = arrays.plane(grid.array, *axes, focus).shape

    def picture(
        index: Sequence[int], window: tuple[int, int, int, int], most: Sequence[int]
    ) -> Picture:
        cut = arrays.plane(grid.array, *axes, index)
        tile = arrays.tile(cut, window, most, fill=grid.fill, center=center)
        return Picture(axes, tuple(index), window, tile)

    (top, bottom), (left, right) = (
        (0, 1) if axis is None else (max(0, focus[axis] - _DETAIL), focus[axis] + _DETAIL + 1)
        for axis in axes
    )
    detail = picture(focus, (top, min(height, bottom), left, min(width, right)), (height, width))
    if (cells := cells - detail.tile.values.size) < _FEWEST_CELLS:
        return
    yield detail
    shrink = min(1.0, math.sqrt(cells / math.prod(_MOST_CELLS)))
    most = [int(side * shrink) for side in _MOST_CELLS]
    ranges = ([at] if axis in axes else range(shape[axis]) for axis, at in enumerate(focus))
    others = (index for index in itertools.product(*ranges) if index != tuple(focus))
    for index in itertools.chain([tuple(focus)], others):
        whole = picture(index, (0, height, 0, width), most)
        if (cells := cells - whole.tile.values.size) < 0:
            return
        yield whole
