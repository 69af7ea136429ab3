"""A few elements of each tensor: enough to recognize a value among thousands."""

from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from onnxscope.graph import is_float
from onnxscope.inputs import Value
from onnxscope.runtime import Slot
from onnxscope.verification import BERT_FILL, Array, is_mask_fill

_ELEMENTS = 256


@lru_cache(maxsize=256)
def _positions(size: int) -> Array:
    return np.sort(np.random.default_rng(0).integers(0, size, _ELEMENTS))


def sketch(value: Value) -> Array | None:
    if not isinstance(value, np.ndarray) or value.dtype.kind in "OUS":
        return None
    flat = value.reshape(-1)
    sample = (flat[_positions(flat.size)] if flat.size > _ELEMENTS else flat).astype(np.float64)
    if not np.abs(sample).max(initial=0) < -BERT_FILL:  # A fill would drown every other element.
        sample = np.nan_to_num(sample, nan=0.12345, posinf=1e30, neginf=-1e30)
        if is_float(value.dtype.name):
            sample[is_mask_fill(sample)] = -1
        sample = sample.clip(-1e30, 1e30)
    return sample


def distance(one: Array | None, other: Array | None) -> float:
    """The error relative to the larger of two sketches: 0 for the same, at most 2."""
    if one is None or other is None or one.shape != other.shape:
        return 2.0
    error = one - other
    noise = float(error @ error)
    return (noise / max(float(one @ one), float(other @ other))) ** 0.5 if noise else 0.0


def is_distinctive(sample: Array | None) -> bool:
    """Whether another tensor is unlikely to hold the same values by chance."""
    return sample is not None and len(np.unique(sample[sample != np.rint(sample)])) >= 3


class Sketches:
    """The sketches of named slots, read in the order given so that a replay happens once."""

    def __init__(self, slots: Iterable[tuple[str, Slot]]) -> None:
        self._by_name: dict[str, Array] = {}
        self._by_shape: dict[object, list[str]] = {}
        self._stacks: dict[object, Array] = {}
        for name, slot in slots:
            if slot.available and (sample := sketch(slot.read())) is not None:
                self._by_name[name] = sample
                self._by_shape.setdefault(slot.type.shape, []).append(name)

    def get(self, name: str) -> Array | None:
        return self._by_name.get(name)

    def near(self, sample: Array, shape: object, within: float) -> list[str]:
        """The tensors of this shape that are at most this far away, the nearest first."""
        names = self._by_shape.get(shape, [])
        if not names:
            return []
        if shape not in self._stacks:
            self._stacks[shape] = np.stack([self._by_name[name] for name in names])
        stack, most = self._stacks[shape], within**2 * float(sample @ sample)
        rows = np.flatnonzero(((stack[:, :4] - sample[:4]) ** 2).sum(axis=1) <= most)
        noise = ((stack[rows] - sample) ** 2).sum(axis=1)
        return [names[rows[at]] for at in np.argsort(noise, kind="stable") if noise[at] <= most]
