"""Holds a mended model against what its original was meant to compute."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxscope.graph import Graph
from onnxscope.repairs.export_edits import GraphChange, as_meant
from onnxscope.runtime import Options
from onnxscope.transforms import Feeds, apply_edits, without_declarations
from onnxscope.verification import Outputs, compare_outputs, seeded_outputs
from onnxscope.verification import Unverified as Unverified


class Oracle:
    """The original, run so that the faults that were mended do not show.

    It has no declarations to trust, Dropout is off, and swapped inputs are fed swapped.
    """

    def __init__(
        self, original: Graph, graph_changes: Sequence[GraphChange], options: Options
    ) -> None:
        self._original, self._graph_changes = original, graph_changes
        self._options = replace(options, optimization="none")

    def expected(self, feeds: Feeds) -> Outputs:
        """Raises ExecutionError."""
        edits, meant = as_meant(self._graph_changes, feeds)
        graph, _ = apply_edits(self._original, {}, edits)
        return self.run(without_declarations(graph), meant)

    def run(self, graph: Graph, feeds: Feeds) -> Outputs:
        return seeded_outputs(graph, feeds, self._options)

    def open(self, graph: Graph) -> Callable[[Feeds], Outputs]:
        return lambda feeds: self.run(graph, feeds)


def require_agreement(outputs: Outputs, expected: Outputs, where: str) -> None:
    compare_outputs(outputs, expected).require(where)
