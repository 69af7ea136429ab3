"""Finds the peak of live memory. Until the dims are bound, several nodes may be that peak."""

import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnxscope.costs.amounts import Amount
from onnxscope.graph import Node
from onnxscope.shapes.algebra import evaluate, of_terms


class Moment(NamedTuple):
    """The bytes that are live while a node runs."""

    node: Node
    live: Amount


def highest(moments: Sequence[Moment], typical: Mapping[str, int]) -> list[Moment]:
    """The moments that no other one is sure to reach. The first is the highest at `typical` sizes."""
    distinct: dict[object, Moment] = {}
    for moment in moments:
        distinct.setdefault(frozenset(moment.live.terms.items()), moment)
    # A proof is slow, so it is only tried where no dim, made large alone, gives a counterexample.
    names = sorted(set().union(*(m.live.symbols for m in distinct.values())) & set(typical))
    probes = [typical, *({**typical, name: typical[name] ** 3} for name in names)]
    monomials = {m for moment in distinct.values() for m in moment.live.terms}
    values = {m: [evaluate(of_terms({m: 1}), at) or 0 for at in probes] for m in monomials}

    def heights(moment: Moment) -> list[int]:
        terms = moment.live.terms.items()
        return [sum(n * values[m][at] for m, n in terms) for at in range(len(probes))]

    kept: list[tuple[list[int], Moment]] = []
    ranked = [(heights(moment), moment) for moment in distinct.values()]
    for height, moment in sorted(ranked, key=lambda pair: pair[0], reverse=True):
        rivals = (other for above, other in kept if all(map(operator.ge, above, height)))
        if not any(other.live.covers(moment.live) for other in rivals):
            kept.append((height, moment))
    return [moment for _, moment in kept]
