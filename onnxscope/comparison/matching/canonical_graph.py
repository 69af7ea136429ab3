"""What a graph computes, apart from its names and from how its numbers are encoded."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from onnxscope.comparison.quantization import (
    INTEGER_OPS,
    quantized_operands,
    rescaling,
)
from onnxscope.graph import FUNCTION_BODY, Address, Graph, Node, dtype_name, is_float, numpy_dtype
from onnxscope.graph.analysis import CONVERSION_OPS, QUANTIZE_OPS, constant_ids, operands, wiring_of
from onnxscope.runtime import Run, may_be_random

Signatures = Mapping[str, int]
_FLOAT_OPS = INTEGER_OPS | {
    "DynamicQuantizeLSTM": "LSTM",
    "DynamicQuantizeMatMul": "MatMul",
    "GatherBlockQuantized": "Gather",
    "MatMulNBits": "MatMul",
    "QAttention": "Attention",
    "QGemm": "Gemm",
}
_CARRIERS = QUANTIZE_OPS | CONVERSION_OPS


class Structure:
    """A run's graph, with casts, quantization and function calls looked through.

    `carried` maps the output of a node that only re-encodes a value, such as a Cast, to its input.
    `root` follows that map to the tensor that the value started as. `internal` tensors are the
    intermediate steps of a quantized op.
    """

    def __init__(self, run: Run) -> None:
        self.run, self.graph = run, run.graph
        self.nodes = [node for node in _subgraphs_first(run.graph) if not node.is_constant]
        self.first: dict[str, Address] = {}
        for address in run.slots:
            self.first.setdefault(address.id, address)
        self.carried: dict[str, str] = {}
        self.internal: set[str] = set()
        self.constant = constant_ids(run.graph)
        self._cores: dict[str, Node] = {}
        self._operands: dict[str, list[str]] = {}
        for node in self.nodes:
            if node.is_call:
                copies = wiring_of(node.bodies[FUNCTION_BODY]).copies()
                self.carried |= {target: source for source, target in copies}
            elif node.standard_op in INTEGER_OPS:
                self._note_integer_op(node)
            elif node in _CARRIERS and node.input(0) and self._carries(node):
                self.carried[node.outputs[0]] = node.inputs[0]
                self.internal.update(node.outputs[1:])

    def shape(self, id: str) -> tuple[object, ...] | None:
        return self.run.type(self.first[id]).shape if id in self.first else None

    def dtype(self, id: str) -> str | None:
        if id in self.first:
            return self.run.type(self.first[id]).dtype
        return getattr(self.graph.tensor(id).declared, "dtype", None)

    def root(self, id: str) -> str:
        for _ in range(len(self.carried)):  # A broken graph may have a cycle.
            if id not in self.carried:
                break
            id = self.carried[id]
        return id

    def core(self, id: str) -> Node | None:
        """The node that does the work: for a rescaled integer product, the integer op."""
        return self._cores.get(id) or self.graph.producer(id)

    def op(self, id: str) -> str | None:
        """The float op that makes a tensor."""
        node = self.core(id)
        if node is None:
            return None
        return _FLOAT_OPS.get(node.op_type) or node.op_type.removeprefix("QLinear")

    def operands(self, id: str) -> list[str]:
        """The roots of what a tensor is made from, without scales and zero points."""
        if id not in self._operands:
            self._operands[id] = self._find_operands(id)
        return self._operands[id]

    def _find_operands(self, id: str) -> list[str]:
        node = self.core(id)
        if node is None:
            return []
        ids = [node.input(at) for at in quantized_operands(node)] or list(node.inputs)
        if node in QUANTIZE_OPS or node.standard_op in INTEGER_OPS:
            ids = operands(node, "data")
        return [self.root(operand) for operand in ids if operand]

    def variables(self, id: str) -> list[str]:
        """The operands that depend on the model's inputs."""
        return [operand for operand in self.operands(id) if operand not in self.constant]

    @cached_property
    def results(self) -> list[str]:
        """The node outputs that are neither carried nor internal, in running order."""
        outputs = (id for node in self.nodes for id in node.outputs if id)
        return [id for id in outputs if id not in self.carried and id not in self.internal]

    @cached_property
    def readers(self) -> Mapping[str, list[str]]:
        """By tensor id, the `results` that read it. Tensors with the same value share a list."""
        found: dict[str, list[str]] = {}
        for id in self.results:
            for operand in dict.fromkeys(map(self.original, self.operands(id))):
                found.setdefault(operand, []).append(id)
        return found | {
            id: found[first] for id, first in self._duplicates.items() if first in found
        }

    def uses(self, id: str) -> set[str | None]:
        """The ops that read a tensor."""
        return {self.op(reader) for reader in self.readers.get(self.root(id), ())}

    def original(self, id: str) -> str:
        """The first of the tensors that are sure to hold the same value as this one."""
        return self._duplicates.get(id, id)

    @cached_property
    def _duplicates(self) -> dict[str, str]:
        """Maps each recomputed tensor to its first copy. Exporters repeat a Shape many times."""
        duplicates: dict[str, str] = {}
        firsts: dict[object, Node] = {}

        def key(id: str) -> object:
            tensor = self.graph.tensor(id) if id else None
            if tensor and tensor.kind == "constant" and not is_float(self.dtype(id)):
                declared = tensor.declared
                if declared and declared.shape in ((), (1,)) and id in self.run:
                    return declared, self.run[id].item()
            return duplicates.get(id, id)

        for node in self.nodes:
            if not (node.bodies or may_be_random(node)):
                reads = tuple(map(key, node.inputs))
                first = firsts.setdefault((node.graph, node.op_type, reads), node)
                if first is not node and first.has_attributes_of(node):
                    pairs = zip(node.outputs, first.outputs, strict=False)
                    duplicates |= {id: other for id, other in pairs if id and other}
        return duplicates

    def literal_signatures(
        self, inputs: Sequence[str], outputs: Sequence[str]
    ) -> tuple[Signatures, Signatures]:
        """Hashes of all that lies above each tensor, and of all that lies below it.

        They leave out names, attributes and weights. So after a change to one node, every
        tensor still has at least one of its two hashes.
        """
        ids = [id for node in self.nodes for id in node.outputs if id]
        producers = self.graph.producers
        return self._signatures(
            ids, lambda id: producers[id].op_type, lambda id: producers[id].inputs, inputs, outputs
        )

    def wiring_signatures(
        self, inputs: Sequence[str], outputs: Sequence[str]
    ) -> tuple[Signatures, Signatures]:
        """The same without the ops, so that both hashes outlast a changed op."""
        ids = [id for node in self.nodes for id in node.outputs if id]
        producers = self.graph.producers
        return self._signatures(
            ids, lambda _: None, lambda id: producers[id].inputs, inputs, outputs
        )

    def float_signatures(
        self, inputs: Sequence[str], outputs: Sequence[str]
    ) -> tuple[Signatures, Signatures]:
        """The same for the float graph that a converted or quantized one stands for."""
        roots = [self.root(id) for id in outputs]
        return self._signatures(self.results, self.op, self.variables, inputs, roots, self.root)

    def _signatures(
        self,
        ids: Sequence[str],
        op: Callable[[str], str | None],
        operands: Callable[[str], Sequence[str]],
        inputs: Sequence[str],
        outputs: Sequence[str],
        root: Callable[[str], str] = str,
    ) -> tuple[Signatures, Signatures]:
        producers = self.graph.producers
        above = {id: hash(("input", at)) for at, id in enumerate(inputs)}
        for node in self.nodes:
            for name, body in node.bodies.items():
                above |= {t.id: hash((name, at)) for at, t in enumerate(body.inputs)}
        made: dict[str, tuple[int, Sequence[str]]] = {}
        for id in ids:
            node = producers[id]
            results = [root(t.id) for _, body in sorted(node.bodies.items()) for t in body.outputs]
            made[id] = hash((op(id), node.outputs.index(id))), [*operands(id), *results]
            above[id] = hash((made[id][0], *[above.get(read, 0) for read in made[id][1]]))
        below = {id: hash(("output", at)) for at, id in enumerate(outputs)}
        for id in reversed(ids):
            kind, reads = made[id]
            for at, read in enumerate(reads if id in below else ()):
                below[read] = below.get(read, 0) + hash((kind, at, below[id]))
        return above, {id: below[id] for id in ids if id in below}

    def _carries(self, node: Node) -> bool:
        if node.standard_op != "Cast":
            return True
        source, target = (
            self.dtype(node.inputs[0]),
            dtype_name(numpy_dtype(node.attribute("to", 0))),
        )
        # After a failure, the source's dtype is unknown.
        return source == target or (is_float(target) and (source is None or is_float(source)))

    def _note_integer_op(self, node: Node) -> None:
        if (tail := rescaling(node)) is None:
            return
        cast, result = tail
        self.internal.update(node.outputs, cast.outputs, result.inputs)
        readers = self.graph.consumers(result.outputs[0])
        if node.standard_op == "ConvInteger" and len(readers) == 1 and self._adds_bias(readers[0]):
            self.internal.update(readers[0].inputs)
            result = readers[0]
        self._cores[result.outputs[0]] = node

    def _adds_bias(self, node: Node) -> bool:
        maker = self.graph.producer(node.inputs[1]) if node.standard_op == "Add" else None
        return bool(maker and maker.standard_op == "Reshape" and self.constant >= set(maker.reads))


def _subgraphs_first(graph: Graph) -> list[Node]:
    nodes: list[Node] = []
    for node in graph.nodes:
        for subgraph in node.bodies.values():
            nodes += _subgraphs_first(subgraph)
        nodes.append(node)
    return nodes
