"""Two questions that are asked only where a new symbol is born, and so are answered lazily."""

from collections.abc import Hashable, Mapping

from onnxscope.graph import Graph, Node, plain_attributes
from onnxscope.graph.analysis import RANDOM_OPS
from onnxscope.shapes.facts import Facts

_MEASURING_OPS = ("Shape", "Size")
_IDLE_IF_SAME_TYPE = ("Identity", "Expand", "Reshape", "Cast")
_MOST_DEPTH = 6


class Dependence:
    def __init__(self, graph: Graph, facts: Mapping[str, Facts]) -> None:
        self._graph, self._facts = graph, facts
        self._prints: dict[tuple[str, int], Hashable] = {}

    def forget(self) -> None:
        self._prints.clear()

    def on_values(self, id: str) -> bool:
        """Whether a tensor's values depend on fed values or random numbers, not just on sizes."""
        pending, seen = [id], {id}
        while pending:
            tensor = self._graph.tensor(pending.pop())
            facts, node = self._facts.get(tensor.id), tensor.producer
            if facts and facts.values is not None and None not in facts.values:
                continue
            if node is None:
                if tensor.kind == "input" and tensor.bound_to is None:
                    return True
                reads: tuple[str, ...] = (tensor.bound_to,) if tensor.bound_to else ()
            elif node.op_type in RANDOM_OPS:
                return True
            else:
                reads = () if node.op_type in _MEASURING_OPS else node.reads
            pending += [read for read in reads if read not in seen]
            seen.update(reads)
        return False

    def is_sized_by_values(self, node: Node) -> bool:
        """Whether values could have set the sizes in the sequence that a node reads."""
        if any(map(self.on_values, filter(None, node.inputs[1:]))):
            return True
        source = self._graph.tensor(node.inputs[0]).origin.producer
        while source and source.op_type in ("SequenceInsert", "SequenceErase", "Identity"):
            source = self._graph.tensor(source.inputs[0]).origin.producer
        if source is None or source.bodies:
            return source is not None or node.graph.loop_depth > 0
        is_split = source.op_type == "SplitToSequence" and source.input(1) != ""
        return is_split and self.on_values(source.inputs[1])

    def fingerprint(self, node: Node, depth: int = _MOST_DEPTH) -> Hashable:
        """Equal for two nodes only if they compute the same values."""
        attributes = plain_attributes(node)
        is_opaque = node.bodies or node.domain or len(attributes) != len(node.proto.attribute)
        if is_opaque or not depth or node.op_type in (*RANDOM_OPS, "Dropout"):
            return node.id
        operands = tuple(self._of_tensor(id, depth - 1) for id in node.inputs)
        return node.op_type, repr(attributes), len(node.outputs), operands

    def _of_tensor(self, id: str, depth: int) -> Hashable:
        if id and (id, depth) not in self._prints:
            self._prints[id, depth] = self._compute(id, depth)
        return self._prints.get((id, depth))

    def _compute(self, id: str, depth: int) -> Hashable:
        facts, node = self._facts.get(id, Facts()), self._graph.producer(id)
        if facts.values is not None and None not in facts.values:
            return facts.dtype, facts.shape, facts.values
        for _ in range(_MOST_DEPTH):
            if not node or node.domain or node.op_type not in _IDLE_IF_SAME_TYPE:
                break
            source = self._facts.get(node.input(0), Facts())
            if facts.shape is None or (source.dtype, source.shape) != (facts.dtype, facts.shape):
                break
            id, node = node.inputs[0], self._graph.producer(node.inputs[0])
        return id if node is None else (self.fingerprint(node, depth), node.outputs.index(id))
