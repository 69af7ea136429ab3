"""The channel or column of a tensor that one SNR for the whole would hide."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from onnxscope.display import jsonable
from onnxscope.graph import is_float
from onnxscope.inputs import Value
from onnxscope.verification.metrics import Array, decibels, error_of, magnitude_of, measure
from onnxscope.verification.tolerances import FLOAT32

# A slice stands apart if its values are a tenth of the tensor's, or its relative error is ten times
# the tensor's. Under even noise, the columns of an embedding stay within about 15 dB of the whole.
_APART_DB = 20.0
# A few elements may all be small by chance. Of normal noise, one slice of four elements in 5,000
# falls 20 dB short, so four will do only where there are few slices.
_LEAST_ELEMENTS, _LEAST_AMONG_FEW, _FEW_SLICES = 8, 4, 32


@dataclass(frozen=True, slots=True, kw_only=True)
class Slice:
    """The elements at one `index` of an `axis`, and their SNR.

    It stands `apart` if the tensor's SNR does not speak for it. `zeroed` lists the indices along
    that axis where the model has only zeros, and the reference has not.
    """

    axis: int
    index: int
    snr_db: float
    apart: bool
    zeroed: tuple[int, ...] = ()

    def subscript(self, name: str) -> str:
        """Such as `scores[:, 4]`."""
        return f"{name}[{':, ' * self.axis}{self.index}]"

    def to_dict(self) -> dict[str, Any]:
        return jsonable(asdict(self))

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Slice":
        return cls(**{**data, "snr_db": float(data["snr_db"]), "zeroed": tuple(data["zeroed"])})


def worst_slice(value: Value, reference: Value) -> Slice | None:
    """The worst channel (axis 1) or column (the last axis). One that stands apart comes first.

    A slice whose reference is within float32's tolerance of zero has nothing to lose, and is not
    judged. Returns None if no slice differs, or if they are too small to judge.
    """
    if not (isinstance(value, np.ndarray) and isinstance(reference, np.ndarray)):
        return None
    if value.shape != reference.shape or value.ndim < 2 or not is_float(reference.dtype.name):
        return None
    if not value.size or value.dtype.kind in "OUSc":
        return None
    with np.errstate(all="ignore"):
        found = list(_worst_by_axis(value, reference))
    return min(found, key=lambda worst: (not worst.apart, worst.snr_db), default=None)


def _worst_by_axis(value: Array, reference: Array) -> Iterator[Slice]:
    error = error_of(value, reference, masks=False, rtol=0)
    real = np.where(np.isfinite(reference), reference, 0).astype(error.dtype, copy=False)
    magnitude = magnitude_of(reference)
    for axis in dict.fromkeys((1, value.ndim - 1)):
        slices, others = value.shape[axis], tuple(a for a in range(value.ndim) if a != axis)
        size = value.size // slices
        if slices < 2 or size < (_LEAST_AMONG_FEW if slices <= _FEW_SLICES else _LEAST_ELEMENTS):
            continue
        signal, noise = (np.square(x).sum(others, np.float64) for x in (real, error))
        judged = (np.abs(real).max(others) > FLOAT32.rtol * magnitude) & (noise > 0)
        if not judged.any() or not np.isfinite(noise).all():  # The tensor's own SNR shows a NaN.
            continue
        snr = 10 * np.log10(signal / noise)
        is_small = signal / size < magnitude**2 * 10 ** (-_APART_DB / 10)
        whole = decibels(signal.sum(), noise.sum())
        apart = judged & (is_small | (snr < whole - _APART_DB))
        index = int(np.where(apart if apart.any() else judged, snr, np.inf).argmin())
        zeroed = np.flatnonzero(judged & ~value.any(others))
        yield Slice(
            axis=axis,
            index=index,
            snr_db=float(snr[index]),
            apart=bool(apart[index]),
            zeroed=tuple(zeroed.tolist()),
        )


def strict_snr_db(value: Value, reference: Value, *, slices: bool = True) -> float:
    """A tensor's SNR; or if lower, that of a channel or column for which it does not speak."""
    whole = measure(value, reference).snr_db
    worst = worst_slice(value, reference) if slices else None
    return min(whole, worst.snr_db) if worst and worst.apart else whole
