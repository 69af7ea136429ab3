"""Writes a symbolic dim as a formula that an edit can compute from the inputs' shapes."""

from functools import reduce
from typing import Any

from onnxscope.shapes import Analysis
from onnxscope.shapes.algebra import Dim, Expr, Symbol, bare, lower
from onnxscope.transforms import Formula

_OPS = {"//": "Div", "min": "Min", "max": "Max"}


def formula_of(analysis: Analysis, dim: Dim) -> Formula:
    """Raises ArithmeticError for a dim that the inputs' shapes do not decide."""
    if not isinstance(dim := bare(dim), Expr):
        return int(dim)

    def factor(atom: Any) -> Formula:
        if isinstance(atom, Symbol):
            symbol = analysis.symbols.get(atom.name)
            if symbol is None or symbol.origin != "input":
                raise ArithmeticError(f"{atom.name} is no dim of an input")
            return ["dim", symbol.tensor, symbol.axis]
        if atom.kind == "//" and lower(atom.args[0]) < 0:
            raise ArithmeticError("Div rounds a negative quotient the other way")
        if atom.kind != "//" and analysis.graph.opsets.get("", 0) < 12:
            raise ArithmeticError("Min and Max take integers from opset 12")
        return _chain(_OPS[atom.kind], [formula_of(analysis, arg) for arg in atom.args])

    terms = (
        _chain("Mul", [*map(factor, monomial), *([times] if times != 1 or not monomial else [])])
        for monomial, times in dim.terms.items()
    )
    return _chain("Add", list(terms))


def _chain(op: str, formulas: list[Formula]) -> Formula:
    return reduce(lambda left, right: [op, left, right], formulas)
