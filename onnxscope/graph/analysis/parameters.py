"""Counts a model's weights: the parameters that they stand for, and the bytes that they take.

A quantized model has the parameters of the float model that it was made from: packed elements are
counted one by one, and scales and zero points only as bytes.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from onnxscope.graph.analysis.ops import (
    CAST_OPS,
    CONVERSION_OPS,
    LAYOUT_OPS,
    MICROSOFT,
    ML,
    PACKED_MATMUL_OPS,
    QUANTIZE_OPS,
    RECURRENT_OPS,
    op_set,
    operand_role,
)
from onnxscope.graph.analysis.traversal import final_uses
from onnxscope.graph.elements import Node, Tensor
from onnxscope.graph.graph import Graph
from onnxscope.graph.io.weights import stored_bytes
from onnxscope.graph.value_types import is_float

# A Constant of integers up to this long is part of the graph's shape arithmetic.
_MOST_INLINE_INTEGERS = 64
# Tensors of these dtypes are sizes, positions, masks and labels. Nobody trains them.
_NEVER_LEARNED = ("int64", "bool", "string")
_KEEPS_ELEMENTS = LAYOUT_OPS | CAST_OPS | op_set("Expand Slice")
_PREPARES = LAYOUT_OPS | CONVERSION_OPS | op_set("QuantizeLinear")
# A recurrent op's first states. Tracing writes them as Constants of zeros.
_INITIAL_STATES = (5, 6)
# The positions of the cosines and sines of rotary embeddings, which are computed, not learned.
_ROTARY_TABLES = {
    ("", "RotaryEmbedding"): (1, 2),
    (MICROSOFT, "RotaryEmbedding"): (2, 3),
    (MICROSOFT, "GroupQueryAttention"): (7, 8),
}
# The ops whose bytes hold several elements each, and the attribute that gives an element's bits.
_BITS = {(MICROSOFT, "GatherBlockQuantized"): "bits", (MICROSOFT, "QMoE"): "expert_weight_bits"}
_SCALES_DYNAMICALLY = op_set("DynamicQuantizeLinear")
# The attributes in which classical models keep what they learned. The thresholds of the older
# tree ensembles are counted by their branches, since each leaf has an unused one.
_LEARNED_ATTRIBUTES = frozenset(
    """class_weights target_weights base_values nodes_splits leaf_weights coefficients intercepts
    support_vectors rho prob_a prob_b offset scale imputed_value_floats""".split()
)


@dataclass(frozen=True, slots=True)
class Weight:
    """A stored tensor, or the attributes of a classical model's node.

    `reader` is the first node that computes with it, so a shared weight counts once.
    """

    reader: Node | None
    parameters: int
    bytes: int


def weights_of(graph: Graph) -> list[Weight]:
    """The weights of a graph and of its subgraphs and functions, in the order of their readers."""
    order = {node: at for at, node in enumerate(graph.walk())}
    found = []
    for tensor in _stored_weights(graph):
        users = [node for node, _ in final_uses(tensor.graph, tensor.id, _prepares_weight)]
        readers = filter(order.__contains__, users or tensor.consumers)
        first = min(readers, key=order.__getitem__, default=None)
        found.append(Weight(first, _parameters(tensor), tensor.stored_bytes))
    found += [_in_attributes(node) for node in order if node.op[0] == ML]
    return sorted(found, key=lambda weight: order[weight.reader] if weight.reader else len(order))


def parameters_of(graph: Graph) -> dict[Tensor | Node, int]:
    """The same parameters, by the stored tensor or the classical model's node that holds them."""
    nodes = (node for node in graph.walk() if node.op[0] == ML)
    counts: dict[Tensor | Node, int] = {t: _parameters(t) for t in _stored_weights(graph)}
    return counts | {node: _in_attributes(node).parameters for node in nodes}


def elements_per_item(node: Node, dtype: str | None) -> int:
    """How many elements a node unpacks from each item of a weight of this dtype."""
    name = _BITS.get(node.op)  # type: ignore[arg-type]
    bits = node.attribute(name, 4) if name and dtype == "uint8" else 8
    return 8 // bits if bits in (1, 2, 4) else 1


def _stored_weights(graph: Graph) -> Iterator[Tensor]:
    graphs = [graph, *(body for node in graph.walk() for body in node.bodies.values())]
    return (tensor for inner in graphs for tensor in inner.tensors.values() if _is_weight(tensor))


def _is_weight(tensor: Tensor) -> bool:
    """Initializers, and the constants in which some exporters keep weights."""
    if tensor.stored is None or tensor.kind == "initializer":
        return tensor.stored is not None
    size, declared = math.prod(tensor.stored.dims), tensor.declared
    return size > (1 if declared and is_float(declared.dtype) else _MOST_INLINE_INTEGERS)


def _prepares_weight(node: Node, position: int) -> bool:
    """Whether a node only converts or lays out a weight. Such a node's scale is part of the weight."""
    if node not in _PREPARES or not node.input(0):
        return False
    source = node.graph.tensor(node.inputs[0])
    if source.producer in QUANTIZE_OPS and source.producer and source.producer.input(0):
        source = node.graph.tensor(source.producer.inputs[0])
    return position == 0 or source.stored is not None


def _parameters(tensor: Tensor) -> int:
    size, declared = math.prod(tensor.stored_shape or ()), tensor.declared
    dtype = declared.dtype if declared else None
    if dtype in _NEVER_LEARNED:
        return 0

    def as_used(node: Node, position: int) -> int:
        if operand_role(node, position) != "data" or _is_derived(node, position):
            return 0
        if node in RECURRENT_OPS and position in _INITIAL_STATES and tensor.kind != "initializer":
            return 0
        if node in PACKED_MATMUL_OPS and position == 1:  # The last block of a row may be padded.
            sizes = node.attribute("K"), node.attribute("N")
            return math.prod(sizes) if all(isinstance(n, int) for n in sizes) else size
        return size * elements_per_item(node, dtype)

    uses = final_uses(tensor.graph, tensor.id, lambda node, at: not at and node in _KEEPS_ELEMENTS)
    return max((as_used(*use) for use in uses), default=size)


def _is_derived(node: Node, position: int) -> bool:
    """Whether an operand is a rotary table, or a weight's scale that meets a dynamic one."""
    if node.standard_op == "Mul":
        makers = ((id, node.graph.producers.get(id)) for id in node.inputs)
        return any(m and m in _SCALES_DYNAMICALLY and id in m.outputs[1:2] for id, m in makers)
    return position in _ROTARY_TABLES.get(node.op, ())  # type: ignore[arg-type]


def _in_attributes(node: Node) -> Weight:
    def parameters() -> Iterator[int]:
        for attribute in node.proto.attribute:
            if attribute.name.removesuffix("_as_tensor") in _LEARNED_ATTRIBUTES:
                yield (
                    math.prod(attribute.t.dims) if _is_tensor(attribute) else len(attribute.floats)
                )
            elif attribute.name == "nodes_modes":
                yield len(attribute.strings) - attribute.strings[:].count(b"LEAF")

    size = sum(stored_bytes(a.t) if _is_tensor(a) else a.ByteSize() for a in node.proto.attribute)
    return Weight(node, sum(parameters()), size)


def _is_tensor(attribute: onnx.AttributeProto) -> bool:
    return attribute.type == attribute.TENSOR
