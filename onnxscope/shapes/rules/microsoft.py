"""The com.microsoft ops that onnxruntime's optimizers and quantizers write, but for attention."""

from dataclasses import replace

from onnxscope.graph.analysis import MICROSOFT
from onnxscope.shapes.algebra import floordiv
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts
from onnxscope.shapes.rules.elementwise import broadcast_operands, dequantize, quantize, same_type
from onnxscope.shapes.rules.indexing import gather_nd
from onnxscope.shapes.rules.matrices import gemm_shape, product_shape
from onnxscope.shapes.step import RULES, Step, UndecidedError, rule

rule(
    "BiasAdd BiasGelu BiasSoftmax FastGelu Gelu GroupNorm Inverse LongformerAttention MoE "
    "QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QMoE QuickGelu RotaryEmbedding Trilu",
    domain=MICROSOFT,
)(same_type)
rule("QuantizeLinear", domain=MICROSOFT)(quantize)
rule("DequantizeLinear", domain=MICROSOFT)(dequantize)
rule("GatherND", domain=MICROSOFT)(gather_nd)


@rule("SkipLayerNormalization SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_layer_norm(step: Step) -> list[Facts]:
    shape = step.ranked(0, 2)
    if step.inputs[1].shape:
        step.same(step.side(0, -1), step.side(1, -1), "hidden size")
    statistics = Facts("float32", (*shape[:-1], 1))
    return [Facts(step.dtype, shape), statistics, statistics, Facts(step.dtype, shape)]


@rule("SkipGroupNorm", domain=MICROSOFT)
def _skip_group_norm(step: Step) -> list[Facts]:
    return [Facts(step.dtype, step.inputs[0].shape)] * 2


@rule("BiasDropout", domain=MICROSOFT)
def _bias_dropout(step: Step) -> list[Facts]:
    return [Facts(dtype, step.inputs[0].shape) for dtype in (step.dtype, "bool")]


@rule("BiasSplitGelu", domain=MICROSOFT)
def _split_gelu(step: Step) -> Facts:
    *leading, hidden = step.ranked(0, 1)
    return Facts(step.dtype, (*leading, floordiv(hidden, 2)))


@rule("EmbedLayerNormalization QEmbedLayerNormalization", domain=MICROSOFT)
def _embed_layer_norm(step: Step) -> list[Facts]:
    batch, length = step.ranked(0, 2, 2)
    is_quantized = step.node.op_type.startswith("Q")
    if is_quantized or not step.has(8):
        step.require("at_most", step.side(0, 1), step.side(3, 0), "number of rows indexed")
    dtype = "float32" if is_quantized else step.inputs[2].dtype
    embedded = Facts(dtype, (batch, length, step.ranked(2, 2, 2)[1]))
    return [embedded, Facts("int32", (batch,)), embedded]


@rule("FusedMatMul TransposeMatMul", domain=MICROSOFT)
def _fused_matmul(step: Step) -> Facts:
    operands = []
    for position, letter in enumerate("AB"):
        shape = list(step.shape(position))
        if len(shape) > 2 and step.attribute(f"transBatch{letter}"):
            shape = [*shape[1:-1], shape[0], shape[-1]]
        if len(shape) > 1 and step.attribute(f"trans{letter}"):
            shape[-2:] = shape[-1], shape[-2]
        operands.append(Facts(step.dtype, tuple(shape)))
    return Facts(step.dtype, product_shape(Step(step.inference, step.node, operands)))


@rule("DynamicQuantizeMatMul GemmFastGelu", domain=MICROSOFT)
def _float_matmul(step: Step) -> Facts:
    return Facts(step.dtype, product_shape(step))


@rule("MatMulInteger16", domain=MICROSOFT)
def _wide_integer_matmul(step: Step) -> Facts:
    is_unsigned = all(facts.dtype == "uint16" for facts in step.inputs)
    return Facts("uint32" if is_unsigned else "int32", product_shape(step))


@rule("MatMulIntegerToFloat", domain=MICROSOFT)
def _integer_matmul(step: Step) -> Facts:
    return Facts(step.inputs[2].dtype, product_shape(step))


@rule("MatMulNBits MatMulBnb4", domain=MICROSOFT)
def _packed_matmul(step: Step) -> Facts:
    shape, sizes = step.ranked(0, 1), [step.attribute("K"), step.attribute("N")]
    inner, outer = sizes if step.attribute("transB", 1) else sizes[::-1]
    step.same(step.side(0, -1), Side(inner), "inner size")
    return Facts(step.dtype, (*shape[:-1], outer))


@rule("QGemm", domain=MICROSOFT)
def _quantized_gemm(step: Step) -> Facts:
    return Facts(step.inputs[8].dtype if step.has(8) else "float32", gemm_shape(step, 3, 6))


@rule("QLinearAdd QLinearMul", domain=MICROSOFT)
def _quantized_binary(step: Step) -> Facts:
    return Facts(step.dtype, broadcast_operands(step, (0, 3)))


@rule("QLinearWhere", domain=MICROSOFT)
def _quantized_where(step: Step) -> Facts:
    return Facts(step.inputs[1].dtype, broadcast_operands(step, (0, 1, 4)))


@rule("QLinearConcat", domain=MICROSOFT)
def _quantized_concat(step: Step) -> Facts:
    node = replace(step.node, inputs=step.node.inputs[2::3])
    operands = [Facts(facts.dtype, facts.shape) for facts in step.inputs[2::3]]
    return RULES["", "Concat"](Step(step.inference, node, operands))  # type: ignore[return-value]


@rule("QLinearGlobalAveragePool", domain=MICROSOFT)
def _quantized_global_pool(step: Step) -> Facts:
    shape = step.ranked(0, 3)
    channels = len(shape) - 1 if step.attribute("channels_last") else 1
    return Facts(step.dtype, tuple(d if at in (0, channels) else 1 for at, d in enumerate(shape)))


@rule("GatherBlockQuantized", domain=MICROSOFT)
def _gather_quantized(step: Step) -> Facts:
    shape = list(step.ranked(0, 2))
    axis = step.axis(step.attribute("gather_axis", 0), len(shape))
    if step.dtype is None:
        raise UndecidedError("its table's dtype is unknown")
    if step.dtype == "uint8":  # Several elements share a byte.
        shape[-1] = shape[-1] * (8 // step.attribute("bits", 4))
    return Facts(step.inputs[2].dtype, (*shape[:axis], *step.shape(1), *shape[axis + 1 :]))


@rule("ExpandDims", domain=MICROSOFT)
def _expand_dims(step: Step) -> Facts:
    return RULES["", "Unsqueeze"](step)  # type: ignore[return-value]


@rule("Pad", domain=MICROSOFT)
def _pad(step: Step) -> Facts:
    return RULES["", "Pad"](step)  # type: ignore[return-value]


@rule("MaxpoolWithMask", domain=MICROSOFT)
def _masked_pool(step: Step) -> Facts:
    return RULES["", "MaxPool"](step)[0]  # type: ignore[index]


@rule("Unique", domain=MICROSOFT)
def _unique(step: Step) -> list[Facts]:
    found = (step.from_data(0),)
    return [Facts(step.dtype, found), Facts("int64", step.ranked(0, 1, 1)), Facts("int64", found)]


@rule("MurmurHash3", domain=MICROSOFT)
def _hash(step: Step) -> Facts:
    return Facts("uint32" if step.attribute("positive", 1) else "int32", step.inputs[0].shape)


@rule("CropAndResize", domain=MICROSOFT)
def _crop_and_resize(step: Step) -> Facts:
    regions, channels = step.ranked(1, 2, 2)[0], step.ranked(0, 4, 4)[1]
    return Facts(step.dtype, (regions, channels, *(step.values(3) or ())))


@rule("DynamicTimeWarping", domain=MICROSOFT)
def _time_warping(step: Step) -> Facts:
    return Facts("int32", (2, step.from_data(1)))


@rule("UnfoldTensor", domain=MICROSOFT)
def _unfold(step: Step) -> Facts:
    shape, size = list(step.shape()), step.attribute("size")
    axis = step.axis(step.attribute("dim", -1), len(shape))
    step.require("at_least", step.side(0, axis), Side(size))
    shape[axis] = floordiv(shape[axis] - size, step.attribute("step", 1)) + 1
    return Facts(step.dtype, (*shape, size))


@rule("CDist", domain=MICROSOFT)
def _distances(step: Step) -> Facts:
    return Facts(step.dtype, (step.ranked(0, 2, 2)[0], step.ranked(1, 2, 2)[0]))


@rule("Tokenizer", domain=MICROSOFT)
def _tokenize(step: Step) -> Facts:
    shape = step.ranked(0, 1, 2)
    return Facts("string", (*shape, step.from_data(len(shape))))
