"""The decisions that a tree ensemble makes for one row."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph.analysis.ops import op_set
from onnxscope.graph.analysis.traversal import reachable
from onnxscope.graph.elements import Node

TREE_OPS = op_set(ml="TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor")
# In the order of TreeEnsemble's numbers for them.
_TESTS = {
    "BRANCH_LEQ": operator.le,
    "BRANCH_LT": operator.lt,
    "BRANCH_GTE": operator.ge,
    "BRANCH_GT": operator.gt,
    "BRANCH_EQ": operator.eq,
    "BRANCH_NEQ": operator.ne,
    "BRANCH_MEMBER": lambda value, members: value in members,
}


@dataclass(frozen=True, slots=True)
class Split:
    """One decision on a row's path: the tree tests `feature` against `threshold`, by `mode`."""

    tree: int
    feature: int
    threshold: float
    mode: str
    members: frozenset[float] = frozenset()

    def holds(self, value: float) -> bool:
        limit = self.members if self.mode == "BRANCH_MEMBER" else self.threshold
        return bool(_TESTS[self.mode](value, limit))


@dataclass(frozen=True, slots=True)
class TreePath:
    """A row's way down one tree. `turns` says whether each split sent it to the true branch."""

    tree: int
    splits: tuple[Split, ...]
    turns: tuple[bool, ...]
    leaf: int


class Forest:
    """The trees of a node of TREE_OPS."""

    def __init__(self, node: Node) -> None:
        self._given = given = node.attributes
        self._features = given["nodes_featureids"]
        names = ("nodes_values", "nodes_values_as_tensor", "nodes_splits")
        self._thresholds = np.asarray(next(given[n] for n in names if n in given)).tolist()
        self._missing = given.get("nodes_missing_value_tracks_true") or [0] * len(self._features)
        children = given["nodes_falsenodeids"], given["nodes_truenodeids"]
        self._members: dict[int, frozenset[float]] = {}
        self._children: list[list[int | None]]
        if node.op_type == "TreeEnsemble":
            self._modes = [list(_TESTS)[mode] for mode in given["nodes_modes"]]
            self._roots = dict(enumerate(given["tree_roots"]))
            leaves = given["nodes_falseleafs"], given["nodes_trueleafs"]
            self._children = [
                [None if is_leaf else child for child, is_leaf in zip(*side, strict=True)]
                for side in zip(children, leaves, strict=True)
            ]
            values = iter(np.asarray(given.get("membership_values", ())).tolist())
            for at in (at for at, mode in enumerate(self._modes) if mode == "BRANCH_MEMBER"):
                self._members[at] = frozenset(takewhile(lambda v: not math.isnan(v), values))
        else:
            self._modes, trees = list(given["nodes_modes"]), given["nodes_treeids"]
            places = {
                key: at for at, key in enumerate(zip(trees, given["nodes_nodeids"], strict=True))
            }
            self._roots = {}
            for at, tree in enumerate(trees):
                self._roots.setdefault(tree, at)
            self._children = [
                [places.get(key) for key in zip(trees, side, strict=True)] for side in children
            ]

    def splits(self, row: NDArray[Any]) -> Iterator[Split]:
        """Every decision that is made for this row, tree by tree, from the root down."""
        return (split for path in self.paths(row) for split in path.splits)

    def paths(self, row: NDArray[Any]) -> Iterator[TreePath]:
        """The way that this row takes down each tree."""
        values = row.tolist()
        for tree, root in self._roots.items():
            at: int | None = root
            splits, turns, leaf = [], [], root
            while at is not None and (mode := self._modes[at]) != "LEAF":
                feature, members = self._features[at], self._members.get(at, frozenset())
                splits.append(Split(tree, feature, self._thresholds[at], mode, members))
                is_missing = self._missing[at] and math.isnan(values[feature])
                turns.append(turn := bool(splits[-1].holds(values[feature]) or is_missing))
                leaf = self._given["nodes_truenodeids" if turn else "nodes_falsenodeids"][at]
                at = self._children[turn][at]
            # TreeEnsemble lists its leaves apart. The older ops list them among the nodes.
            leaf = leaf if at is None else self._given["nodes_nodeids"][at]
            yield TreePath(tree, tuple(splits), tuple(turns), leaf)

    def votes(self, path: TreePath) -> list[tuple[str, float]]:
        """What a path's leaf adds to each class or target. With only one, it has no name."""
        return self._votes.get((path.tree if "nodes_treeids" in self._given else 0, path.leaf), [])

    def size(self) -> dict[str, int]:
        """The numbers of trees, splits, leaves and features tested, and the greatest depth."""
        splits = [at for at, mode in enumerate(self._modes) if mode != "LEAF"]
        depths = dict.fromkeys(self._roots.values(), 1)

        def below(at: int) -> list[int]:
            sides = () if self._modes[at] == "LEAF" else self._children
            children = [child for side in sides if (child := side[at]) is not None]
            depths.update((child, depths[at] + 1) for child in children if child not in depths)
            return children

        reached = reachable(self._roots.values(), below)
        return {
            "trees": len(self._roots),
            "depth": max((depths[at] for at in reached if self._modes[at] != "LEAF"), default=0),
            "splits": len(splits),
            "leaves": len(splits) + len(self._roots),
            "features": len({self._features[at] for at in splits}),
        }

    @cached_property
    def _votes(self) -> dict[tuple[int, int], list[tuple[str, float]]]:
        given = self._given
        kind = next((k for k in ("class", "target") if f"{k}_ids" in given), "leaf")
        weights = given.get(f"{kind}_weights_as_tensor", given.get(f"{kind}_weights", ()))
        targets = given.get(f"{kind}_ids") or given.get("leaf_targetids", ())
        trees = given.get(f"{kind}_treeids") or [0] * len(targets)
        leaves = given.get(f"{kind}_nodeids") or range(len(targets))
        labels = given.get("classlabels_strings") or given.get("classlabels_int64s") or ()
        # A binary classifier may give all its weights to class 0, though they count for class 1.
        is_named = len(set(targets)) > 1
        votes: dict[tuple[int, int], list[tuple[str, float]]] = {}
        for *leaf, target, weight in zip(trees, leaves, targets, weights, strict=True):
            name = f"class {labels[target]}" if target < len(labels) else f"target {target}"
            votes.setdefault((leaf[0], leaf[1]), []).append((name * is_named, float(weight)))
        return votes
