"""How far one value is from another."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import jsonable, shape_text
from onnxscope.graph import dtype_name, is_float
from onnxscope.inputs import Value
from onnxscope.verification.masks import ANY_FILL, BERT_FILL, HUGE_FILL, is_mask_fill
from onnxscope.verification.tolerances import (
    EXACT,
    ROUNDING,
    Precision,
    Tolerance,
    coarsest,
    precision_of,
)

Array = NDArray[Any]
# Work is done in float64, a piece at a time, so that it takes no memory to speak of.
_CHUNK = 1 << 15
_FILL_OVER_THE_REST = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class Metrics:
    """The difference between a value and its reference. What cannot be measured is None.

    `relative` is the error's norm over the reference's, and `snr_db` the same in decibels.
    `scaled_snr_db` is over `magnitude` instead: the reference's root mean square, or for a
    tensor that is near zero by cancellation, that of what it was made from. `non_finite`
    counts the elements where a NaN or an infinity is on one side only.
    """

    size: int
    mismatched: int = 0
    non_finite: int = 0
    max_abs: float | None = 0.0
    mean_abs: float | None = 0.0
    relative: float | None = 0.0
    cosine: float | None = 1.0
    snr_db: float = math.inf
    scaled_snr_db: float = math.inf
    magnitude: float = 0.0
    rtol: float = 0.0
    atol: float = 0.0
    worst_index: tuple[int, ...] | None = None
    worst_value: Any = None
    worst_reference: Any = None
    problem: str | None = None  # Why the elements cannot be compared, such as their shapes.

    @property
    def match(self) -> bool:
        """Whether every element is within the tolerance."""
        return not self.mismatched and self.problem is None

    @property
    def identical(self) -> bool:
        """Whether every element is equal."""
        return self.match and self.max_abs == 0

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        plain = {field.name: getattr(self, field.name) for field in fields(Metrics)}
        return jsonable({"match": self.match, **plain})


def metric_fields(data: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a Metrics, from its JSON."""
    found = {field.name: data[field.name] for field in fields(Metrics) if field.name in data}
    for name, value in found.items():
        if value in ("nan", "inf", "-inf"):
            found[name] = float(value)
    index = found.get("worst_index")
    return {**found, "worst_index": None if index is None else tuple(index)}


def decibels(signal: float, noise: float) -> float:
    """A ratio of two powers."""
    if noise == 0:
        return math.inf
    if signal == 0 or not math.isfinite(noise):
        return -math.inf
    return 10 * (math.log10(signal) - math.log10(noise))


def measure(
    value: Value,
    reference: Value,
    tolerance: Tolerance = ROUNDING,
    *,
    precision: Precision = EXACT,
    least_magnitude: float = 0.0,
    masks: bool = False,
    where: Array | None = None,
) -> Metrics:
    """Compare two values of any kind.

    `precision` is the coarsest on the way to them. Set `masks` for a tensor of `masked_tensors`,
    whose fills then all count as the same. `where` picks the elements to compare.
    """
    if isinstance(value, np.ndarray) or isinstance(reference, np.ndarray):
        value, reference = as_table(value), as_table(reference)
    if not (isinstance(value, np.ndarray) and isinstance(reference, np.ndarray)):
        return _measure_containers(value, reference, tolerance, precision)
    if value.shape != reference.shape:
        shapes = f"shape {shape_text(value.shape)}, not {shape_text(reference.shape)}"
        return incomparable(shapes, value.size)
    if where is not None:
        reference = np.where(where, reference, value)
    dtypes = dtype_name(value.dtype), dtype_name(reference.dtype)
    if "string" in dtypes:
        return _measure_text(value, reference)
    if (value.dtype.kind == "c") != (reference.dtype.kind == "c"):
        return incomparable(f"dtype {dtypes[0]}, not {dtypes[1]}", value.size)
    floats = is_float(dtypes[0]) or is_float(dtypes[1])
    precision = coarsest(precision, *map(precision_of, dtypes)) if floats else EXACT
    with np.errstate(all="ignore"):
        return _measure_numbers(
            value, reference, tolerance if floats else Tolerance(0, 0), precision,
            least_magnitude, masks and floats, where,
        )  # fmt: skip


def as_table(value: Value) -> Value:
    """A ZipMap's rows as an array, with a column for each label in sorted order; else the value."""
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return value
    labels = sorted(value[0])
    if not all(isinstance(row, dict) and row.keys() == value[0].keys() for row in value):
        return value
    return np.array([[row[label] for label in labels] for row in value], np.float32)


def incomparable(problem: str, size: int = 0) -> Metrics:
    unknown: dict[str, Any] = dict.fromkeys(("max_abs", "mean_abs", "relative", "cosine"))
    worst: dict[str, Any] = dict.fromkeys(("snr_db", "scaled_snr_db"), -math.inf)
    return Metrics(size=size, mismatched=size, problem=problem, **unknown, **worst)


def magnitude_of(value: Value) -> float:
    """The root mean square of the finite elements, without a huge fill value."""
    if not isinstance(value, np.ndarray) or value.dtype.hasobject or not value.size:
        return 0.0
    with np.errstate(all="ignore"):
        return _typical(value, _power(value, None, True), value.size)


def error_of(value: Array, reference: Array, *, masks: bool, rtol: float) -> Array:
    """`value - reference`, with zero wherever `measure` counts the two as the same."""
    wide = max(value.itemsize, reference.itemsize) > 4 or not is_float(value.dtype.name)
    dtype = np.dtype(np.float64 if wide else np.float32)
    ours: Array = np.atleast_1d(value).astype(dtype)
    theirs: Array = np.atleast_1d(reference).astype(dtype)
    with np.errstate(all="ignore"):
        error, plain = ours - theirs, ours - theirs
        lone = _set_aside(ours, theirs, error, masks, rtol)
    error[lone] = plain[lone]
    return error.reshape(value.shape)


def _pieces(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        yield flat[start : start + _CHUNK]


def sum_of_products(one: Array, other: Array) -> float:
    return float(np.einsum("i,i->", one, other))  # BLAS would wake its threads for this.


def _power(reference: Array, where: Array | None, masks: bool) -> float:
    total = 0.0
    for piece in _pieces(reference if where is None else reference[where]):
        piece = piece.astype(np.float64)
        power = sum_of_products(piece, piece)
        if not power < ANY_FILL**2:
            piece = piece[np.isfinite(piece) & ~(is_mask_fill(piece) & masks)]
            power = sum_of_products(piece, piece)
        total += power
    return min(total, np.finfo(np.float64).max)


def _typical(values: Array, power: float, size: int) -> float:
    """The root mean square. A huge fill is left out, or it would excuse any error beside it."""
    plain = math.sqrt(power / max(size, 1))
    if power < ANY_FILL**2:
        return plain
    rest = largest = 0.0
    least_fill, greatest_fill = math.inf, -math.inf
    for piece in _pieces(values):
        piece = piece.astype(np.float64)
        sizes = np.abs(piece)
        small = sizes[sizes < -ANY_FILL]
        rest, largest = rest + sum_of_products(small, small), small.max(initial=largest)
        fills = piece[(sizes >= -ANY_FILL) & (sizes < -HUGE_FILL)]
        least_fill = fills.min(initial=least_fill)
        greatest_fill = fills.max(initial=greatest_fill)
    fill = min(abs(least_fill), -HUGE_FILL)
    is_one_value = greatest_fill - least_fill <= fill / 20
    stands_apart = 0 < largest * _FILL_OVER_THE_REST < fill
    return math.sqrt(rest / max(size, 1)) if is_one_value and stands_apart else plain


def _noise_beside_fill(error: Array, reference: Array, magnitude: float) -> float:
    """The error's power. What `magnitude` leaves out counts by its error relative to itself."""
    sizes = np.abs(reference)
    scaled = error * np.where(sizes >= max(-ANY_FILL, magnitude), magnitude / sizes, 1.0)
    return sum_of_products(scaled, scaled)


def _measure_numbers(
    value: Array,
    reference: Array,
    tolerance: Tolerance,
    precision: Precision,
    least_magnitude: float,
    masks: bool,
    where: Array | None,
) -> Metrics:
    size = value.size if where is None else int(np.count_nonzero(where))
    signal = _power(reference, where, masks)
    typical = _typical(reference, signal, size)
    fill_left_out = typical < math.sqrt(signal / max(size, 1))
    magnitude = max(typical, least_magnitude)
    rtol, atol = tolerance.limits(precision, magnitude)
    noise = scaled_noise = total = product = own_power = largest = 0.0
    mismatched = non_finite = worst = 0
    same_dtype = value.dtype == reference.dtype
    for number, (got, wanted) in enumerate(zip(_pieces(value), _pieces(reference), strict=True)):
        if same_dtype and not (got != wanted).any():
            continue
        ours, theirs = got.astype(np.float64), wanted.astype(np.float64)
        error = ours - theirs
        if precision is EXACT:  # float64 cannot tell large integers apart.
            error[(error == 0) & (got != wanted)] = 1
        lone = None
        if not sum_of_products(ours, ours) + sum_of_products(theirs, theirs) < ANY_FILL**2:
            lone = _set_aside(ours, theirs, error, masks, rtol)
        product += sum_of_products(error, theirs)
        power = sum_of_products(error, error)
        noise += power
        scaled_noise += _noise_beside_fill(error, theirs, magnitude) if fill_left_out else power
        np.abs(error, out=error)
        total += float(error.sum())
        if lone is not None:
            error[lone] = np.inf
            non_finite += int(np.count_nonzero(lone))
        at = int(error.argmax())
        if error[at] > largest:
            largest, worst = float(error[at]), number * _CHUNK + at
        if error[at] > atol:
            mismatched += int(np.count_nonzero(error > atol + rtol * np.abs(theirs)))
    if largest == 0:
        return Metrics(size=size, magnitude=magnitude, rtol=rtol, atol=atol)
    own_power = max(signal + 2 * product + noise, 0.0)
    norms = math.sqrt(signal) * math.sqrt(own_power)
    cosine = max(-1.0, min(1.0, (signal + product) / norms)) if 0 < norms < math.inf else None
    if non_finite:
        noise = scaled_noise = math.inf
    index = tuple(map(int, np.unravel_index(worst, value.shape)))
    return Metrics(
        size=size,
        mismatched=max(mismatched, non_finite),
        non_finite=non_finite,
        max_abs=largest,
        mean_abs=math.inf if non_finite else total / size,
        relative=math.sqrt(noise / signal) if signal else math.inf,
        cosine=None if non_finite else cosine,
        snr_db=decibels(signal, noise),
        scaled_snr_db=decibels(max(magnitude, precision.least_atol) ** 2, scaled_noise / size),
        magnitude=magnitude,
        rtol=rtol,
        atol=atol,
        worst_index=index,
        worst_value=value[index].item(),
        worst_reference=reference[index].item(),
    )


def _set_aside(ours: Array, theirs: Array, error: Array, masks: bool, rtol: float) -> Array:
    """Zero what is not finite or is masked, and return where only one side is not finite."""
    special = ~(np.isfinite(ours) & np.isfinite(theirs))
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    if masks:
        low = np.minimum(np.where(np.isfinite(ours), ours, 0), theirs)
        alike = (low <= HUGE_FILL) | (np.abs(error) <= -rtol * BERT_FILL)
        filled = (np.maximum(ours, theirs) <= ANY_FILL) & is_mask_fill(low) & alike
        special, same = special | filled, same | filled
    error[special] = theirs[special] = 0
    return special & ~same


def _measure_text(value: Array, reference: Array) -> Metrics:
    differs = np.asarray(value.astype(object) != reference.astype(object))
    wrong = int(np.count_nonzero(differs))
    if not wrong:
        return Metrics(size=value.size)
    index = tuple(map(int, np.unravel_index(differs.argmax(), value.shape)))
    return replace(
        incomparable("", value.size),
        problem=None,
        mismatched=wrong,
        worst_index=index,
        worst_value=str(value[index]),
        worst_reference=str(reference[index]),
    )


def _measure_containers(
    value: Value, reference: Value, tolerance: Tolerance, precision: Precision
) -> Metrics:
    """Sequences and maps are compared as all their elements in a row."""
    if isinstance(value, list) and isinstance(reference, np.ndarray) and reference.ndim:
        reference = [np.asarray(item) for item in reference]  # An .npz stacks a sequence.
    if _outline(value) != _outline(reference):
        return incomparable(f"{_summary(value)}, unlike the reference's {_summary(reference)}")
    ours, theirs = list(_leaves(value)), list(_leaves(reference))
    if not ours:
        return Metrics(size=0)
    return measure(np.concatenate(ours), np.concatenate(theirs), tolerance, precision=precision)


def _outline(value: Value) -> Any:
    if isinstance(value, list):
        return [_outline(item) for item in value]
    return set(value) if isinstance(value, dict) else getattr(value, "shape", None)


def _summary(value: Value) -> str:
    if isinstance(value, list | dict):
        return f"{'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    return "empty optional" if value is None else f"tensor {shape_text(value.shape)}"


def _leaves(value: Value) -> Iterator[Array]:
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    elif isinstance(value, dict):
        items = np.array([value[key] for key in sorted(value)])
        yield items.astype(np.float32) if items.dtype.kind == "f" else items
    elif value is not None:
        yield value.reshape(-1)
