"""What a graph uses its tensors for: as feature maps, attention, scores or token ids."""

import re
from dataclasses import dataclass

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis.ops import (
    BROADCAST_OPS,
    CONV_OPS,
    CONVERSION_OPS,
    DEQUANTIZE_OPS,
    MATMUL_OPS,
    MOVE_OPS,
    NORMALIZATION_OPS,
    QUANTIZE_OPS,
    SOFTMAX_OPS,
    UNARY_OPS,
    OpSet,
    op_set,
    operand_role,
)
from onnxscope.graph.analysis.roles import lookups_by, role_of
from onnxscope.graph.analysis.traversal import Through, downstream, final_uses, upstream

_SAME_NUMBERS = CONVERSION_OPS | QUANTIZE_OPS
_ELEMENTWISE = (UNARY_OPS | BROADCAST_OPS | QUANTIZE_OPS | DEQUANTIZE_OPS) | op_set(
    "Dropout Identity PRelu", microsoft="QLinearAdd QLinearLeakyRelu QLinearMul QLinearSigmoid"
)
_KEEP_AXES = (_ELEMENTWISE | NORMALIZATION_OPS | SOFTMAX_OPS) | op_set(
    "AveragePool Concat DepthToSpace LRN MaxPool Pad Resize Slice SpaceToDepth Split Upsample"
)
_CHANNELS_FIRST = CONV_OPS - op_set(microsoft="NhwcConv") | op_set("ConvInteger QLinearConv")
_PRODUCTS = MATMUL_OPS | op_set(
    "MatMulInteger QLinearMatMul", microsoft="DynamicQuantizeMatMul MatMulNBits QGemm"
)
_AROUND_SOFTMAX = _ELEMENTWISE | op_set("Reshape")
_TO_PROBABILITIES = SOFTMAX_OPS | op_set("Sigmoid")
_CLASSIFIERS = op_set(ml="LinearClassifier SVMClassifier TreeEnsembleClassifier")
_AROUND_SCORES = (_SAME_NUMBERS | _TO_PROBABILITIES) | op_set(
    "Flatten Reshape Squeeze Unsqueeze", ml="Normalizer ZipMap"
)
_NAMED_AS_SCORES = re.compile(r"logit|prob|score", re.IGNORECASE)
_NAMED_AS_FEATURES = re.compile(r"embed|hidden|pool|feat|latent", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Attention:
    """The two operands whose product gave a tensor of attention scores or weights."""

    queries: str
    keys: str


def channel_axes(graph: Graph) -> dict[str, int]:
    """The tensors around convolutions, each with its axis of channels: 1, or 3 for NHWC."""
    first = [
        id
        for node in graph.walk()
        if node in _CHANNELS_FIRST
        for id in (*node.inputs[:1], *node.outputs[:1])
    ]
    found = dict.fromkeys(_around(graph, first, _data_of(_KEEP_AXES)), 1)
    last: list[str] = []
    for node in graph.walk():
        if node.standard_op == "Transpose" and node.inputs and node.outputs:
            source, result, order = node.inputs[0], node.outputs[0], node.attribute("perm", ())
            last += [source] if result in found and list(order) == [0, 3, 1, 2] else []
            last += [result] if source in found and list(order) == [0, 2, 3, 1] else []
    return dict.fromkeys(_around(graph, last, _data_of(_KEEP_AXES)), 3) | found


def attention_tensors(graph: Graph) -> dict[str, Attention]:
    """The tensors between a product of queries and keys, its Softmax, and the next product."""
    found: dict[str, Attention] = {}
    through = _data_of(_AROUND_SOFTMAX)
    for node in graph.walk():
        if node not in SOFTMAX_OPS or not (node.inputs and node.outputs):
            continue
        if not any(use in _PRODUCTS for use, _ in final_uses(graph, node.outputs[0], through)):
            continue
        before: set[str] = set()
        for id in upstream(graph, node.inputs[:1], through):
            before.add(id)
            if (maker := graph.producers.get(id)) and maker in _PRODUCTS:
                factors = [f for at, f in enumerate(maker.inputs) if carries_values(maker, at)]
                after = downstream(graph, node.outputs[:1], through)
                between = before.intersection(downstream(graph, [id], through))
                if len(factors) > 1 and graph.tensor(factors[1]).origin.stored is None:
                    found |= dict.fromkeys([*between, *after], Attention(*factors[:2]))
                break
    return found


def score_tensors(graph: Graph) -> dict[str, bool]:
    """The outputs that may hold class scores, and their plain sources; True where they do."""
    found: dict[str, bool] = {}
    through = _data_of(_AROUND_SCORES)
    for output in graph.outputs:
        ids = list(upstream(graph, [output.id], through))
        makers = [graph.producers.get(id) for id in ids]
        is_scores = bool(_NAMED_AS_SCORES.search(output.name)) or any(
            maker in SOFTMAX_OPS | _CLASSIFIERS for maker in makers
        )
        # An export ends a classifier's head in a Gemm, and a token's projection in a MatMul.
        if not is_scores:
            if _NAMED_AS_FEATURES.search(output.name):
                continue
            is_scores = makers[-1] in op_set("Gemm", microsoft="FusedGemm QGemm")
        found |= {id: is_scores or found.get(id, False) for id in ids}
    return found


def classifier_labels(graph: Graph, id: str) -> tuple[str, ...] | None:
    """The classes that a classical classifier or a ZipMap names for these scores."""
    through = _data_of(_AROUND_SCORES)
    nodes = [graph.producers.get(near) for near in _around(graph, [id], through)]
    for node in nodes:
        if node and node in _CLASSIFIERS | op_set(ml="ZipMap"):
            given = (v for name, v in node.attributes.items() if name.startswith("classlabels_"))
            return tuple(map(str, next(filter(len, given), ()))) or None
    return None


def token_inputs(graph: Graph) -> list[str]:
    """The ids of the inputs that take token ids, by their names or those of their tables."""
    return [
        tensor.id
        for tensor in graph.inputs
        if (role := role_of(tensor.name)) == "token"
        or (role is None and any(use.role == "token" for use in lookups_by(graph, tensor.id)))
    ]


def token_tensors(graph: Graph, scores: set[str]) -> set[str]:
    """The token inputs, the ArgMax of the `scores` over a vocabulary, and plain copies of both."""
    picked = [
        node.outputs[0]
        for id in scores
        for node in graph.consumers(id)
        if node.standard_op == "ArgMax" and node.attribute("axis", 0) == -1
    ]
    # A Concat or a Pad mixes in other numbers.
    copies = _data_of(MOVE_OPS - op_set("Concat Pad Trilu") | op_set("Cast"))
    return set(downstream(graph, [*token_inputs(graph), *picked], copies))


def carries_values(node: Node, position: int) -> bool:
    """Whether an operand's values, and not only its shape, go into the result."""
    return operand_role(node, position) in ("data", "index")


def _data_of(ops: OpSet) -> Through:
    return lambda node, at: node in ops and operand_role(node, at) == "data"


def _around(graph: Graph, ids: list[str], through: Through) -> list[str]:
    return [*upstream(graph, ids, through), *downstream(graph, ids, through)]
