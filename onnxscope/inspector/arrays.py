"""Any value as an array to look at: its statistics, its histogram, and tiles of its slices."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import count, shape_text
from onnxscope.errors import NotFoundError, OnnxscopeError
from onnxscope.graph import dtype_name, is_float
from onnxscope.inspector.fills import fill_limit

Array = NDArray[Any]
_CHUNK = 1 << 18  # Elements at a time, so that a large weight is never copied whole.
_BINS = 64
_RARE_FILLS = 0.01  # A mask has more. Fewer would vanish behind their neighbors when reduced.


@dataclass(frozen=True, slots=True)
class Grid:
    """An array. For a map, `labels` are its keys; for an item of a sequence, `length` is set.

    Finite elements up to `fill` are a mask's fill.
    """

    array: Array
    labels: tuple[str, ...] | None = None
    length: int | None = None
    fill: float | None = None


@dataclass(frozen=True, slots=True)
class Tile:
    """One element for each block of `steps` rows and columns, with its real row and column."""

    values: Array
    rows: Array
    columns: Array
    steps: tuple[int, int]


def as_grid(value: Any, item: int = 0) -> Grid:
    """A sequence shows one item. Maps with the same keys, as a classifier gives, are one table."""
    if value is None:
        raise NotFoundError("This optional holds no value.")
    if isinstance(value, Mapping):
        return Grid(np.array(list(value.values())), tuple(map(str, value)))
    if not isinstance(value, list):
        return Grid(np.asarray(value))
    if not value:
        raise NotFoundError("This sequence is empty.")
    if all(isinstance(row, Mapping) and row.keys() == value[0].keys() for row in value):
        table = np.array([[row[key] for key in value[0]] for row in value])
        return Grid(table, tuple(map(str, value[0])))
    if not 0 <= item < len(value):
        raise NotFoundError(f"This sequence has {count(len(value), 'item')}, so no item {item}.")
    inner = as_grid(value[item])
    return Grid(inner.array, inner.labels, len(value))


def with_fill(grid: Grid, is_masked: Callable[[], bool] = bool) -> Grid:
    """The grid with its fill found. `is_masked` says whether the graph puts a mask in it."""
    return replace(grid, fill=fill_limit(grid.array, is_masked))


def is_fill(numbers: Array, fill: float | None) -> Array:
    if fill is None:
        return np.zeros(numbers.shape, bool)
    return (numbers <= np.float64(fill)) & np.isfinite(numbers)


def is_text(array: Array) -> bool:
    return array.dtype.kind in "OUST"


def as_numbers(array: Array) -> Array:
    """The same numbers in a dtype that a browser has. A complex number gives its magnitude."""
    if array.dtype.kind == "c":
        return np.abs(array)
    if array.dtype.kind == "b":
        return array.view(np.uint8)
    if is_float(array.dtype):
        return array if array.dtype.itemsize >= 4 else array.astype(np.float32)
    return array if array.dtype.kind in "iu" else array.astype(np.int8)  # 4-bit and 2-bit


def summarize(grid: Grid) -> dict[str, Any]:
    """Type and statistics. `extreme` is the index of the first NaN, or of the oddest value.

    `range` has the ends of a scale, which leaves out the `fills`.
    """
    array = grid.array
    summary: dict[str, Any] = {"dtype": dtype_name(array.dtype), "shape": array.shape}
    summary |= {"labels": grid.labels} if grid.labels else {}
    summary |= {"length": grid.length} if grid.length else {}
    if is_text(array) or not array.size:
        return summary
    summary |= (rest := _statistics(array))
    if grid.fill is not None:
        fills = is_fill(numbers := as_numbers(array), grid.fill)
        rest = _statistics(np.where(fills, np.nan, numbers))
        summary |= {"fill": grid.fill, "fills": int(fills.sum())}
        if "min" in rest and not summary["nan"] + summary["inf"]:
            summary["extreme"] = _statistics(np.where(fills, rest["mean"], numbers))["extreme"]
    return summary | ({"range": [rest["min"], rest["max"]]} if "min" in rest else {})


def _chunks(array: Array) -> Iterator[tuple[int, Array]]:
    flat = array.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        yield start, as_numbers(flat[start : start + _CHUNK])


def _statistics(array: Array) -> dict[str, Any]:
    lows, highs, spreads = [], [], []
    first_bad: dict[str, int] = {}
    counts, mean = {"nan": 0, "inf": 0, "zeros": 0}, 0.0
    for start, chunk in _chunks(array):
        counts["zeros"] += chunk.size - int(np.count_nonzero(chunk != 0))
        low, high, places = chunk.argmin(), chunk.argmax(), None
        if not (math.isfinite(chunk[low]) and math.isfinite(chunk[high])):
            for name, mask in (("nan", np.isnan(chunk)), ("inf", np.isinf(chunk))):
                if mask.any():
                    counts[name] += int(mask.sum())
                    first_bad.setdefault(name, start + int(mask.argmax()))
            places = np.flatnonzero(np.isfinite(chunk))
            if not places.size:
                continue
            chunk = chunk[places]
            low, high = chunk.argmin(), chunk.argmax()
        lows.append((chunk[low].item(), start + (low if places is None else places[low])))
        highs.append((chunk[high].item(), start + (high if places is None else places[high])))
        # Dividing first keeps a sum of doubles from overflowing.
        wide = chunk.dtype == np.float64
        total = (chunk / array.size).sum() if wide else chunk.sum(dtype=np.float64) / array.size
        mean += float(total)
        spreads.append(_spread(chunk, float(total) * (array.size / chunk.size)))
    found: dict[str, Any] = dict(counts)
    extreme = first_bad.get("nan", first_bad.get("inf"))
    if lows:
        (low_value, low_at), (high_value, high_at) = min(lows), max(highs, key=lambda h: h[0])
        mean *= array.size / (array.size - counts["nan"] - counts["inf"])
        found |= {"min": _exact(low_value), "max": _exact(high_value), "mean": mean}
        sizes, means, squares = np.array(spreads).T
        with np.errstate(all="ignore"):
            variance = (squares + sizes * np.square(means - mean)).sum() / sizes.sum()
        found["std"] = 0.0 if low_value == high_value else math.sqrt(variance)
        if extreme is None:
            extreme = int(low_at if mean - low_value > high_value - mean else high_at)
    return found | {"extreme": [int(at) for at in np.unravel_index(extreme or 0, array.shape)]}


def _spread(chunk: Array, mean: float) -> tuple[int, float, float]:
    """A chunk's size, mean and sum of squares about that mean, from which variances combine."""
    with np.errstate(all="ignore"):
        offsets = np.subtract(chunk, mean, dtype=np.float64)
        return chunk.size, mean, float(np.einsum("i,i", offsets, offsets))


def _exact(number: float) -> float | str:
    """JavaScript would round an integer past 2**53, so that goes as text."""
    return str(number) if isinstance(number, int) and abs(number) > 2**53 else number


def histogram(
    array: Array, low: float, high: float, *, fill: float | None = None
) -> dict[str, Any]:
    """Counts of the finite values in equal bins, without the fills.

    A few integers, or a single value, get a bin each: then `isExact`, and `start` is the first.
    """
    is_integer = not is_float(array.dtype) and array.dtype.kind != "c"
    is_exact = low == high or (is_integer and high - low < _BINS)
    width, bins = (1.0, int(high - low) + 1) if is_exact else (high / _BINS - low / _BINS, _BINS)
    counts = np.zeros(bins)
    for _, chunk in _chunks(array):
        finite = chunk[np.isfinite(chunk) & ~is_fill(chunk, fill)].astype(np.float64)
        places = np.clip(finite / width - low / width, 0, bins - 1).astype(np.intp)
        counts += np.bincount(places, minlength=bins)
    return {"start": low, "width": width, "counts": counts, "isExact": is_exact}


def default_axes(shape: Sequence[int]) -> tuple[int | None, int | None]:
    """The axes for rows and columns: the last two that are longer than 1, or the last two."""
    ranked = sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, axis))
    chosen: list[int | None] = [None, None, *sorted(ranked[-2:])]
    return chosen[-2], chosen[-1]


def plane(array: Array, rows: int | None, columns: int | None, index: Sequence[int]) -> Array:
    """The 2-D slice through `index`, whose entries for the two axes do not matter."""
    kept = [axis for axis in (rows, columns) if axis is not None]
    if len(set(kept)) < len(kept) or not all(0 <= axis < array.ndim for axis in kept):
        raise OnnxscopeError(f"The axes must be two different ones of {shape_text(array.shape)}.")
    for axis, (at, size) in enumerate(zip(index, array.shape, strict=True)):
        if axis not in kept and not -size <= at < size:
            raise OnnxscopeError(f"Axis {axis} of {shape_text(array.shape)} has no index {at}.")
    cut = array[(*(slice(None) if axis in kept else at for axis, at in enumerate(index)), ...)]
    cut = cut.T if kept != sorted(kept) else cut
    return cut.reshape([1 if axis is None else array.shape[axis] for axis in (rows, columns)])


def tile(
    cut: Array,
    window: Sequence[int],
    most: Sequence[int],
    *,
    fill: float | None = None,
    center: float | None = None,
) -> Tile:
    """Reduce the window (top, bottom, left, right) to at most `most` rows and columns.

    Each block keeps a NaN if it has one, or else its value farthest from `center`, by default the
    window's mean. A fill comes last, unless fills are rare. web/values/stored.js
    does the same for the offline page.
    """
    top, bottom, left, right = window
    part = cut[top:bottom, left:right]
    height, width = part.shape
    down, across = max(1, -(-height // most[0])), max(1, -(-width // most[1]))
    rows, columns = np.meshgrid(range(0, height, down), range(0, width, across), indexing="ij")
    if (down, across) != (1, 1) and not is_text(part):
        mean, fills = _finite_mean(part, fill)
        center = mean if center is None else center
        fill_distance = np.finfo(np.float64).max if fills < _RARE_FILLS * part.size else -0.5
        for band, start in enumerate(range(0, height, down)):
            numbers = as_numbers(part[start : start + down])
            with np.errstate(over="ignore"):
                distance = np.abs(numbers - np.float64(center))
            if fills:
                distance[is_fill(numbers, fill)] = fill_distance
            padded = np.pad(distance, ((0, 0), (0, -width % across)), constant_values=-1)
            blocks = padded.reshape(len(padded), -1, across).transpose(1, 0, 2)
            picked = blocks.reshape(len(blocks), -1).argmax(axis=1)  # It stops at a NaN.
            rows[band] += picked // across
            columns[band] += picked % across
    rows, columns = rows.astype(np.intp), columns.astype(np.intp)
    return Tile(part[rows, columns], rows + top, columns + left, (down, across))


def guided_tile(cut: Array, guide: Array, window: Sequence[int], most: Sequence[int]) -> Tile:
    """A tile of the elements at which `guide`, such as a difference, is largest."""
    picked = tile(guide, window, most, center=0.0)
    return replace(picked, values=cut[picked.rows, picked.columns])


def _finite_mean(part: Array, fill: float | None) -> tuple[float, int]:
    """The mean without the fills, and their number."""
    total, finite, fills = 0.0, 0, 0
    step = max(1, _CHUNK // part.shape[1])
    for start in range(0, len(part), step):
        band = as_numbers(part[start : start + step])
        filled = is_fill(band, fill)
        fills += int(np.count_nonzero(filled))
        usable = np.isfinite(band) & ~filled
        with np.errstate(over="ignore"):
            total += float(band.sum(dtype=np.float64, where=usable))
        finite += int(np.count_nonzero(usable))
    return total / finite if finite and math.isfinite(total) else 0.0, fills
