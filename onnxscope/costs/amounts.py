"""Sums of dims. A whole model's sum may be far longer than one dim is allowed to grow."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from onnxscope.shapes.algebra import (
    Dim,
    Monomial,
    Symbol,
    evaluate,
    format_dim,
    never_less,
    of_atom,
    of_terms,
    terms_of,
)

# An integer; or an expression in the dims, in Python's syntax.
Figure = int | str
# Stands for whatever could not be counted, so that a part is never taken for the whole.
_UNKNOWN = Symbol("unknown")
UNKNOWN = of_atom(_UNKNOWN)


class Amount:
    """A running sum of dims."""

    def __init__(self, dims: Iterable[Dim] = ()) -> None:
        self.terms: dict[Monomial, int] = {}
        for dim in dims:
            self.add(dim)

    def add(self, other: "Dim | Amount", times: int = 1) -> None:
        terms = other.terms if isinstance(other, Amount) else terms_of(other)
        for monomial, factor in terms.items():
            self.terms[monomial] = self.terms.get(monomial, 0) + factor * times
            if not self.terms[monomial]:
                del self.terms[monomial]

    def plus(self, other: "Amount") -> "Amount":
        total = Amount()
        total.terms = dict(self.terms)
        total.add(other)
        return total

    @property
    def symbols(self) -> set[str]:
        return {s.name for monomial in self.terms for atom in monomial for s in atom.symbols}

    @property
    def is_known(self) -> bool:
        return not any(_UNKNOWN in monomial for monomial in self.terms)

    def at(self, sizes: Mapping[str, int]) -> int:
        """The sum of the terms that these sizes settle."""
        return sum(
            factor * (evaluate(of_terms({monomial: 1}), sizes) or 0)
            for monomial, factor in self.terms.items()
        )

    def covers(self, other: "Amount") -> bool:
        """Whether it is provably no less than another, at every size."""
        difference = self.plus(Amount())
        difference.add(other, -1)
        with suppress(ArithmeticError):
            return never_less(of_terms(difference.terms), 0)
        return False

    def figure(self) -> Figure:
        known = {m: factor for m, factor in self.terms.items() if _UNKNOWN not in m}
        try:
            total = of_terms(known)
            figure = int(total) if isinstance(total, int) else format_dim(total)
        except ArithmeticError:
            texts = (format_dim(of_terms({m: factor})) for m, factor in known.items())
            figure = " + ".join(texts).replace(" + -", " - ")
        if self.is_known:
            return figure
        return f"{figure} + {_UNKNOWN.name}" if figure else _UNKNOWN.name
