"""Facts about ops: the families they belong to, and the role of each operand.

Everything here is keyed by domain and op, and is asked of a node. A custom op or a local function
that is called Reshape is therefore in no family, and all its operands count as data.

    node in LAYOUT_OPS | CAST_OPS
    operand_role(node, 1) == "size"

A feature that needs a set of its own derives it with `|`, `-` and `op_set`, and says why.
"""

from dataclasses import dataclass
from typing import Literal

from onnxscope.graph.elements import Node, Op

MICROSOFT, ML, NCHWC = "com.microsoft", "ai.onnx.ml", "com.microsoft.nchwc"


@dataclass(frozen=True, slots=True)
class OpSet:
    """A set of (domain, op type) pairs, which tells whether a node runs one of them."""

    ops: frozenset[Op]

    def __contains__(self, node: Node | None) -> bool:
        return node is not None and node.op in self.ops

    def __or__(self, other: "OpSet") -> "OpSet":
        return OpSet(self.ops | other.ops)

    def __sub__(self, other: "OpSet") -> "OpSet":
        return OpSet(self.ops - other.ops)


def op_set(standard: str = "", *, microsoft: str = "", ml: str = "", nchwc: str = "") -> OpSet:
    """The ops with these space-separated names, by domain."""
    names = {"": standard, MICROSOFT: microsoft, ML: ml, NCHWC: nchwc}
    return OpSet(frozenset((domain, op) for domain in names for op in names[domain].split()))


# The output holds each element of the first operand once.
LAYOUT_OPS = op_set(
    "DepthToSpace Flatten Identity Reshape SpaceToDepth Squeeze Transpose Unsqueeze",
    microsoft="ExpandDims",
    nchwc="ReorderInput ReorderOutput",
)
REPEAT_OPS = op_set("Expand Tile")
GATHER_OPS = op_set("Gather GatherElements GatherND", microsoft="GatherND")
SCATTER_OPS = op_set("Scatter ScatterElements ScatterND TensorScatter")
# Each element of the output is an element of a data operand, or a zero that fills a gap.
MOVE_OPS = (LAYOUT_OPS | REPEAT_OPS | GATHER_OPS) | op_set(
    "CenterCropPad Compress Concat Pad ReverseSequence Slice Split Trilu", microsoft="Pad Trilu"
)
CAST_OPS = op_set("Cast CastLike")
# The output tells the operand's shape, and nothing of its values.
SHAPE_OPS = op_set("Shape Size")
RANDOM_OPS = op_set(
    "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    microsoft="BiasDropout BitmaskBiasDropout BitmaskDropout Sampling",
)
# Dropout is random only in training mode.
MAYBE_RANDOM_OPS = RANDOM_OPS | op_set("Dropout")

# Each element of the output comes from the element at the same index of the first operand.
UNARY_OPS = CAST_OPS | op_set(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Celu Clip Cos Cosh Elu Erf Exp Floor
    Gelu HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu""",
    microsoft="FastGelu Gelu QuickGelu",
)
ARITHMETIC_OPS = op_set("Add Div Mean Mod Mul Pow Sub Sum")
COMPARISON_OPS = op_set("Equal Greater GreaterOrEqual Less LessOrEqual")
# Elementwise ops whose operands are broadcast against each other.
BROADCAST_OPS = (ARITHMETIC_OPS | COMPARISON_OPS) | op_set(
    "And BitShift BitwiseAnd BitwiseOr BitwiseXor Max Min Or Where Xor"
)
REDUCE_OPS = op_set(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd
    ReduceSum ReduceSumSquare"""
)
# An output holds the positions of the largest or smallest elements.
RANKING_OPS = op_set("ArgMax ArgMin TopK")

# Sums of products of the first two operands.
MATMUL_OPS = op_set("Einsum Gemm MatMul", microsoft="FusedGemm FusedMatMul")
CONV_OPS = op_set("Conv ConvTranspose", microsoft="FusedConv NhwcConv", nchwc="Conv")
# The second operand packs several weights into each byte. The attributes K and N give its shape.
PACKED_MATMUL_OPS = op_set(microsoft="MatMulBnb4 MatMulNBits")
# The same two families with their quantized forms, whose second factor may be a later operand.
ANY_MATMUL_OPS = (MATMUL_OPS | PACKED_MATMUL_OPS) | op_set(
    "MatMulInteger QLinearMatMul",
    microsoft="""DynamicQuantizeMatMul FusedMatMulActivation GemmFastGelu GemmFloat8
    MatMulInteger16 MatMulIntegerToFloat QGemm TransposeMatMul""",
)
ANY_CONV_OPS = CONV_OPS | op_set(
    "ConvInteger DeformConv QLinearConv",
    microsoft="ConvTransposeWithDynamicPads NhwcFusedConv QLinearConv",
)
RECURRENT_OPS = op_set("GRU LSTM RNN")
# The second operand scales the normalized first.
NORMALIZATION_OPS = op_set(
    """BatchNormalization GroupNormalization InstanceNormalization LayerNormalization
    RMSNormalization SimplifiedLayerNormalization"""
)
SOFTMAX_OPS = op_set("LogSoftmax Softmax", microsoft="BiasSoftmax QLinearSoftmax")
ATTENTION_OPS = op_set(
    "Attention",
    microsoft="""Attention DecoderAttention DecoderMaskedMultiHeadAttention
    DecoderMaskedSelfAttention GroupQueryAttention LongformerAttention MultiHeadAttention
    PackedAttention PackedMultiHeadAttention PagedAttention QAttention QOrderedAttention
    QOrderedLongformerAttention SparseAttention""",
)
QUANTIZE_OPS = op_set("DynamicQuantizeLinear QuantizeLinear", microsoft="QuantizeLinear")
DEQUANTIZE_OPS = op_set("DequantizeLinear", microsoft="DequantizeLinear")
# These take one scale from all of their input, each time they run.
DYNAMIC_SCALE_OPS = op_set(
    "DynamicQuantizeLinear", microsoft="DynamicQuantizeLSTM DynamicQuantizeMatMul"
)
# These only cut values off at a bound, which a quantizer's range can do in their place.
CLAMP_OPS = op_set("Clip Relu")

# The output stands for the same numbers as the first operand, at most in another dtype.
CONVERSION_OPS = CAST_OPS | DEQUANTIZE_OPS | op_set("Identity")

OperandRole = Literal[
    "data",  # Its elements are computed with, or copied.
    "index",  # It picks elements of the data.
    "size",  # Its values decide the output's shape: sizes, bounds, axes and resize factors.
    "setting",  # It steers the op, but does not give the output's shape.
    "like",  # Only its shape or dtype is read.
    "scale",  # The scale of quantized data.
    "zero_point",  # The zero point of quantized data.
]
_SCALE: tuple[OperandRole, ...] = ("scale", "zero_point")
_QUANTIZED: tuple[OperandRole, ...] = ("data", *_SCALE)
_ROLES: dict[tuple[OperandRole, ...], OpSet] = {
    ("like",): SHAPE_OPS | op_set("EyeLike RandomNormalLike RandomUniformLike"),
    ("data", "like"): op_set("CastLike"),
    ("size",): op_set("BlackmanWindow ConstantOfShape HammingWindow HannWindow"),
    ("size", "size"): op_set("MelWeightMatrix"),
    ("size", "size", "size"): op_set("Range", microsoft="Range"),
    ("data", "size"): (REDUCE_OPS | REPEAT_OPS)
    | op_set(
        "AffineGrid CenterCropPad Reshape Split SplitToSequence Squeeze TopK Unsqueeze Upsample",
        microsoft="ExpandDims Pad",
    ),
    ("data", "size", "size"): op_set("Col2Im DFT"),
    ("data", "size", "size", "size"): op_set("Resize"),
    ("data", "size", "size", "size", "size"): op_set("Slice"),
    ("data", "size", "data", "size"): op_set("Pad STFT"),
    ("data", "index"): (GATHER_OPS | SCATTER_OPS) - op_set("TensorScatter")
    | op_set(
        """Compress NegativeLogLikelihoodLoss ReverseSequence SequenceAt SequenceErase
        SoftmaxCrossEntropyLoss""",
        ml="ArrayFeatureExtractor",
    ),
    ("data", "data", "index"): op_set("RoiAlign SequenceInsert TensorScatter"),
    ("data", "index", "size"): op_set("MaxUnpool"),
    ("data", "index", *_SCALE): op_set(microsoft="GatherBlockQuantized"),
    ("index", "size"): op_set("OneHot"),
    ("setting",): op_set("If"),
    ("setting", "setting"): op_set("Loop"),
    ("data", "setting"): op_set("CumSum Trilu", microsoft="Trilu"),
    ("data", "data", "setting"): op_set("Dropout"),
    _QUANTIZED: (QUANTIZE_OPS | DEQUANTIZE_OPS) - op_set("DynamicQuantizeLinear"),
    (*_QUANTIZED, *_SCALE): op_set(
        microsoft="""QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid
        QLinearSoftmax"""
    ),
    (*_QUANTIZED, *_QUANTIZED, *_SCALE): op_set(
        "QLinearConv QLinearMatMul", microsoft="QLinearAdd QLinearConv QLinearMul"
    ),
    (*_QUANTIZED, *_QUANTIZED, *_QUANTIZED): op_set(microsoft="QGemm"),
    ("data", "data", "zero_point", "zero_point"): op_set("ConvInteger MatMulInteger"),
    ("data", *_QUANTIZED): op_set(microsoft="DynamicQuantizeMatMul MatMulNBits"),
    ("data", "data", "scale"): op_set(microsoft="MatMulBnb4"),
    ("data", "data", "scale", *_SCALE, "zero_point"): op_set(microsoft="MatMulIntegerToFloat"),
    (*("data",) * 3, "scale", "scale", "data", "zero_point", "zero_point"): op_set(
        microsoft="QAttention"
    ),
    (*("data",) * 8, *_SCALE, *_SCALE): op_set(microsoft="DynamicQuantizeLSTM"),
    ("data", "data", *("data", "scale", "data") * 3): op_set(microsoft="QMoE"),
}
# By position, for the newest version of each op. Any operand that is not listed is data.
OPERAND_ROLES = {op: roles for roles, family in _ROLES.items() for op in family.ops}


def operand_role(node: Node, position: int) -> OperandRole:
    """What a node uses the operand at this position for."""
    roles = OPERAND_ROLES.get(node.op, ())
    return roles[position] if position < len(roles) else "data"


def operands(node: Node, *roles: OperandRole) -> list[str]:
    """The ids of a node's operands that have one of these roles, without the omitted ones."""
    return [id for at, id in enumerate(node.inputs) if id and operand_role(node, at) in roles]
