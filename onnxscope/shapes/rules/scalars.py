"""Elementwise ops on the single elements of shape arithmetic. None stands for unknown."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from onnxscope.shapes import algebra
from onnxscope.shapes.algebra import Dim, Expr, derived, equal, less, maximum, minimum
from onnxscope.shapes.algebra.reals import Ratio, combine

_FLOATS = ("float32", "float64")
_WIDE_INTEGERS = ("int32", "int64", "uint32", "uint64")
_NUMPY_DTYPES = (*_FLOATS, *_WIDE_INTEGERS, "float16", "int8", "uint8", "int16", "uint16", "bool")


def _power(base: Dim, exponent: Any) -> Any:
    is_whole = isinstance(exponent, int | float) and exponent in range(9)
    return algebra.product([base] * int(exponent)) if is_whole else None


def _is_true(dim: Dim) -> Dim:
    return 1 - equal(dim, 0)


_COMPARISONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Equal": equal,
    "Less": less,
    "Greater": lambda a, b: less(b, a),
    "LessOrEqual": lambda a, b: 1 - less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - less(a, b),
}
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    **_COMPARISONS,
    "Add": operator.add,
    "Sum": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": algebra.truncdiv,
    "Mod": algebra.remainder,
    "FMod": lambda a, b: a - b * algebra.truncdiv(a, b),
    "Pow": _power,
    "Min": minimum,
    "Max": maximum,
    "And": minimum,
    "Or": maximum,
    "Xor": lambda a, b: maximum(a, b) - minimum(a, b),
    "Not": lambda a: 1 - a,
    "Neg": operator.neg,
    "Abs": lambda a: maximum(a, -a),
    "Relu": lambda a: maximum(a, 0),
    "Sign": lambda a: minimum(maximum(a, -1), 1),
}
# Only those that IEEE 754 rounds correctly, so that every runtime agrees with numpy.
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sum": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Min": np.minimum,
    "Max": np.maximum,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.round,
    "Sign": np.sign,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "LessOrEqual": np.less_equal,
    "GreaterOrEqual": np.greater_equal,
}


def apply(op: str, dtype: str | None, *operands: Any) -> Any:
    """`dtype` is that of the operands."""
    if None in operands:
        return None
    try:
        if dtype in _FLOATS:
            if any(isinstance(operand, Ratio) for operand in operands):
                return _on_ratios(op, *operands)
            return _on_floats(op, dtype, *operands)
        if op not in _ON_INTEGERS or dtype not in ("int64", "int32", "bool"):
            return None
        result = algebra.shortened(_ON_INTEGERS[op](*operands))
    except ArithmeticError:
        return None
    overflows = isinstance(result, int) and not _fits(result, 32 if dtype == "int32" else 64)
    return None if overflows else result


def cast(value: Any, dtype: str | None) -> Any:
    if value is None or dtype not in _NUMPY_DTYPES:
        return None
    if isinstance(value, Ratio):
        if dtype in _FLOATS:
            return value
        return (
            _attempt(algebra.truncdiv, value.over, value.under) if dtype in _WIDE_INTEGERS else None
        )
    if isinstance(value, Expr):
        if dtype == "bool":
            return _attempt(_is_true, value)
        if dtype.startswith("uint") and algebra.lower(value) < 0:
            return None
        return Ratio(value) if dtype in _FLOATS else value if dtype in _WIDE_INTEGERS else None
    if dtype == "bool":
        return int(value != 0)
    if dtype.startswith("float"):
        with np.errstate(over="ignore"):
            return float(np.dtype(dtype).type(value))
    limits = np.iinfo(dtype)
    fits = math.isfinite(value) and limits.min <= value <= limits.max
    return derived(int(value), value) if fits else None


def _fits(number: int, bits: int) -> bool:
    return -(1 << bits - 1) <= number < 1 << bits - 1


def _attempt(function: Callable[..., Any], *operands: Any) -> Any:
    try:
        return function(*operands)
    except ArithmeticError:
        return None


def _on_floats(op: str, dtype: str, *operands: float) -> Any:
    if op == "Pow":
        base, exponent = operands
        if exponent in (0.5, 2):
            return (
                _on_floats("Mul", dtype, base, base)
                if exponent == 2
                else _on_floats("Sqrt", dtype, base)
            )
        is_whole = float(base).is_integer() and exponent in range(64)
        return float(base**exponent) if is_whole and abs(base) ** exponent < 1 << 24 else None
    if op not in _ON_FLOATS:
        return None
    with np.errstate(all="ignore"):
        result = _ON_FLOATS[op](*map(np.dtype(dtype).type, operands))
    return int(result) if op in _COMPARISONS else float(result)


def _on_ratios(op: str, *operands: Any) -> Any:
    if op in ("Add", "Sub", "Mul", "Div"):
        return combine(op, *operands)
    first, *others = map(Ratio.of, operands)
    if op in ("Floor", "Ceil"):
        divide = algebra.floordiv if op == "Floor" else algebra.ceildiv
        return Ratio(divide(first.over, first.under))
    if op == "Round":  # Halves go to the even side.
        twice, under = first.over * 2, first.under
        below, above = (
            algebra.ceildiv(twice - under, under * 4),
            algebra.floordiv(twice + under, under * 4),
        )
        return Ratio(algebra.shortened(below + above))
    if op == "Pow" and first.under == 1 and not isinstance(operands[1], Ratio):
        power = _power(first.over, operands[1])
        return None if power is None else Ratio(power)
    if op in ("Neg", "Abs", "Relu"):
        return Ratio(_ON_INTEGERS[op](first.over), first.under)
    if op in _COMPARISONS or op in ("Min", "Max"):
        [second] = others
        result = _ON_INTEGERS[op](first.over * second.under, second.over * first.under)
        return result if op in _COMPARISONS else Ratio(result, first.under * second.under)
    return None
