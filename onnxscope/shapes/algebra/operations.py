"""Division, minimum, maximum and comparison of dims, each in its simplest form."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

from onnxscope.shapes.algebra.bounds import lower, upper
from onnxscope.shapes.algebra.polynomials import (
    CACHED,
    Atom,
    Dim,
    Expr,
    Monomial,
    Symbol,
    exact_quotient,
    of_atom,
    of_terms,
    order_of,
    terms_of,
    without,
)
from onnxscope.shapes.algebra.trails import bare, derived, followed


def product(dims: Iterable[Dim]) -> Dim:
    result: Dim = 1
    for dim in dims:
        result = result * dim
    return result


def never_less(left: Dim, right: Dim) -> bool:
    """Whether `left >= right` can be proved."""
    return lower(bare(left) - bare(right)) >= 0


def never_equal(left: Dim, right: Dim) -> bool:
    if isinstance(left, Expr) and isinstance(right, Expr):
        one, other = left.atom, right.atom
        # A model with hundreds of inputs has so many such pairs that they would flood the caches.
        if isinstance(one, Symbol) and isinstance(other, Symbol):
            return one.least > other.most or other.least > one.most
    difference = bare(left) - bare(right)
    return lower(difference) > 0 or upper(difference) < 0


@followed
def floordiv(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, Expr):
        return _over_expression(dividend, divisor)
    if not isinstance(dividend, Expr):
        return dividend // divisor
    if divisor < 0:
        return floordiv(-dividend, -divisor)
    return _over_integer(dividend, divisor)


def ceildiv(dividend: Dim, divisor: Dim) -> Dim:
    if isinstance(divisor, int) and divisor < 0:
        return floordiv(dividend + divisor + 1, divisor)
    return floordiv(dividend + divisor - 1, divisor)


def truncdiv(dividend: Dim, divisor: Dim) -> Dim:
    """Division that rounds toward zero, as ONNX's Div does."""
    if upper(divisor) < 0:
        return -truncdiv(dividend, -divisor)
    if lower(divisor) < 0:
        raise ArithmeticError("the divisor's sign is unknown")
    if lower(dividend) >= 0:
        return floordiv(dividend, divisor)
    return floordiv(maximum(dividend, 0), divisor) - floordiv(maximum(-dividend, 0), divisor)


def remainder(dividend: Dim, divisor: Dim) -> Dim:
    return dividend - divisor * floordiv(dividend, divisor)


@followed
def minimum(left: Dim, right: Dim) -> Dim:
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return _extreme("min", left, right)


@followed
def maximum(left: Dim, right: Dim) -> Dim:
    if isinstance(left, int) and isinstance(right, int):
        return max(left, right)
    return _extreme("max", left, right)


def less(left: Dim, right: Dim) -> Dim:
    """1 where `left < right`, and 0 elsewhere."""
    return minimum(maximum(right - left, 0), 1)


def equal(left: Dim, right: Dim) -> Dim:
    if never_equal(left, right):
        return 0
    return 1 - less(left, right) - less(right, left)


def select(condition: Dim, chosen: Dim, other: Dim) -> Dim:
    """`chosen` where the condition is 1, and `other` where it is 0."""
    if isinstance(condition, int):
        return chosen if condition else other
    return other + condition * (chosen - other)


def broadcast(left: Dim, right: Dim) -> Dim:
    """The result of broadcasting two dims, at the sizes where that succeeds."""
    if left == right:
        return derived(left, left, right) if left == 1 else left
    if right == 1 or left == 1:
        return left if right == 1 else right
    if isinstance(left, int) or isinstance(right, int):
        return left if isinstance(left, int) else right
    for dim in sorted((left, right), key=complexity):
        if lower(dim) > 1:
            return dim
    largest = maximum(left, right)
    if lower(left) >= 1 and lower(right) >= 1:
        return largest
    empty_together = minimum(left, 1) == minimum(right, 1)
    return largest if empty_together else largest * minimum(minimum(left, right), 1)  # 0 beats 1.


def complexity(dim: Dim) -> int:
    return dim.size if isinstance(dim, Expr) else 0


def common_factor(*dims: Dim) -> Dim:
    """The greatest term that divides every term of these dims."""
    terms = [term for dim in dims for term in terms_of(dim).items()]
    shared: Monomial = ()
    for atom in terms[0][0] if terms else ():
        if all(without(monomial, (*shared, atom)) is not None for monomial, _ in terms):
            shared = (*shared, atom)
    return of_terms({shared: math.gcd(*(factor for _, factor in terms)) or 1})


@lru_cache(CACHED)
def _over_integer(dividend: Expr, divisor: int) -> Dim:
    if divisor == 0:
        raise ZeroDivisionError("a dim is divided by zero")
    # Whole multiples leave the division: (4*a + b) // 4 is a + b // 4.
    inside = {m: factor for m, factor in dividend.terms.items() if m and factor % divisor}
    inside[()] = dividend.terms.get((), 0) % divisor
    rest = of_terms(inside)
    whole = exact_quotient(dividend - rest, divisor) or 0
    if not isinstance(rest, Expr):
        return whole
    if rest.ordered[0][1] < 0:
        return whole - floordiv(divisor - 1 - rest, divisor)
    shared = math.gcd(divisor, *(factor for m, factor in rest.terms.items() if m))
    if shared > 1:
        reduced = of_terms({m: factor // shared for m, factor in rest.terms.items()})
        return whole + floordiv(reduced, divisor // shared)
    for monomial, factor in rest.ordered:
        if factor == 1 and len(monomial) == 1 and monomial[0].kind == "//":
            inner, by = monomial[0].args
            if isinstance(by, int):  # (a // 2 + b) // 3 is (a + 2*b) // 6.
                return whole + floordiv(inner + (rest - of_atom(monomial[0])) * by, by * divisor)
    low, high = lower(rest), upper(rest)
    if math.isfinite(high - low) and low // divisor == high // divisor:
        return whole + int(low // divisor)
    return whole + of_atom(Atom("//", (rest, divisor)))


@lru_cache(CACHED)
def _over_expression(dividend: Dim, divisor: Expr) -> Dim:
    if (quotient := exact_quotient(dividend, divisor)) is not None:
        return quotient
    shared = common_factor(dividend, divisor)
    if shared != 1:
        return floordiv(exact_quotient(dividend, shared) or 0, exact_quotient(divisor, shared) or 1)
    scale = common_factor(divisor)
    if scale not in (1, divisor):
        quotient = exact_quotient(dividend, exact_quotient(divisor, scale) or 1)
        if quotient is not None:
            return floordiv(quotient, scale)
    if lower(dividend) >= 0 and never_less(divisor, dividend + 1):
        return 0
    return of_atom(Atom("//", (dividend, divisor)))


def _extreme(kind: Literal["min", "max"], left: Dim, right: Dim) -> Dim:
    def beats(one: Dim, other: Dim) -> bool:
        return never_less(other, one) if kind == "min" else never_less(one, other)

    if beats(left, right) or beats(right, left):
        return left if beats(left, right) else right
    kept: list[Dim] = []
    for candidate in (*_candidates(kind, left), *_candidates(kind, right)):
        if not any(beats(other, candidate) for other in kept):
            kept = [*(other for other in kept if not beats(candidate, other)), candidate]
    return kept[0] if len(kept) == 1 else of_atom(Atom(kind, tuple(sorted(kept, key=order_of))))


def _candidates(kind: str, dim: Dim) -> Iterable[Dim]:
    """The arguments of `dim`, if it is itself a minimum (or maximum) plus something."""
    for monomial, factor in terms_of(dim).items():
        if len(monomial) == 1 and monomial[0].kind in ("min", "max"):
            atom = monomial[0]
            rest = dim - of_atom(atom) * factor
            if (atom.kind == kind) == (factor > 0) and not (isinstance(rest, Expr) and rest.depth):
                return [rest + arg * factor for arg in atom.args]
    return [dim]
