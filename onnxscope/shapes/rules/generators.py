"""Ops that make a tensor from sizes."""

from typing import Any

import numpy as np

from onnxscope.graph import dtype_name
from onnxscope.graph.analysis import MICROSOFT
from onnxscope.shapes.algebra import Dim, ceildiv, lower, maximum, product, upper
from onnxscope.shapes.algebra.reals import Ratio
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts, counting, is_integer, is_small
from onnxscope.shapes.rules.elementwise import dtype_of
from onnxscope.shapes.step import Step, UndecidedError, rule


@rule("ConstantOfShape")
def _constant_of_shape(step: Step) -> Facts:
    shape, stored = tuple(step.values(0) or ()), step.node.attribute("value")
    for element, dim in enumerate(shape):
        if dim is not None and lower(dim) < 0:
            step.require("at_least", Side(dim, step.node.inputs[0], None, element), Side(0))
    stored = np.zeros(1, np.float32) if stored is None else stored
    dtype, filler = dtype_name(stored.dtype), stored.item()
    if is_integer(dtype):
        filler = int(filler)
    if is_small(shape) and (is_integer(dtype) or dtype in ("float32", "float64")):
        return Facts(dtype, shape, (filler,) * int(product(shape)))  # type: ignore[arg-type]
    return Facts(dtype, shape, None, (filler, filler) if is_integer(dtype) else None)


@rule("Range")
@rule("Range", domain=MICROSOFT)
def _range(step: Step) -> Facts:
    start, limit, delta = step.scalar(0), step.scalar(1), step.scalar(2, 1)
    unknown = Facts(step.dtype, (None,))  # type: ignore[arg-type]
    if start is None or limit is None or delta is None:
        return unknown
    if delta == 0:
        raise UndecidedError("its step is 0")
    if not is_integer(step.dtype):
        if all(isinstance(value, float) for value in (start, limit, delta)):
            difference = float(np.dtype(step.dtype).type(limit - start))
            counts = {max(int(np.ceil(d / delta)), 0) for d in (difference, limit - start)}
            return Facts(step.dtype, (counts.pop(),)) if len(counts) == 1 else unknown
        first, last, by = map(Ratio.of, (start, limit, delta))
        if not (first.is_exact and by.is_exact):
            return unknown
        distance = (last.over * first.under - first.over * last.under) * by.under
        return Facts(step.dtype, (_count(distance, by.over * first.under * last.under),))
    count = _count(limit - start, delta)
    return unknown if count is None else counting(step.dtype, count, start, delta)


def _count(distance: Dim, delta: Dim) -> Any:
    if lower(delta) >= 0:
        return maximum(ceildiv(distance, delta), 0)
    return maximum(ceildiv(-distance, -delta), 0) if upper(delta) <= 0 else None


@rule("Multinomial")
def _multinomial(step: Step) -> Facts:
    shape = step.ranked(0, 2, 2)[0], step.attribute("sample_size", 1)
    return Facts(dtype_of(step.attribute("dtype", 6)), shape)


@rule("AffineGrid")
def _affine_grid(step: Step) -> Facts:
    batch, _, *sizes = step.values(1) or ()
    return Facts(step.dtype, (batch, *sizes, len(sizes)))
