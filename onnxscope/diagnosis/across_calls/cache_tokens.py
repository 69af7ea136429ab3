"""Which cached tokens of one tensor are in another, whatever was done to its rows and its length."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph import Graph, is_float
from onnxscope.graph.analysis import Cache
from onnxscope.inputs import Value

# A cache that was stored in float16 or bfloat16 between calls is within 2^-8 of what it was.
_ROUNDING = 2**-7

Rows = tuple[frozenset[int], ...]


@dataclass(frozen=True, slots=True)
class CacheLayout:
    """Where a cache has its tokens and its rows. Heads may be folded into the rows' axis."""

    token_axis: int
    batch_axis: int

    @classmethod
    def of(cls, graph: Graph, cache: Cache, shape: tuple[int, ...], rows: int) -> "CacheLayout":
        declared = graph.tensor(cache.past).declared
        dims = (declared and declared.shape) or shape
        axes = [axis for axis in range(len(shape)) if axis != cache.axis]
        dynamic = [axis for axis in axes if not isinstance(dims[axis], int)]
        fitting = [axis for axis in (*dynamic, *axes) if shape[axis] == rows]
        return cls(cache.axis, (dynamic or fitting or axes)[0])

    def marks(self, array: Value, rows: int) -> NDArray[np.uint64] | None:
        """A hash of each row's each token, which is 0 for zeros. None if it has no such rows."""
        if not rows or array.shape[self.batch_axis] % rows:
            return None
        moved = np.moveaxis(array, (self.batch_axis, self.token_axis), (0, -1))
        features = moved.size // max(rows * moved.shape[-1], 1)
        bits = moved.reshape(rows, features, moved.shape[-1]).view(f"u{array.itemsize}")
        factors = np.random.default_rng(0).integers(1, 2**63, features, np.uint64) | np.uint64(1)
        return np.einsum("rft,f->rt", bits.astype(np.uint64), factors)


def source_rows(past: Value, present: Value, layout: CacheLayout, rows: int) -> Rows | None:
    """For each row of `past`, the rows of `present` that hold all of its tokens.

    So beams may be reordered, repeated or dropped, and a cache may be trimmed or padded. A row
    that is empty, as a new request's in a batch is, has no source. None if a row has other tokens.
    """
    if not isinstance(present, np.ndarray) or (past.ndim, past.dtype) != (
        present.ndim,
        present.dtype,
    ):
        return None
    axes = {layout.token_axis, layout.batch_axis}
    if any(past.shape[axis] != present.shape[axis] for axis in {*range(past.ndim)} - axes):
        return None
    if not past.size or not present.size or not rows:
        return None
    per_row = max(past.shape[layout.batch_axis] // rows, 1)
    own = layout.marks(past, rows)
    known = layout.marks(present, present.shape[layout.batch_axis] // per_row)
    if own is None or known is None or not own.any():
        return None
    held = [{*row, 0} for row in known.tolist()]
    sources = []
    for row in own.tolist():
        holding = frozenset(at for at, marks in enumerate(held) if marks.issuperset(row))
        if not holding:
            return None
        sources.append(holding if any(row) else frozenset())
    return tuple(sources)


def is_rounded_copy(one: Value, other: Value) -> bool:
    if not (isinstance(other, np.ndarray) and one.shape == other.shape and is_float(one.dtype)):
        return False
    one, other = one.astype(np.float32), other.astype(np.float32)
    slack = _ROUNDING * np.abs(other).max(initial=0)
    return bool(one.any() and np.allclose(one, other, rtol=0, atol=slack, equal_nan=True))
