"""Dims at given sizes."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import numpy as np

from onnxscope.shapes.algebra.operations import floordiv, maximum, minimum, product
from onnxscope.shapes.algebra.polynomials import Atom, Dim, Expr, Symbol, of_atom

_SYMBOLIC = {"//": floordiv, "min": minimum, "max": maximum}


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    """Replace symbols, by name. Raises ZeroDivisionError if a divisor becomes zero."""
    if not isinstance(dim, Expr):
        return dim
    if isinstance(dim.atom, Symbol) and type(size := sizes.get(dim.atom.name)) is int:
        return size  # By far the commonest case, which needs no algebra.

    def replaced(atom: Atom) -> Dim:
        if isinstance(atom, Symbol):
            return sizes[atom.name] if atom.name in sizes else of_atom(atom)
        return reduce(_SYMBOLIC[atom.kind], (substitute(arg, sizes) for arg in atom.args))

    atoms = {atom: replaced(atom) for atom in dim.atoms}
    total: Dim = 0
    for monomial, factor in dim.terms.items():
        total = total + product(atoms[atom] for atom in monomial) * factor
    return total


def evaluate(dim: Dim, sizes: Mapping[str, int]) -> int | None:
    """The dim's size; None if one of its symbols has none, or it divides by zero."""
    try:
        result = substitute(dim, sizes)
    except ArithmeticError:
        return None
    return int(result) if isinstance(result, int) else None


def evaluate_many(dim: Dim, sizes: Mapping[str, Any]) -> Any:
    """The same over arrays of sizes, which must cover every symbol. Division by zero gives 0."""
    if not isinstance(dim, Expr):
        return np.int64(max(-(2**62), min(int(dim), 2**62)))

    def value(atom: Atom) -> Any:
        if isinstance(atom, Symbol):
            return sizes[atom.name]
        function: Any = {"//": np.floor_divide, "min": np.minimum, "max": np.maximum}[atom.kind]
        with np.errstate(divide="ignore"):
            return reduce(function, (evaluate_many(arg, sizes) for arg in atom.args))

    atoms = {atom: value(atom) for atom in dim.atoms}
    return sum(
        reduce(np.multiply, (atoms[atom] for atom in monomial), evaluate_many(factor, sizes))
        for monomial, factor in dim.terms.items()
    )
