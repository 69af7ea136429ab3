"""A dim is an integer, or a polynomial with integer coefficients over atoms.

An atom is a symbol, or a floor division, minimum or maximum that could not be simplified away.
A remainder is held as `a - b * (a // b)`, so that padding to a multiple cancels by itself.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Literal

Monomial = tuple["Atom", ...]
Terms = dict[Monomial, int]
AtomKind = Literal["symbol", "//", "min", "max"]

CACHED = 8192
_MOST_SIZE = 400


class TooComplexError(ArithmeticError):
    """An expression has outgrown any use. Without this limit, some would grow exponentially."""


class Atom:
    __slots__ = ("_hash", "args", "depth", "kind", "order", "size", "symbols")

    def __init__(self, kind: AtomKind, args: tuple[Dim, ...]) -> None:
        inner = [arg for arg in args if isinstance(arg, Expr)]
        self.kind, self.args = kind, args
        self.depth: int = 1 + max(expr.depth for expr in inner)
        self.size: int = 1 + sum(expr.size for expr in inner)
        self.symbols: frozenset[Symbol] = frozenset().union(*(expr.symbols for expr in inner))
        self.order: str = f"{','.join(map(order_of, args))} {kind})"
        self._hash = hash((kind, args))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.kind == other.kind and self.args == other.args


class Symbol(Atom):
    """A size that is not known. It equals only itself. It is from `least` to `most`."""

    __slots__ = ("least", "most", "name")

    def __init__(self, name: str, least: int = 0, most: float = math.inf) -> None:
        self.kind, self.args, self.depth, self.size = "symbol", (), 0, 1
        self.name = self.order = name
        self.least, self.most = least, most
        self.symbols = frozenset((self,))

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return self.name


class Expr:
    """A polynomial that is not constant. `terms` maps monomials to coefficients; `()` is 1."""

    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._hash = hash(frozenset(terms.items()))
        self.size: int = sum(atom.size for monomial in terms for atom in monomial)
        if self.size > _MOST_SIZE:
            raise TooComplexError("the expression for a dim grew too long")

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple(sorted({atom for monomial in self.terms for atom in monomial}, key=_key))

    @cached_property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(atom.symbols for atom in self.atoms))

    @cached_property
    def depth(self) -> int:
        return max(atom.depth for atom in self.atoms)

    @cached_property
    def atom(self) -> Atom | None:
        """The atom that it consists of, if that is all."""
        return self.atoms[0] if self.terms == {self.atoms[:1]: 1} else None

    @cached_property
    def ordered(self) -> list[tuple[Monomial, int]]:
        """The terms, highest degree first."""
        return sorted(self.terms.items(), key=lambda term: monomial_order(term[0]))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Expr) and self.terms == other.terms)

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other, 1)

    def __sub__(self, other: Dim) -> Dim:
        return _add(self, other, -1)

    def __rsub__(self, other: Dim) -> Dim:
        return _add(other, self, -1)

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other)

    def __neg__(self) -> Dim:
        return _multiply(self, -1)

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        from onnxscope.shapes.algebra.dim_text import format_dim

        return format_dim(self)


Dim = int | Expr


def of_atom(atom: Atom) -> Expr:
    return Expr({(atom,): 1})


def terms_of(dim: Dim) -> Mapping[Monomial, int]:
    if isinstance(dim, Expr):
        return dim.terms
    return {(): int(dim)} if dim else {}


def of_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = {monomial: factor for monomial, factor in terms.items() if factor}
    return Expr(kept) if any(kept) else kept.get((), 0)


def symbols_of(*dims: object) -> frozenset[Symbol]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def monomial_order(monomial: Monomial) -> tuple[int, list[str]]:
    return -len(monomial), [atom.order for atom in monomial]


def without(monomial: Monomial, divisor: Iterable[Atom]) -> Monomial | None:
    """The quotient of two monomials; None if one does not divide the other."""
    left = list(monomial)
    for atom in divisor:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """Long division of polynomials; None if it leaves a remainder."""
    if not isinstance(divisor, Expr):
        terms = terms_of(dividend)
        if divisor == 0 or any(factor % divisor for factor in terms.values()):
            return None
        return of_terms({monomial: factor // divisor for monomial, factor in terms.items()})
    (lead, lead_factor), quotient = divisor.ordered[0], of_terms({})
    while isinstance(dividend, Expr):
        monomial, factor = dividend.ordered[0]
        rest = without(monomial, lead)
        if rest is None or factor % lead_factor:
            return None
        part = of_terms({rest: factor // lead_factor})
        quotient, dividend = quotient + part, dividend - part * divisor
    return None if dividend else quotient


def _key(atom: Atom) -> str:
    return atom.order


def order_of(dim: Dim) -> str:
    """A key that sorts dims the same way in every process, with integers last."""
    if not isinstance(dim, Expr):
        return f"~{dim}"
    return "+".join(f"{'*'.join(map(_key, atoms))}:{factor}" for atoms, factor in dim.ordered)


@lru_cache(CACHED)
def _add(left: Dim, right: Dim, sign: int) -> Dim:
    terms = dict(terms_of(left))
    for monomial, factor in terms_of(right).items():
        terms[monomial] = terms.get(monomial, 0) + sign * factor
    return of_terms(terms)


@lru_cache(CACHED)
def _multiply(left: Dim, right: Dim) -> Dim:
    terms: Terms = {}
    for first, first_factor in terms_of(left).items():
        for second, second_factor in terms_of(right).items():
            both = tuple(sorted(first + second, key=_key)) if first and second else first + second
            terms[both] = terms.get(both, 0) + first_factor * second_factor
    return of_terms(terms)
