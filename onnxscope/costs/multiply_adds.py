"""The multiply-adds of one node: of matrix products, convolutions, attention and recurrent ops.

Biases are left out. Attention is counted in full, though a kernel may skip what a mask hides.
"""

from collections.abc import Callable

from onnxscope.costs.amounts import UNKNOWN
from onnxscope.costs.sizes import TensorSizes, UnknownSizeError
from onnxscope.graph import Node, Op
from onnxscope.graph.analysis import (
    ANY_CONV_OPS,
    ANY_MATMUL_OPS,
    GROUP_QUERY_ATTENTION,
    ML,
    MOVE_OPS,
    NORMALIZATION_OPS,
    RECURRENT_OPS,
    SOFTMAX_OPS,
    UNARY_OPS,
    OpSet,
    elements_per_item,
    op_set,
    operands,
)
from onnxscope.shapes.algebra import Dim, broadcast, floordiv, product

Rule = Callable[[Node, TensorSizes], Dim | None]
_RULES: dict[Op, Rule] = {}
# Standard ops that multiply matrices, and have no rule.
_UNCOUNTED = op_set("CausalConvWithState LinearAttention")
# Outside the standard, only these are known to multiply no matrices. Any other op may.
_OTHER_WORK = (MOVE_OPS | UNARY_OPS | NORMALIZATION_OPS | SOFTMAX_OPS) | op_set(
    microsoft="""BiasAdd BiasDropout BiasGelu BiasSplitGelu ComplexMul ComplexMulConj CropAndResize
    DequantizeLinear EmbedLayerNormalization GatherBlockQuantized GemmaRotaryEmbedding GridSample
    GroupNorm Irfft MaxpoolWithMask MRotaryEmbedding MurmurHash3 NhwcMaxPool QEmbedLayerNormalization
    QLinearAdd QLinearAveragePool QLinearConcat QLinearGlobalAveragePool QLinearLeakyRelu QLinearMul
    QLinearReduceMean QLinearSigmoid QLinearWhere QuantizeLinear Range RelativePositionBias
    RemovePadding RestorePadding Rfft RotaryEmbedding SkipGroupNorm SkipLayerNormalization
    SkipSimplifiedLayerNormalization Tokenizer Unique""",
    nchwc="AveragePool GlobalAveragePool GlobalMaxPool MaxPool Upsample",
)
_EINSUM = op_set("Einsum")
_TRANSPOSED_CONV = op_set("ConvTranspose", microsoft="ConvTransposeWithDynamicPads")


def multiply_adds(node: Node, sizes: TensorSizes) -> Dim | None:
    """None for an op that does other work, and UNKNOWN where it cannot be told."""
    rule = _RULES.get(node.op)
    if rule is None:
        is_standard = node.op[0] in ("", ML) and node.schema is not None and node not in _UNCOUNTED
        return None if is_standard or node in _OTHER_WORK else UNKNOWN
    try:
        return rule(node, sizes)
    # A malformed node may lack any operand, axis or attribute. `check` says which.
    except (UnknownSizeError, ArithmeticError, IndexError, TypeError, AttributeError):
        return UNKNOWN


def _rule(ops: OpSet) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops.ops, rule))
        return rule

    return register


@_rule(ANY_MATMUL_OPS - _EINSUM)
def _matrix_product(node: Node, sizes: TensorSizes) -> Dim:
    left, inner = sizes.shape(node.input(0)), -1
    if node.attribute("transA") and len(left) > 1:
        inner = 0 if node.attribute("transBatchA") else -2
    return sizes.elements(node.outputs[0]) * left[inner]


@_rule(_EINSUM)
def _einsum(node: Node, sizes: TensorSizes) -> Dim | None:
    """Operands are multiplied in pairs from the left, as onnxruntime does."""
    if len(node.inputs) < 2:
        return None
    equation, arrow, result = node.attribute("equation").replace(" ", "").partition("->")
    lengths: dict[str | int, Dim] = {}
    terms = []
    for term, id in zip(equation.split(","), node.inputs, strict=False):
        shape, (before, _, after) = sizes.shape(id), term.partition("...")
        # The axes of an ellipsis are numbered from the right, as they broadcast.
        labels: list[str | int] = [*before, *range(len(before + after) - len(shape), 0), *after]
        for label, dim in zip(labels, shape, strict=False):
            lengths[label] = broadcast(lengths.get(label, 1), dim)
        terms.append(set(labels))
    kept = {
        label
        for label in lengths
        if isinstance(label, int) or (label in result if arrow else equation.count(label) == 1)
    }
    total: Dim = 0
    held = terms[0]
    for at, term_labels in enumerate(terms[1:], 2):
        later = kept.union(*terms[at:])
        summed, held = (held & term_labels) - later, (held | term_labels) & later
        total += product(lengths[label] for label in held | summed)
    return total


@_rule(ANY_CONV_OPS)
def _convolution(node: Node, sizes: TensorSizes) -> Dim:
    image, kernel = operands(node, "data")[:2] if len(node.inputs) > 1 else ("", "")
    # A transposed convolution spreads each element of its input over one kernel.
    each = image if node in _TRANSPOSED_CONV else node.outputs[0]
    return sizes.elements(each) * product(sizes.shape(kernel)[1:])


@_rule(RECURRENT_OPS | op_set(microsoft="DynamicQuantizeLSTM"))
def _recurrent(node: Node, sizes: TensorSizes) -> Dim:
    steps = product(sizes.shape(node.input(0))[:2])
    return steps * (sizes.elements(node.input(1)) + sizes.elements(node.input(2)))


def _past(node: Node, sizes: TensorSizes, position: int) -> Dim:
    return sizes.shape(node.input(position))[-2] if node.input(position) else 0


@_rule(op_set("Attention"))
def _attention(node: Node, sizes: TensorSizes) -> Dim:
    # Each element of the queries meets each key, and each element of the result each value.
    keys = sizes.shape(node.input(1))[-2] + _past(node, sizes, 4)
    return keys * (sizes.elements(node.input(0)) + sizes.elements(node.outputs[0]))


@_rule(op_set(microsoft="Attention QAttention"))
def _projecting_attention(node: Node, sizes: TensorSizes) -> Dim:
    batch, length, features = sizes.shape(node.input(0))[:3]
    projected = sizes.shape(node.input(1))[1]
    query, _, value = node.attribute("qkv_hidden_sizes") or [floordiv(projected, 3)] * 3
    keys = length + _past(node, sizes, 8 if node.op_type == "QAttention" else 4)
    return batch * length * (features * projected + keys * (query + value))


@_rule(op_set(microsoft="MultiHeadAttention"))
def _multi_head_attention(node: Node, sizes: TensorSizes) -> Dim:
    query, result = sizes.shape(node.input(0)), sizes.elements(node.outputs[0])
    key = sizes.shape(node.input(1)) if node.input(1) else query
    keys = key[2 if len(key) == 4 else 1] + _past(node, sizes, 6)
    return keys * (result + (product(query) if len(query) == 3 else result))


@_rule(GROUP_QUERY_ATTENTION)
def _group_query_attention(node: Node, sizes: TensorSizes) -> Dim:
    keys = sizes.scalar(node.input(6))
    if keys is None:
        keys = sizes.shape(node.input(0))[1] + _past(node, sizes, 3)
    return 2 * keys * sizes.elements(node.outputs[0])


@_rule(op_set(microsoft="MoE QMoE"))
def _experts(node: Node, sizes: TensorSizes) -> Dim:
    """Each token passes through `k` of the experts."""
    weights = filter(None, map(node.input, (2, 5, 8) if node.op_type == "QMoE" else (2, 4, 6)))
    expert = sum(
        product(sizes.shape(id)[1:]) * elements_per_item(node, sizes.facts(id).dtype)
        for id in weights
    )
    return product(sizes.shape(node.input(0))[:-1]) * node.attribute("k", 1) * expert


@_rule(op_set(ml="LinearClassifier LinearRegressor SVMClassifier SVMRegressor"))
def _linear_model(node: Node, sizes: TensorSizes) -> Dim:
    matrix = node.attribute("support_vectors") or node.attribute("coefficients")
    return product(sizes.shape(node.input(0))[:-1]) * len(matrix)
