"""What each input dim may be, worked out from the constraints that the nodes recorded."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from onnxscope.shapes.algebra import (
    Dim,
    Expr,
    Symbol,
    bare,
    common_factor,
    exact_quotient,
    lower,
    of_atom,
)
from onnxscope.shapes.constraints import Constraint, by_symbol

_FEWEST_TRIED, _MOST_TRIED = 4096, 1 << 20
_BEYOND_ANY_LIMIT = 1 << 40
_MOST_COMBINATIONS = 1 << 18


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """The sizes that an input dim may take. Each `_node` is the id of the node that says so.

    These are necessary, but with several dims not always enough. `frozen` is the only size that
    works. A size that runs only because a 1 broadcasts, or a -1 makes up for it, does not work.
    """

    min: int
    min_node: str | None = None
    max: int | None = None
    max_node: str | None = None
    multiple_of: int | None = None
    multiple_of_node: str | None = None
    frozen: int | None = None
    frozen_node: str | None = None

    def clauses(self) -> list[tuple[str, str]]:
        """Internal: each limit in words, with its node."""
        if self.frozen_node:
            return [(f"frozen at {self.frozen:,}", self.frozen_node)]
        limits = (
            ("at least", self.min, self.min_node),
            ("at most", self.max, self.max_node),
            ("a multiple of", self.multiple_of, self.multiple_of_node),
        )
        return [(f"{words} {size:,}", node) for words, size, node in limits if node]

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return {key: v for key, v in asdict(self).items() if v is not None or key == "max"}


def distinct(constraints: Iterable[Constraint], names: Iterable[str]) -> list[Constraint]:
    """Those that always apply and use only these symbols: the first of each that says the same."""
    allowed = set(names)
    first: dict[object, Constraint] = {}
    for constraint in constraints:
        if constraint.certain:
            key = constraint.relation, bare(constraint.left.dim), bare(constraint.right.dim)
            first.setdefault(key, constraint)
    reduced = map(_reduced, first.values())
    return [c for c in reduced if all(symbol.name in allowed for symbol in c.symbols)]


def _reduced(constraint: Constraint) -> Constraint:
    """`batch * n == batch * 7` is about `n` alone."""
    left, right = constraint.left, constraint.right
    shared = common_factor(left.dim, right.dim)
    if constraint.relation == "broadcast" or not isinstance(shared, Expr) or lower(shared) < 1:
        return constraint
    left, right = (s._replace(dim=exact_quotient(s.dim, shared) or 0) for s in (left, right))
    return replace(constraint, left=left, right=right)


def limits_of(name: str, least: int, constraints: Sequence[Constraint]) -> Limits:
    """`least` is the size that an input dim is taken to have at least, before any node speaks."""
    mine = [c for c in constraints if any(symbol.name == name for symbol in c.symbols)]
    own = [constraint for constraint in mine if len(constraint.symbols) == 1]
    fields: dict[str, Any] = {"min": least}
    if own:
        fields |= _by_trial(name, least, own)
    for constraint in mine:
        if constraint.relation != "multiple_of" and (
            len(constraint.symbols) > 1 or "max" not in fields
        ):
            most = _largest_unrefuted(name, fields["min"], constraint)
            if most is not None and most < fields.get("max", math.inf):
                fields |= {"max": most, "max_node": constraint.node}
    return Limits(**fields)


def _by_trial(name: str, least: int, constraints: Sequence[Constraint]) -> dict[str, Any]:
    """Try every size up to well past the largest number that the constraints mention."""
    largest = max(
        max(_numbers(c.left.dim), default=1) * max(_numbers(c.right.dim), default=1)
        for c in constraints
    )
    sizes = np.arange(least, min(max(4 * largest, _FEWEST_TRIED), _MOST_TRIED))
    allowed = [sizes]
    for constraint in constraints:
        allowed.append(allowed[-1][constraint.holds_for_each({name: allowed[-1]})])
    final = allowed[-1]
    if not len(final):
        return {}

    def decider(measure: Any) -> str | None:
        """The first node after which a limit is what it ends as."""
        first = next(at for at, left in enumerate(allowed) if measure(left) == measure(final))
        return constraints[first - 1].node if first else None

    fields: dict[str, Any] = {"min": int(final[0]), "min_node": decider(np.min)}
    if any(_refuted_from(name, int(sizes[-1]) + 1, constraint) for constraint in constraints):
        fields |= {"max": int(final[-1]), "max_node": decider(np.max)}
    real = final[final > 1]
    if "max" in fields and len(real) <= 1:
        only = int(final[-1])
        node = decider(lambda left: int((left > 1).sum()))
        return fields | {"frozen": only, "frozen_node": node}
    period = _period(final)
    # Among a few sizes, a small one is no stray: 2 and 4 divide 20, as 5 and 10 do.
    counted = real if "max" in fields else final[final > period]
    if period > 1 and len(final) > 3 and not (counted % period).any():
        fields |= {"multiple_of": period, "multiple_of_node": decider(_period)}
    return fields


def _period(sizes: Any) -> int:
    """Of the larger sizes: a tiny one may slip through because a 1 broadcasts."""
    return int(np.gcd.reduce(sizes[len(sizes) // 2 :]))


def _numbers(dim: Dim) -> Iterator[int]:
    if not isinstance(dim, Expr):
        yield abs(int(dim)) or 1
        return
    yield from map(abs, dim.terms.values())
    for atom in dim.atoms:
        for arg in atom.args:
            yield from _numbers(arg)


def _refuted_from(name: str, size: int, constraint: Constraint) -> bool:
    """Whether it is proved to fail at this size and every larger one."""
    return constraint.holds({name: of_atom(Symbol(name, size))}) is False


def _largest_unrefuted(name: str, least: int, constraint: Constraint) -> int | None:
    if not _refuted_from(name, _BEYOND_ANY_LIMIT, constraint) or _refuted_from(
        name, least, constraint
    ):
        return None
    low, high = least, _BEYOND_ANY_LIMIT
    while high - low > 1:
        middle = (low + high) // 2 if high < 4 * low + 4 else 2 * low + 2
        low, high = (low, middle) if _refuted_from(name, middle, constraint) else (middle, high)
    return low


def sizes_near(
    wanted: Mapping[str, int], constraints: Sequence[Constraint], fixed: Iterable[str] = ()
) -> dict[str, int] | None:
    """Sizes close to the wanted ones that satisfy every constraint; None if none were found.

    The constraints may use only the symbols in `wanted`. Those in `fixed` are not changed.
    """
    held = {name: wanted[name] for name in fixed}
    options, about = {}, by_symbol(constraints)
    for name, size in wanted.items():
        sizes = np.array([size]) if name in held else _nearest_first(size)
        for constraint in about[name]:
            if all(symbol.name == name or symbol.name in held for symbol in constraint.symbols):
                sizes = sizes[constraint.holds_for_each({**held, name: sizes})]
        if not len(sizes):
            return None
        options[name] = sizes
    nearest = {name: int(sizes[0]) for name, sizes in options.items()}
    for _ in range(len(constraints) + 1):
        broken = next((c for c in constraints if c.holds(nearest) is False), None)
        if broken is None:
            return nearest
        names = {symbol.name for symbol in broken.symbols} - set(held)
        changed = _joint_change(sorted(names), options, nearest, constraints)
        if changed is None:
            return None
        nearest |= changed
    return None


@lru_cache(maxsize=8)
def _nearest_first(size: int) -> Any:
    reach = _MOST_TRIED // 16
    sizes = np.arange(max(size - reach, min(size, 1)), size + reach + 1)
    return sizes[np.argsort(np.abs(sizes - size - 0.25), kind="stable")]


def _joint_change(
    names: Sequence[str],
    options: Mapping[str, Any],
    sizes: Mapping[str, int],
    constraints: Sequence[Constraint],
) -> dict[str, int] | None:
    """New sizes for dims that constrain each other, as few places from their nearest as can be."""
    if not names:
        return None
    each = max(int(_MOST_COMBINATIONS ** (1 / len(names))), 2)
    ranks = np.indices([min(len(options[name]), each) for name in names]).reshape(len(names), -1)
    ranks = ranks[:, np.argsort((ranks**2).sum(0), kind="stable")]
    tried = {name: options[name][row] for name, row in zip(names, ranks, strict=True)}
    related = [c for c in constraints if any(symbol.name in tried for symbol in c.symbols)]
    holds = reduce(np.logical_and, (c.holds_for_each({**sizes, **tried}) for c in related))
    return {name: int(tried[name][holds.argmax()]) for name in names} if holds.any() else None
