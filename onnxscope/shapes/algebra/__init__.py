"""A small algebra of dims. sympy takes milliseconds for each new `min` or `floor`."""

from onnxscope.shapes.algebra.bounds import lower, raise_least, upper
from onnxscope.shapes.algebra.dim_text import format_dim, parse
from onnxscope.shapes.algebra.evaluation import evaluate, evaluate_many, substitute
from onnxscope.shapes.algebra.operations import (
    broadcast,
    ceildiv,
    common_factor,
    complexity,
    equal,
    floordiv,
    less,
    maximum,
    minimum,
    never_equal,
    never_less,
    product,
    remainder,
    select,
    truncdiv,
)
from onnxscope.shapes.algebra.periodic import shortened
from onnxscope.shapes.algebra.polynomials import (
    Dim,
    Expr,
    Monomial,
    Symbol,
    exact_quotient,
    of_atom,
    of_terms,
    symbols_of,
    terms_of,
)
from onnxscope.shapes.algebra.trails import bare, derived

__all__ = [
    "Dim",
    "Expr",
    "Monomial",
    "Symbol",
    "bare",
    "broadcast",
    "ceildiv",
    "common_factor",
    "complexity",
    "derived",
    "equal",
    "evaluate",
    "evaluate_many",
    "exact_quotient",
    "floordiv",
    "format_dim",
    "less",
    "lower",
    "maximum",
    "minimum",
    "never_equal",
    "never_less",
    "of_atom",
    "of_terms",
    "parse",
    "product",
    "raise_least",
    "remainder",
    "select",
    "shortened",
    "substitute",
    "symbols_of",
    "terms_of",
    "truncdiv",
    "upper",
]
