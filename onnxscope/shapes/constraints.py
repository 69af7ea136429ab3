"""What a node needs of the sizes that reach it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from onnxscope.shapes.algebra import (
    Dim,
    Symbol,
    bare,
    evaluate_many,
    format_dim,
    never_equal,
    never_less,
    remainder,
    substitute,
    symbols_of,
)

Relation = Literal["equal", "broadcast", "same_count", "at_most", "at_least", "multiple_of"]
_PAIR_WORDS = {"equal": "be equal", "broadcast": "broadcast"}
_WORDS = {
    "equal": "must equal",
    "broadcast": "must broadcast with",
    "same_count": "must equal",
    "at_most": "must be at most",
    "at_least": "must be at least",
    "multiple_of": "must be a multiple of",
}


class Side(NamedTuple):
    """A size, and where the node read it: an `axis` of an operand, or its `element`.

    With neither it is about the whole operand, such as its element count or its rank. With no
    `tensor`, it comes from the node's attributes or its definition.
    """

    dim: Dim
    tensor: str | None = None
    axis: int | None = None
    element: int | None = None


@dataclass(frozen=True, slots=True)
class Constraint:
    """`left` must stand in `relation` to `right`, or the node with the id `node` fails.

    It is not `certain` inside a branch or loop that may not run. `subject` says what is compared.
    """

    relation: Relation
    left: Side
    right: Side
    node: str
    subject: str = "size"
    certain: bool = True

    def __str__(self) -> str:
        left, right = format_dim(self.left.dim), format_dim(self.right.dim)
        if self.subject == "size" and self.relation in ("equal", "broadcast"):
            return f"the sizes {left} and {right} must {_PAIR_WORDS[self.relation]}"
        return f"the {self.subject} {left} {_WORDS[self.relation]} {right}"

    @property
    def symbols(self) -> frozenset[Symbol]:
        return symbols_of(self.left.dim, self.right.dim)

    def at(self, sizes: Mapping[str, Dim]) -> "Constraint":
        """With symbols replaced by name. Raises ZeroDivisionError if a divisor becomes zero."""
        left, right = (s._replace(dim=substitute(s.dim, sizes)) for s in (self.left, self.right))
        return replace(self, left=left, right=right)

    def holds(self, sizes: Mapping[str, Dim] | None = None) -> bool | None:
        """None if that depends on a symbol that `sizes` lacks."""
        try:
            left, right = self.left.dim, self.right.dim
            if sizes:
                left, right = substitute(left, sizes), substitute(right, sizes)
            return decide(self.relation, left, right)
        except ArithmeticError:
            return None

    def holds_for_each(self, sizes: Mapping[str, Any]) -> Any:
        """A boolean array, for arrays of sizes that cover all its symbols."""
        left, right = evaluate_many(self.left.dim, sizes), evaluate_many(self.right.dim, sizes)
        match self.relation:
            case "broadcast":
                return (left == right) | (left == 1) | (right == 1)
            case "at_most":
                return left <= right
            case "at_least":
                return left >= right
            case "multiple_of":
                return (right != 0) & (left % (right + (right == 0)) == 0)
        return left == right


def by_symbol(constraints: Iterable[Constraint]) -> defaultdict[str, list[Constraint]]:
    """The constraints that mention each symbol, by its name. A model may have hundreds of both."""
    found = defaultdict[str, list[Constraint]](list)
    for constraint in constraints:
        for name in {symbol.name for symbol in constraint.symbols}:
            found[name].append(constraint)
    return found


def decide(relation: Relation, left: Dim, right: Dim) -> bool | None:
    """True if the relation holds at every size, False if at none, and otherwise None."""
    left, right = bare(left), bare(right)
    if relation == "multiple_of":
        return right != 0 and decide("equal", remainder(left, right), 0)
    if left == right:
        return True
    if relation in ("at_most", "at_least"):
        small, large = (left, right) if relation == "at_most" else (right, left)
        return True if never_less(large, small) else False if never_less(small, large + 1) else None
    if relation == "broadcast":
        if left == 1 or right == 1:
            return True
        if not (never_equal(left, 1) and never_equal(right, 1)):
            return None
    return False if never_equal(left, right) else None
