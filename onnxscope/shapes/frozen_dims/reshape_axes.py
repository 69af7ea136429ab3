"""Carries the dynamic sizes of a Reshape's data through to the axes of its result.

A Reshape keeps the row-major order of its elements. So the data's shape is one row of factors,
and the result's axes, at the sizes that work, say where that row is cut.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Varying:
    """A size that follows `axis` of `tensor`, and is `working` where the model works."""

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
    """Each way to deal the factors out to axes of these sizes, the likeliest first.

    There are several only where a dynamic size is 1, since that fits anywhere.
    """
    if result:
        row = tuple(factor for factor in factors if factor != 1)
        yield from _dealt(row, tuple(result), (), result[0])


def _dealt(row: Axis, sizes: tuple[int, ...], axis: Axis, room: int) -> Iterator[Layout]:
    """`axis` is being filled to `sizes[0]`, and still lacks the factor `room`."""

    def closed() -> Iterator[Layout]:
        if sizes[1:]:
            yield from ((axis, *rest) for rest in _dealt(row, sizes[1:], (), sizes[1]))
        elif not row:
            yield (axis,)

    if not row:
        yield from closed() if room == 1 else ()
        return
    first, rest = row[0], row[1:]
    size = first if isinstance(first, int) else first.working
    if room > 1:
        if room % size == 0:
            yield from _dealt(rest, sizes, (*axis, first), room // size)
        elif isinstance(first, int) and first % room == 0:
            yield from _dealt((first // room, *rest), sizes, (*axis, room), 1)
    elif size > 1:
        yield from closed()
    else:
        # It would rather have an axis of its own, or lead the next; but the last holds features.
        stays = (sizes[0] == 1 and not axis) or (len(sizes) == 2 and sizes[1] > 1)
        ways = [_dealt(rest, sizes, (*axis, first), 1), closed()]
        for way in ways if stays else reversed(ways):
            yield from way
