"""Pairs the tensors inside a stretch that goes wrong, upwards from its end.

A faulty fused node has no exact counterpart, and neither has what follows it. So the pass down
the graph leaves a gap there, and blame would fall on the whole gap.
"""

from collections.abc import Callable, Iterator
from itertools import islice

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.closeness import Probe
from onnxscope.comparison.matching.pairs import Match
from onnxscope.comparison.matching.value_samples import is_distinctive
from onnxscope.graph.analysis import reachable

_MOST_ANCESTORS = 24
_LIKENESS = 0.9


def narrow_down(
    ours: Structure, theirs: Structure, matches: dict[str, Match], probe: Probe
) -> None:
    claimed = {matched.name for matched in matches.values()}
    for id in reversed(ours.results):
        if id not in matches or id not in ours.first:
            continue
        other = matches[id].name
        above = _open_ancestors(ours, id, lambda found: found not in matches)
        their_above = _open_ancestors(theirs, other, lambda f: f not in claimed) if above else []
        if not their_above or probe.distance(probe.forced(id)[0], other) <= probe.noise:
            continue
        operands, their_operands = ours.variables(id), theirs.variables(other)
        same_role = list(zip(operands, their_operands, strict=False))
        if ours.op(id) != theirs.op(other):
            same_role = []
        for one, two in [*same_role, *_most_alike(ours, theirs, above, their_above, probe)]:
            if one in above and two in their_above and ours.shape(one) == theirs.shape(two):
                above.remove(one)
                their_above.remove(two)
                if one in operands or two in their_operands:
                    matches[one] = Match(two, "structure", sure=False)
                    claimed.add(two)


def _most_alike(
    ours: Structure, theirs: Structure, ids: list[str], others: list[str], probe: Probe
) -> Iterator[tuple[str, str]]:
    distances = {
        (id, other): probe.distance(sample, other)
        for id in ids
        if is_distinctive(sample := probe.our_sketches.get(id))
        for other in others
        if ours.shape(id) == theirs.shape(other)
    }
    ranked = sorted(distances, key=distances.__getitem__)
    return (pair for pair in ranked if distances[pair] < _LIKENESS)


def _open_ancestors(side: Structure, id: str, is_open: Callable[[str], bool]) -> list[str]:
    """The nearest tensors above one that are not paired yet."""
    nearest = reachable([id], lambda below: filter(is_open, side.variables(below)))
    found = list(islice(nearest, _MOST_ANCESTORS + 1))
    return [above for above in found[1:] if above in side.first and side.core(above)]
