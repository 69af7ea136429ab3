"""Finds the rows that rounding sent down the other branch of a tree."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from onnxscope.comparison.alternatives.experiments import Experiment
from onnxscope.graph import Node
from onnxscope.graph.analysis import ML, Forest, Split, reachable
from onnxscope.verification import Agreement, Array, Outputs, as_table, measure

# How far, in float32 roundings of the numbers that it was made from, a feature may be moved.
_MOST_ROUNDINGS = 16
_MOST_ROWS, _MOST_ATTEMPTS = 200, 32


@dataclass(frozen=True, slots=True)
class Crossing:
    """A row whose result is the expected one once its `value` moves just across a `split`."""

    row: int
    value: float
    split: Split


@dataclass(frozen=True, slots=True)
class Crossings:
    """One Crossing for each row that it explains, out of the `tried` first of the `wrong` rows."""

    found: tuple[Crossing, ...]
    tried: int
    wrong: int


def find_crossings(experiment: Experiment, node: Node) -> Crossings | None:
    """Move each wrong row's features across the thresholds that they touch, and run the trees again.

    Args:
        experiment: Its expected tensors have a row for each row of the ensemble's input.
        node: A tree ensemble.

    Returns:
        The rows that this explains; None if there are none.
    """
    id = node.inputs[0]
    address = node.graph.tensor(id).at(experiment.iterations)
    if address not in experiment.run:
        return None
    features = np.asarray(
        experiment.given[id] if id in experiment.given else experiment.run[address]
    )
    before = experiment.agreement()
    if features.ndim != 2 or features.dtype.kind != "f" or before is None:
        return None
    wrong = np.flatnonzero(_wrong_rows(experiment, experiment.results(), before, len(features)))
    forest, slack = Forest(node), _slack(node, features)
    moves = {int(row): _moves(forest, features[row], slack) for row in wrong[:_MOST_ROWS]}
    found = []
    for _ in range(_MOST_ATTEMPTS):  # Rows are independent, so one run tries a move for each.
        attempt = {row: move for row, options in moves.items() if (move := next(options, None))}
        if not attempt:
            break
        moved = features.copy()
        for row, move in attempt.items():
            moved[row, list(move)] = list(move.values())
        still = _wrong_rows(
            experiment, experiment.results(values={id: moved}), before, len(features)
        )
        for row in (row for row in attempt if not still[row]):
            del moves[row]
            old, new = features[row].tolist(), moved[row].tolist()
            splits = (
                s
                for s in forest.splits(features[row])
                if s.feature in attempt[row] and s.mode != "BRANCH_MEMBER"
            )
            split = next(s for s in splits if s.holds(old[s.feature]) != s.holds(new[s.feature]))
            found.append(Crossing(row, old[split.feature], split))
    found.sort(key=lambda crossing: crossing.row)
    return Crossings(tuple(found), min(len(wrong), _MOST_ROWS), len(wrong)) if found else None


def _slack(node: Node, features: Array) -> Array:
    """For each column, the size of the numbers that were rounded. Centering loses its offset's digits."""
    sizes = np.median(np.abs(np.nan_to_num(features.astype(np.float64))), axis=0)
    scalers = (n for n in node.graph.ancestors(node) if n.op == (ML, "Scaler"))
    for scaler in scalers:
        centers = np.abs(np.multiply(scaler.attribute("offset", 0), scaler.attribute("scale", 1)))
        sizes = np.maximum(sizes, centers if centers.size == sizes.size else centers.max())
    return np.asarray(sizes)


def _moves(forest: Forest, row: Array, sizes: Array) -> Iterator[Mapping[int, float]]:
    """New values for some features, each just across a threshold that it touches. The fewest come first."""
    reach = _MOST_ROUNDINGS * np.finfo(np.float32).eps * np.maximum(sizes, np.abs(row))

    def further(move: frozenset[tuple[int, float]]) -> Iterator[frozenset[tuple[int, float]]]:
        # Past one threshold the path is new, and may meet another that is just as close.
        values, moved = dict(move), row.copy()
        moved[list(values)] = list(values.values())
        for split in forest.splits(moved):
            at = split.feature
            if split.mode != "BRANCH_MEMBER" and abs(row[at] - split.threshold) <= reach[at]:
                edge, holds = row.dtype.type(split.threshold), split.holds(float(moved[at]))
                around = (edge, np.nextafter(edge, -np.inf), np.nextafter(edge, np.inf))
                for value in [float(v) for v in around if split.holds(float(v)) != holds][:1]:
                    yield frozenset({**values, at: value}.items())

    unmoved: frozenset[tuple[int, float]] = frozenset()
    return map(dict, itertools.islice(reachable([unmoved], further), 1, None))


def _wrong_rows(
    experiment: Experiment, results: Outputs | None, limits: Agreement, rows: int
) -> Array:
    wrong = np.zeros(rows, bool)
    if results is None:
        return ~wrong
    for id, metrics in limits.metrics.items():
        ours, theirs = as_table(results[id]), as_table(experiment.expected[id])
        if not (isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray)):
            return ~np.zeros(rows, bool)
        if ours.shape != theirs.shape or ours.shape[:1] != (rows,):
            wrong |= not measure(ours, theirs, experiment.tolerance).match
        elif ours.dtype.kind == "f":
            wrong |= ~np.isclose(ours, theirs, metrics.rtol, metrics.atol, True).reshape(
                rows, -1
            ).all(1)
        else:
            wrong |= (ours != theirs).reshape(rows, -1).any(1)
    return wrong
