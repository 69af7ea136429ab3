"""Dims as text in Python's syntax, and back. Text is parsed, and never executed."""

import ast
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any

from onnxscope.shapes.algebra.operations import (
    ceildiv,
    common_factor,
    floordiv,
    maximum,
    minimum,
    product,
    remainder,
)
from onnxscope.shapes.algebra.polynomials import (
    CACHED,
    Atom,
    Dim,
    Expr,
    Monomial,
    Symbol,
    exact_quotient,
    of_terms,
    without,
)

_MOST_CHARACTERS = 20_000
_TOO_LARGE = 2**64
_OPERATORS: dict[type, Callable[[Any, Any], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: floordiv,
    ast.Mod: remainder,
}
# The capitalized names are sympy's, which PyTorch's exporter writes into declarations.
_FUNCTIONS: dict[str, Callable[[Any, Any], Dim]] = {
    "min": minimum,
    "max": maximum,
    "Min": minimum,
    "Max": maximum,
    "Mod": remainder,
    "FloorDiv": floordiv,
    "CeilDiv": ceildiv,
}


@lru_cache(CACHED)
def format_dim(dim: Dim) -> str:
    if not isinstance(dim, Expr):
        return str(int(dim))
    factors = _factors(dim)
    if sum(isinstance(factor, Expr) for factor in factors) > 1:
        scale = product(factor for factor in factors if isinstance(factor, int))
        factors = [scale] * (scale != 1) + [f for f in factors if isinstance(f, Expr)]
        return " * ".join(map(_operand, factors))
    terms = sorted(dim.ordered, key=lambda term: term[1] < 0)
    text = "-" if terms[0][1] < 0 else ""
    for position, (monomial, factor) in enumerate(terms):
        text += (" - " if factor < 0 else " + ") if position else ""
        text += _term(monomial, abs(factor), is_negated=not position and factor < 0)
    return text


def parse(text: str, names: Mapping[str, Dim]) -> Dim | None:
    """The dim that a text spells; None if it is no expression, or uses another name."""

    def read(tree: ast.expr) -> Dim:
        dim = combined(tree)
        numbers = dim.terms.values() if isinstance(dim, Expr) else (dim,)
        if any(abs(number) >= _TOO_LARGE for number in numbers):
            raise ValueError(text)
        return dim

    def combined(tree: ast.expr) -> Dim:
        match tree:
            case ast.Constant(value=int() as value):
                return int(value)
            case ast.Name(id=name):
                return names[name]
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -read(operand)
            case ast.BinOp(left=left, op=op, right=right):
                return _OPERATORS[type(op)](read(left), read(right))
            case ast.Call(func=ast.Name(id=name), args=[_, _, *_] as args, keywords=[]):
                return reduce(_FUNCTIONS[name], map(read, args))
        raise ValueError(text)

    if text in names:
        return names[text]
    if len(text) > _MOST_CHARACTERS or not text.isascii() or {"'", '"'} & set(text):
        return None
    try:
        return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ArithmeticError, RecursionError, MemoryError):
        return None


def _factors(expr: Expr) -> list[Dim]:
    """Undo the multiplying out of `batch * (height + 1) * (width + 1)`, where that is easy."""
    if len(expr.terms) == 1:
        return [expr]
    candidates = [common_factor(expr)]
    for atom in reversed(expr.atoms):
        parts = {without(m, [atom]): factor for m, factor in expr.terms.items()}
        cofactor = of_terms({m: factor for m, factor in parts.items() if m is not None})
        candidates.append(exact_quotient(cofactor, common_factor(cofactor)) or 1)
    for factor in candidates:
        rest = exact_quotient(expr, factor) if factor not in (1, -1) else None
        if isinstance(rest, Expr):
            return [*(_factors(factor) if isinstance(factor, Expr) else [factor]), *_factors(rest)]
    return [expr]


def _operand(dim: Dim) -> str:
    text = format_dim(dim)
    is_sum = isinstance(dim, Expr) and len(dim.terms) > 1
    is_division = isinstance(dim, Expr) and dim.atom is not None and dim.atom.kind == "//"
    return f"({text})" if is_sum or is_division or text.startswith("-") else text


def _term(monomial: Monomial, factor: int, *, is_negated: bool) -> str:
    alone = factor == 1 and len(monomial) == 1 and not is_negated
    parts = [f"({_atom(a)})" if a.kind == "//" and not alone else _atom(a) for a in monomial]
    return " * ".join(parts if factor == 1 and parts else [str(factor), *parts])


def _atom(atom: Atom) -> str:
    if isinstance(atom, Symbol):
        return atom.name
    if atom.kind != "//":
        return f"{atom.kind}({', '.join(map(format_dim, atom.args))})"
    texts = [format_dim(arg) for arg in atom.args]
    return " // ".join(
        text if text.isidentifier() or text.isdigit() else f"({text})" for text in texts
    )
