"""The paths of one row through a tree ensemble, as the inspector and its figures show them."""

from typing import Any

import numpy as np

from onnxscope.display import count
from onnxscope.errors import NotFoundError
from onnxscope.graph import Node
from onnxscope.graph.analysis import TREE_OPS, Forest, Split
from onnxscope.inspector import arrays
from onnxscope.inspector.subject import Subject
from onnxscope.transforms import is_without_weights

# What is true of the feature if the test holds, and if it does not.
_SIGNS = {
    "BRANCH_LEQ": ("≤", ">"),
    "BRANCH_LT": ("<", "≥"),
    "BRANCH_GTE": ("≥", "<"),
    "BRANCH_GT": (">", "≤"),
    "BRANCH_EQ": ("=", "≠"),
    "BRANCH_NEQ": ("≠", "="),
    "BRANCH_MEMBER": ("∈", "∉"),
}
_MOST_VOTES = 3


class TreePaths:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._forests: dict[Node, Forest] = {}

    def of(self, key: str, row: int, compares: bool) -> dict[str, Any]:
        """Each of `trees` has a path, and with `compares` the reference's path after it."""
        subject = self._subject
        address = subject.graph.address(key)
        node = subject.graph.producers.get(address.id)
        if node is None or node not in TREE_OPS:
            raise NotFoundError(f"{key!r} is not made by a tree ensemble.")
        if subject.hide_weights or is_without_weights(subject.graph):
            raise NotFoundError("Weights were left out, and the trees with them.")
        read = subject.graph.tensor(node.inputs[0]).at(address.iterations)
        sides = [(node, np.atleast_2d(subject.read(str(read))))]
        sides += [self._reference(key)] if compares else []
        rows = min(len(data) for _, data in sides)
        if not 0 <= row < rows:
            raise NotFoundError(f"The trees were given {count(rows, 'row')}, so no row {row}.")
        paths = [self._paths(maker, data[row]) for maker, data in sides]
        if len(paths[0]) != len(paths[-1]):
            sizes = f"{count(len(paths[-1]), 'tree')}, not {len(paths[0]):,}"
            raise NotFoundError(f"The reference has {sizes}, so their paths do not pair up.")
        return {"rows": rows, "trees": list(zip(*paths, strict=True))}

    def _reference(self, key: str) -> tuple[Node, arrays.Array]:
        from onnxscope.comparison import Comparison

        comparison = self._subject.first(Comparison)
        run = comparison.reference_run if comparison else None
        found = comparison.tensors.get(key) if comparison else None
        if run is not None and found is not None:
            address = run.graph.address(found.reference)
            if (node := run.graph.producers.get(address.id)) and node in TREE_OPS:
                read = run.graph.tensor(node.inputs[0]).at(address.iterations)
                return node, np.atleast_2d(np.asarray(run[read]))
        raise NotFoundError("The reference's trees are not at hand. Compare the values instead.")

    def _paths(self, node: Node, row: arrays.Array) -> list[dict[str, Any]]:
        if node not in self._forests:
            self._forests[node] = Forest(node)
        forest = self._forests[node]
        return [
            {
                "tree": path.tree,
                "steps": [_step(*step, row) for step in zip(path.splits, path.turns, strict=True)],
                "leaf": _leaf_text(forest.votes(path)),
            }
            for path in forest.paths(row)
        ]


def _step(split: Split, turn: bool, row: arrays.Array) -> dict[str, Any]:
    value, sign = float(row[split.feature]), _SIGNS[split.mode][not turn]
    shown, limit = f"{value:.6g}", f"{split.threshold:.6g}"
    if split.mode == "BRANCH_MEMBER":
        limit = f"{{{', '.join(f'{member:.9g}' for member in sorted(split.members))}}}"
    elif shown == limit and value != split.threshold:  # They must look alike only if they are.
        shown, limit = repr(value), repr(split.threshold)
    test = f"as if {sign} {limit}" if np.isnan(value) else f"{sign} {limit}"
    return {"feature": split.feature, "value": shown, "test": test, "turn": turn}


def _leaf_text(votes: list[tuple[str, float]]) -> str:
    largest = sorted((v for v in votes if v[1] or len(votes) == 1), key=lambda v: -abs(v[1]))
    texts = [f"{name}: " * bool(name) + f"{weight:.6g}" for name, weight in largest]
    return ", ".join(texts[:_MOST_VOTES] + ["…"] * (len(texts) > _MOST_VOTES)) or "0"
