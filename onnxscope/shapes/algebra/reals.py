"""Sizes that pass through floating point, as in `floor(float(height) * 0.5)`.

A symbolic float is held as an exact ratio, but only while rounding cannot change its floor.
"""

from dataclasses import dataclass
from fractions import Fraction
from functools import cache

import numpy as np

from onnxscope.shapes.algebra.bounds import lower
from onnxscope.shapes.algebra.operations import floordiv
from onnxscope.shapes.algebra.polynomials import Dim
from onnxscope.shapes.algebra.trails import derived

_CHECKED_SIZES = 1 << 16
_MOST_DENOMINATOR = 4096


@dataclass(frozen=True, slots=True)
class Ratio:
    """`over / under`, where `under` is positive."""

    over: Dim
    under: Dim = 1

    @property
    def is_exact(self) -> bool:
        """Whether a float holds it without rounding."""
        return isinstance(self.under, int) and self.under.bit_count() == 1

    @classmethod
    def of(cls, value: "Ratio | float") -> "Ratio":
        if isinstance(value, Ratio):
            return value
        over, under = float(value).as_integer_ratio()
        if under > _MOST_DENOMINATOR:
            raise ArithmeticError("arithmetic on this float rounds")
        return cls(over, under)


def combine(op: str, left: Ratio | float, right: Ratio | float) -> Ratio:
    """Add, Sub, Mul or Div. Raises ArithmeticError where rounding could matter."""
    if op == "Mul" and not isinstance(left, Ratio):
        left, right = right, left
    if op == "Mul" and isinstance(left, Ratio) and left.under == 1 and not isinstance(right, Ratio):
        factor = _as_fraction(right, with_ceiling=True)
        return Ratio(left.over * factor.numerator, factor.denominator)
    a, b = Ratio.of(left), Ratio.of(right)
    moves_by_whole = op in ("Add", "Sub") and 1 in (a.under, b.under)
    if not (moves_by_whole or (a.is_exact and b.is_exact)):
        raise ArithmeticError("arithmetic on this float rounds")
    if op == "Mul":
        return Ratio(a.over * b.over, a.under * b.under)
    if op == "Div":
        sign = -1 if isinstance(b.over, int) and b.over < 0 else 1
        if b.over == 0 or lower(b.over * sign) < 0:
            raise ArithmeticError("the divisor's sign is unknown")
        return Ratio(a.over * b.under * sign, a.under * b.over * sign)
    sign = 1 if op == "Add" else -1
    return Ratio(a.over * b.under + b.over * a.under * sign, a.under * b.under)


def scaled(dim: Dim, scale: float) -> Dim:
    """`floor(dim * scale)` in float32, as Resize computes it."""
    if isinstance(dim, int):
        return derived(int(np.float32(scale) * np.float32(dim)), dim)
    factor = _as_fraction(scale, with_ceiling=False)
    return floordiv(dim * factor.numerator, factor.denominator)


@cache
def _as_fraction(scale: float, *, with_ceiling: bool) -> Fraction:
    """A fraction whose multiples round to the same integers as the float's do."""
    exact = Fraction(scale)
    if exact.denominator <= _MOST_DENOMINATOR:
        return exact
    near = exact.limit_denominator(_MOST_DENOMINATOR)
    sizes = np.arange(_CHECKED_SIZES)
    real = sizes.astype(np.float32) * np.float32(scale)
    signs = (1, -1) if with_ceiling else (1,)
    if all(
        np.array_equal(np.floor(sign * real), sign * sizes * near.numerator // near.denominator)
        for sign in signs
    ):
        return near
    raise ArithmeticError(f"sizes scaled by {scale} round irregularly")
