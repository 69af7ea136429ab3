"""The decisions that a tree ensemble makes for one row."""

import math
import operator
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph.analysis.ops import op_set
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

    def holds(self, value: float) -> bool:
        return bool(_TESTS[self.mode](value, self.threshold))


class Forest:
    """The trees of a node of TREE_OPS."""

    def __init__(self, node: Node) -> None:
        given = node.attributes
        self._features = given["nodes_featureids"]
        names = ("nodes_values", "nodes_values_as_tensor", "nodes_splits")
        self._thresholds = np.asarray(next(given[n] for n in names if n in given)).tolist()
        self._missing = given.get("nodes_missing_value_tracks_true") or [0] * len(self._features)
        children = given["nodes_falsenodeids"], given["nodes_truenodeids"]
        self._members: dict[int, set[float]] = {}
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
                self._members[at] = set(takewhile(lambda value: not math.isnan(value), values))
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
        values = row.tolist()
        for tree, root in self._roots.items():
            at: int | None = root
            while at is not None and (mode := self._modes[at]) != "LEAF":
                feature, threshold = self._features[at], self._thresholds[at]
                yield Split(tree, feature, threshold, mode)
                holds = _TESTS[mode](values[feature], self._members.get(at, threshold))
                is_missing = self._missing[at] and math.isnan(values[feature])
                at = self._children[bool(holds or is_missing)][at]
