"""Bounds that hold at every size. They are sound, and usually tight."""

import math
from functools import lru_cache

from onnxscope.shapes.algebra.polynomials import (
    CACHED,
    Atom,
    Dim,
    Expr,
    Monomial,
    Symbol,
    TooComplexError,
    of_atom,
    of_terms,
    without,
)

_MOST_STEPS = 6


def lower(dim: Dim) -> float:
    """An integer, or minus infinity."""
    return _lower(dim, _MOST_STEPS) if isinstance(dim, Expr) else dim


def upper(dim: Dim) -> float:
    return -lower(-dim)


def raise_least(symbol: Symbol, least: int) -> None:
    """Learn that a symbol is never smaller than this."""
    symbol.least = least
    _lower.cache_clear()
    _atom_range.cache_clear()


@lru_cache(CACHED)
def _lower(dim: Dim, steps: int) -> float:
    if not isinstance(dim, Expr):
        return dim
    if constant := dim.terms.get((), 0):
        return _lower(dim - constant, steps) + constant
    plain = sum(_term_lower(monomial, factor) for monomial, factor in dim.terms.items())
    if len(dim.terms) == 1 or not steps:
        return plain
    try:
        return max(plain, _by_elimination(dim, steps - 1))
    except TooComplexError:
        return plain


def _by_elimination(expr: Expr, steps: int) -> float:
    """Intervals forget that `n` and `n // 2` move together, so rewrite one atom away."""
    alone = [(m[0], factor) for m, factor in expr.ordered if len(m) == 1 and m[0].args]
    if not alone:
        return _by_absorption(expr, steps)
    atom, factor = max(alone, key=lambda term: (term[0].depth, _splits_exactly(*term)))
    rest = expr - of_atom(atom) * factor
    if atom.kind != "//":
        cases = [_lower(rest + arg * factor, steps) for arg in atom.args]
        return min(cases) if _splits_exactly(atom, factor) else max(cases)
    dividend, divisor = atom.args
    if isinstance(divisor, Expr):
        shrinks = factor < 0 and lower(dividend) >= 0 and lower(divisor) >= 1
        return _lower(rest + dividend * factor, steps) if shrinks else -math.inf
    slack = divisor - 1 if factor > 0 else 0
    scaled = _lower(rest * divisor + (dividend - slack) * factor, steps)
    return scaled if math.isinf(scaled) else -(-scaled // divisor)


def _splits_exactly(atom: Atom, factor: int) -> bool:
    return atom.kind == ("min" if factor > 0 else "max")


def _by_absorption(expr: Expr, steps: int) -> float:
    """`a * b - b` is at least `(least(a) - 1) * b`."""
    for small, small_factor in expr.ordered:
        if small_factor > 0 or _range(small)[0] < 0:
            continue
        for large, factor in expr.ordered:
            cofactor = without(large, small) if factor > 0 else None
            if cofactor and (least := _range(cofactor)[0]) > 0:
                change = of_terms({large: -factor, small: factor * int(least)})
                return _lower(expr + change, steps)
    return -math.inf


def _term_lower(monomial: Monomial, factor: int) -> float:
    low, high = _range(monomial)
    return factor * (low if factor > 0 else high)


def _range(monomial: Monomial) -> tuple[float, float]:
    low, high = _atom_range(monomial[0])
    for atom in monomial[1:]:
        corners = [a * b if a and b else 0 for a in (low, high) for b in _atom_range(atom)]
        low, high = min(corners), max(corners)
    return low, high


@lru_cache(CACHED)
def _atom_range(atom: Atom) -> tuple[float, float]:
    if isinstance(atom, Symbol):
        return atom.least, atom.most
    lows, highs = [*map(lower, atom.args)], [*map(upper, atom.args)]
    if atom.kind != "//":
        choose = min if atom.kind == "min" else max
        return choose(lows), choose(highs)
    divisor = atom.args[1]
    if isinstance(divisor, Expr):
        return (0, highs[0]) if min(lows) >= 0 else (-math.inf, math.inf)
    low, high = (end if math.isinf(end) else end // divisor for end in (lows[0], highs[0]))
    return low, high
