"""Tree ensembles: the path that a row took through each tree."""

from functools import cached_property
from typing import Any

from onnxscope.errors import NotFoundError
from onnxscope.graph.analysis import TREE_OPS
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.recording import Recording
from onnxscope.inspector.tree_paths import TreePaths

_MOST_RECORDED = 4000  # Paths in a page, which is 40 rows of a forest of 100 trees.
_MOST_RECORDED_ROWS = 64


class Trees(Feature):
    def applies(self) -> bool:
        return any(node in TREE_OPS for node in self.subject.graph.walk())

    @request
    def paths(self, key: str, row: int, compares: bool) -> dict[str, Any]:
        """`key` is an output of the ensemble. With `compares`, the reference's paths too."""
        return self._paths.of(key, row, compares)

    def record(self, recording: Recording) -> None:
        subject, run = self.subject, self.subject.run
        for node in subject.graph.walk() if run is not None and recording.budget else ():
            if node not in TREE_OPS or node.graph.loop_depth:
                continue
            for key in filter(None, node.outputs):
                try:
                    first = self.paths(key, 0, False)
                except NotFoundError:
                    first = {"rows": 1, "trees": [None]}  # The page then has the reason.
                most = min(_MOST_RECORDED_ROWS, max(1, _MOST_RECORDED // len(first["trees"])))
                for row in range(min(first["rows"], most)):
                    for compares in {False, "comparison" in subject.features}:
                        recording.add_request(self.paths, key=key, row=row, compares=compares)

    @cached_property
    def _paths(self) -> TreePaths:
        return TreePaths(self.subject)
