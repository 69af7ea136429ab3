"""Holds a mended model against what its original was meant to compute."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from onnxscope.graph import Graph
from onnxscope.repairs.export_edits import GraphChange, as_meant
from onnxscope.runtime import Options
from onnxscope.transforms import Feeds, apply_edits, with_seeds, without_declarations
from onnxscope.verification import Outputs, Trials, measure


class Unverified(Exception):
    """A mended model did not do what it should. The message says what it did."""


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
        return self.open(without_declarations(graph))(meant)

    def open(self, graph: Graph) -> Callable[[Feeds], Outputs]:
        """Each call has a session of its own, in which seeded random nodes draw alike."""
        seeded = with_seeds(graph)
        return lambda feeds: Trials(seeded, feeds, self._options).outputs()


def require_agreement(outputs: Outputs, expected: Outputs, where: str) -> None:
    for name, value in expected.items():
        metrics = measure(outputs[name], value)
        if not metrics.match:
            how = metrics.problem or f"differs from the original's by up to {metrics.max_abs:.3g}"
            raise Unverified(f"{where}, {name} {'has ' if metrics.problem else ''}{how}")
