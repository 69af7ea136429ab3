"""What inference asks when it gives an unknown size a new symbol.

Does the size depend on data? And does another node compute the same thing, so that the two can
share a symbol? Few nodes need either answer, so both are worked out on demand.
"""

from collections.abc import Hashable, Mapping

from onnxscope.graph import Graph, Node, plain_attributes
from onnxscope.graph.analysis import MAYBE_RANDOM_OPS, depends_on_values
from onnxscope.shapes.facts import Facts

_IDLE_IF_SAME_TYPE = ("Identity", "Expand", "Reshape", "Cast")
_MOST_DEPTH = 6


class SizeOrigins:
    def __init__(self, graph: Graph, facts: Mapping[str, Facts]) -> None:
        self._graph, self._facts = graph, facts
        self._prints: dict[tuple[str, int], Hashable] = {}

    def forget(self) -> None:
        self._prints.clear()

    def on_values(self, id: str) -> bool:
        """Whether a tensor's values depend on fed values or random numbers, not just on sizes."""
        return depends_on_values(self._graph, id, self._is_known)

    def _is_known(self, id: str) -> bool:
        values = self._facts[id].values if id in self._facts else None
        return values is not None and None not in values

    def is_sized_by_values(self, node: Node) -> bool:
        """Whether values could have set the sizes in the sequence that a node reads."""
        if any(map(self.on_values, filter(None, node.inputs[1:]))):
            return True
        source = self._graph.tensor(node.inputs[0]).origin.producer
        while source and source.standard_op in ("SequenceInsert", "SequenceErase", "Identity"):
            source = self._graph.tensor(source.inputs[0]).origin.producer
        if source is None or source.bodies:
            return source is not None or node.graph.loop_depth > 0
        is_split = source.standard_op == "SplitToSequence" and source.input(1) != ""
        return is_split and self.on_values(source.inputs[1])

    def fingerprint(self, node: Node, depth: int = _MOST_DEPTH) -> Hashable:
        """Equal for two nodes only if they compute the same values."""
        attributes = plain_attributes(node)
        is_opaque = node.bodies or node.domain or len(attributes) != len(node.attribute_names)
        if is_opaque or not depth or node in MAYBE_RANDOM_OPS:
            return node.id
        operands = tuple(self._of_tensor(id, depth - 1) for id in node.inputs)
        return node.op_type, repr(attributes), len(node.outputs), operands

    def _of_tensor(self, id: str, depth: int) -> Hashable:
        if id and (id, depth) not in self._prints:
            self._prints[id, depth] = self._compute(id, depth)
        return self._prints.get((id, depth))

    def _compute(self, id: str, depth: int) -> Hashable:
        facts, node = self._facts.get(id, Facts()), self._graph.producer(id)
        if self._is_known(id):
            return facts.dtype, facts.shape, facts.values
        for _ in range(_MOST_DEPTH):
            if not node or node.standard_op not in _IDLE_IF_SAME_TYPE:
                break
            source = self._facts.get(node.input(0), Facts())
            if facts.shape is None or (source.dtype, source.shape) != (facts.dtype, facts.shape):
                break
            id, node = node.inputs[0], self._graph.producer(node.inputs[0])
        return id if node is None else (self.fingerprint(node, depth), node.outputs.index(id))
