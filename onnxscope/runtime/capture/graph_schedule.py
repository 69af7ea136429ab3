"""What a walk needs to know of one graph, worked out once for all its iterations."""

from bisect import bisect_left
from collections.abc import Collection

from onnxscope.graph import Graph
from onnxscope.runtime.capture.segment_planning import Planner
from onnxscope.runtime.randomness import is_repeatable

# The first pass through a body cuts often, to learn its sizes. A loop that gets this far is cut
# again by what was learned, since each segment costs every later iteration a call.
_PASSES_BEFORE_NEW_CUTS = 4


class Layout:
    """Where a graph must be cut, and until where each of its values is needed."""

    def __init__(self, graph: Graph, broken: Collection[str], overridden: Collection[str]) -> None:
        self._nodes = nodes = graph.nodes
        self.last_read = {
            id: at for at, node in enumerate(nodes) for id in node.inputs + node.captures
        }
        self.last_read |= {tensor.id: len(nodes) for tensor in graph.outputs}
        self._alone = [
            at
            for at, node in enumerate(nodes)
            if node.bodies
            or node.id in broken
            or not is_repeatable(node)
            or (overridden and any(id in overridden for id in node.outputs))
        ]
        self._alone.append(len(nodes))
        self._ends: dict[int, int] = {}
        self._passes = 0

    def begin_pass(self) -> bool:
        """Whether the segments of the earlier passes are given up."""
        self._passes += 1
        if is_cut_anew := self._passes == _PASSES_BEFORE_NEW_CUTS + 1:
            self._ends.clear()
        return is_cut_anew

    def end_of_segment(self, start: int, planner: Planner) -> int:
        """The same from one iteration to the next, so that sessions can be used again."""
        if start not in self._ends:
            stop = self._alone[bisect_left(self._alone, start)]
            self._ends[start] = (
                start + 1 if stop == start else planner.end_of_segment(self._nodes, start, stop)
            )
        return self._ends[start]
