"""Sums of floor divisions of one symbol, which identities such as Hermite's often shorten.

Such a sum repeats with a known period, so two that agree over one period agree everywhere.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from onnxscope.shapes.algebra.evaluation import evaluate_many
from onnxscope.shapes.algebra.operations import floordiv
from onnxscope.shapes.algebra.polynomials import CACHED, Dim, Expr, of_atom
from onnxscope.shapes.algebra.trails import bare, derived

_LONGEST_PERIOD = 1 << 14


def shortened(dim: Any) -> Any:
    """`n - n // 2` is `(n + 1) // 2`. Anything else is returned as it is."""
    if isinstance(dim, Expr) and dim.depth and len(dim.atoms) > 1 and len(dim.symbols) == 1:
        return derived(_as_one_division(bare(dim)), dim)
    return dim


@lru_cache(CACHED)
def _as_one_division(expr: Expr) -> Dim:
    period = _period(expr)
    if not period or period > _LONGEST_PERIOD:
        return expr
    [symbol] = expr.symbols
    sizes = np.arange(period + 1)
    values = evaluate_many(expr, {symbol.name: sizes})
    start, rises = int(values[0]), values - values[0]
    step = int(np.gcd.reduce(rises)) * int(np.sign(rises[-1]))
    if not step:
        return expr if rises.any() else start
    shared = math.gcd(int(rises[-1]) // step, period)
    over, under = int(rises[-1]) // step // shared, period // shared
    offset = int((rises // step * under - sizes * over).max())
    if np.array_equal((sizes * over + offset) // under, rises // step):
        return floordiv(of_atom(symbol) * over + offset, under) * step + start
    return expr


def _period(dim: Dim) -> int:
    """A shift of the symbol that always adds the same amount; 0 if there is none."""
    if not isinstance(dim, Expr):
        return 1
    if any(len(monomial) > 1 for monomial in dim.terms):
        return 0
    period = 1
    for atom in dim.atoms:
        if atom.args:
            divisor = atom.args[-1]
            if atom.kind != "//" or not isinstance(divisor, int):
                return 0
            period = math.lcm(period, _period(atom.args[0]) * divisor)
    return period
