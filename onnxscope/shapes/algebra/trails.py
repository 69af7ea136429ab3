"""Dims that remember where they came from.

They behave as the integer or expression that they hold, so the same rules serve for plain
inference, which pays nothing for this, and for the pass that asks where a dim was born.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, TypeVar, cast

from onnxscope.shapes.algebra.polynomials import Expr

Birth = Literal["input", "input_value", "weight", "constant", "attribute", "data", "no_rule"]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True, eq=False)
class Trail:
    """A dim at one place: an `axis` of a tensor, or the element at a flat `position` in it."""

    tensor: str
    axis: int | None
    position: int | None
    value: Any
    parents: tuple["Trail", ...]
    birth: Birth | None


def trails_of(dim: object) -> tuple[Trail, ...]:
    return getattr(dim, "trails", ())


def bare(dim: Any) -> Any:
    return dim.bare if isinstance(dim, TracedInt | TracedExpr) else dim


def traced(dim: Any, trails: tuple[Trail, ...]) -> Any:
    dim = bare(dim)
    if not trails or not isinstance(dim, int | Expr):
        return dim
    copy = TracedExpr(dim.terms) if isinstance(dim, Expr) else TracedInt(dim)
    copy.bare, copy.trails = dim, trails
    return copy


def derived(result: Any, *operands: Any) -> Any:
    """`result`, as coming from these operands. One that it equals is named first."""
    known = [operand for operand in operands if isinstance(operand, TracedInt | TracedExpr)]
    if not known:
        return result
    known.sort(key=lambda operand: operand.bare != result)
    return traced(result, tuple(dict.fromkeys(t for operand in known for t in operand.trails)))


def followed(function: Function) -> Function:
    """Make a function of two dims pass their trails on."""

    @wraps(function)
    def following(left: Any, right: Any) -> Any:
        if type(left) in _PLAIN and type(right) in _PLAIN:
            return function(left, right)
        return derived(function(bare(left), bare(right)), left, right)

    return cast(Function, following)


class _Following:
    bare: Any
    trails: tuple[Trail, ...]

    __add__ = __radd__ = followed(operator.add)
    __mul__ = __rmul__ = followed(operator.mul)
    __sub__ = followed(operator.sub)
    __rsub__ = followed(lambda left, right: right - left)

    def __neg__(self) -> Any:
        return traced(-self.bare, self.trails)


class TracedInt(_Following, int):
    pass


class TracedExpr(_Following, Expr):
    pass


_PLAIN = (int, Expr)
