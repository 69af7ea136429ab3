"""Works out which output axes of a Reshape receive the dynamic sizes of its input.

A Reshape keeps its elements in row-major order. So the input shape is a sequence of factors, and
the output shape at the export's sizes says where that sequence is cut into axes.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Varying:
    """A dynamic size, read from `axis` of `tensor`: `working` at export, and `wanted` now."""

    name: str
    tensor: str
    axis: int
    working: int
    wanted: int


Factor = int | Varying
Axis = tuple[Factor, ...]
Layout = tuple[Axis, ...]


def wanted_shape(layout: Layout) -> tuple[int, ...]:
    return tuple(math.prod(f if isinstance(f, int) else f.wanted for f in axis) for axis in layout)


def layouts(factors: Sequence[Factor], result: Sequence[int]) -> Iterator[Layout]:
    """Each way to group the factors into axes of these sizes, the likeliest first.

    There are several only where a dynamic size is 1, since that fits anywhere.
    """
    if result:
        row = tuple(factor for factor in factors if factor != 1)
        yield from _groupings(row, tuple(result), (), result[0])


def _groupings(row: Axis, sizes: tuple[int, ...], axis: Axis, room: int) -> Iterator[Layout]:
    """Group the factors in `row`. The current `axis` reaches `sizes[0]` when multiplied by `room`."""

    def closed() -> Iterator[Layout]:
        if sizes[1:]:
            yield from ((axis, *rest) for rest in _groupings(row, sizes[1:], (), sizes[1]))
        elif not row:
            yield (axis,)

    if not row:
        yield from closed() if room == 1 else ()
        return
    first, rest = row[0], row[1:]
    size = first if isinstance(first, int) else first.working
    if room > 1:
        if room % size == 0:
            yield from _groupings(rest, sizes, (*axis, first), room // size)
        elif isinstance(first, int) and first % room == 0:
            yield from _groupings((first // room, *rest), sizes, (*axis, room), 1)
    elif size > 1:
        yield from closed()
    else:
        # A dynamic size of 1 prefers its own axis, then the front of the next one. It joins the
        # last axis least readily, since that holds the features.
        stays = (sizes[0] == 1 and not axis) or (len(sizes) == 2 and sizes[1] > 1)
        ways = [_groupings(rest, sizes, (*axis, first), 1), closed()]
        for way in ways if stays else reversed(ways):
            yield from way
