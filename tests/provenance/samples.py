"""One or more small nodes for each element rule. A shape stands for random floats."""

import numpy as np

from onnxscope.graph.analysis import ops

MS = "com.microsoft."
IMAGE, SEQUENCE, MATRIX = (2, 4, 5, 6), (2, 3, 8), (3, 4)
HEADS = (1, 2, 3, 16)


def integers(shape, dtype="uint8", high=256):
    return lambda rng: rng.integers(high, size=shape).astype(dtype)


def between(low, high, shape=MATRIX):
    return lambda rng: rng.uniform(low, high, shape).astype("float32")


def flags(rng):
    return rng.random(MATRIX) < 0.5


def with_zeros(shape):
    return lambda rng: (rng.normal(size=shape) * (rng.random(shape) < 0.4)).astype("float32")


def named(family):
    return sorted(f"{domain}.{op}".lstrip(".") for domain, op in family.ops)


SCALE, POINT = np.float32(0.02), np.uint8(128)
QUANTIZED = [integers((1, 2, 4, 4)), SCALE, POINT]
BYTES = [integers(MATRIX), SCALE, POINT]
WEIGHT_BYTES = [integers((4, 5)), SCALE, POINT]
FILTER_BYTES = [integers((3, 2, 2, 2)), SCALE, POINT]
WIDE = [np.float32(0.2), POINT]
WHOLE = [integers(MATRIX, "uint32", 8), integers((4,), "uint32", 8)]
CACHE = [(1, 1, 2, 16), (1, 1, 2, 16)]
LENGTHS = [np.int32([4]), np.int32(5)]
IDS, SEGMENTS = np.int32([[3, 0, 2]]), np.int32([[0, 1, 1]])

# (The op with its attributes, its operands, and how many outputs it has if not one.) Shapes and
# functions are fed, and arrays are stored. None leaves an operand out.
_SPECIAL_UNARY = {
    "Acosh": ("Acosh", [between(1.5, 3)]),
    "BitwiseNot": ("BitwiseNot", WHOLE[:1]),
    "Cast": ("Cast<to=7>", [MATRIX]),
    "CastLike": ("CastLike", [MATRIX, np.int32(0)]),
    "Clip": ("Clip", [MATRIX, np.float32(-0.5), np.float32(0.5)]),
    "Not": ("Not", [flags]),
}
_SPECIAL_BROADCAST = {
    # Where two operands each decide a result alone, changing one moves nothing. So no ties.
    "And": ("And", [flags, np.array(True)]),
    "Or": ("Or", [np.array(False), flags]),
    "Xor": ("Xor", [flags, flags]),
    "BitwiseXor": ("BitwiseXor", WHOLE),
    "BitwiseAnd": ("BitwiseAnd", [lambda rng: WHOLE[0](rng) | 1, np.uint32(5)]),
    "BitwiseOr": ("BitwiseOr", WHOLE),
    "BitShift": ('BitShift<direction="LEFT">', [lambda rng: WHOLE[0](rng) | 1, WHOLE[1]]),
    "Equal": ("Equal", [flags, flags]),
    "Mod": ("Mod<fmod=1>", [between(2, 9), between(1, 2, (4,))]),
    "Pow": ("Pow", [between(2, 3), (4,)]),
    "Where": ("Where", [flags, MATRIX, (4,)]),
}
SAMPLES = [
    *(_SPECIAL_UNARY.get(op, (op, [between(0.1, 0.9)])) for op in named(ops.UNARY_OPS)),
    *(_SPECIAL_BROADCAST.get(op, (op, [MATRIX, (4,)])) for op in named(ops.BROADCAST_OPS)),
    *(
        (f"{op}<keepdims=0>", [between(0.1, 3, IMAGE), np.array([1, -1])])
        for op in named(ops.REDUCE_OPS)
    ),
    ("ReduceProd", [np.float32([[9, 0, 2], [0, -5, 1]]), np.array([1])]),
    ("Mul", [with_zeros(MATRIX), between(1, 2, ())]),
    ("Mul", [MATRIX, np.float32(0)]),
    ("PRelu", [MATRIX, between(5, 9, (4,))]),
    (MS + "BiasGelu", [MATRIX, (4,)]),
    ("Dropout", [MATRIX]),
    ("CumSum<reverse=1, exclusive=1>", [MATRIX, np.array(1)]),
    ("TopK<axis=1>", [IMAGE, np.array([2])], 2),
    ("OneHot", [integers((3,), "int64", 2), np.array(2), np.float32([0, 1])]),
    ("Unique", [MATRIX]),
    (MS + "Unique", [(6,)], 3),
    *((f"ai.onnx.ml.{op}", [MATRIX]) for op in ("Binarizer", "Scaler<scale=[2.0], offset=[1.0]>")),
    (
        "ai.onnx.ml.LabelEncoder<keys_int64s=[0,1], values_int64s=[5,6]>",
        [integers((4,), "int64", 2)],
    ),
    ("ai.onnx.ml.Imputer<imputed_value_floats=[1.0], replaced_value_float=0.0>", [MATRIX]),
    ('ai.onnx.ml.Normalizer<norm="L2">', [MATRIX]),
    ("ai.onnx.ml.OneHotEncoder<cats_int64s=[0,1]>", [integers((4,), "int64", 2)]),
    ("ai.onnx.ml.ArrayFeatureExtractor", [MATRIX, np.array([3, 1])]),
    (
        'ai.onnx.ml.CategoryMapper<cats_int64s=[0,1], cats_strings=["a","b"]>',
        [integers((4,), "int64", 2)],
    ),
    (
        """ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],
        nodes_featureids=[2,0,0], nodes_values=[0.0,0.0,0.0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"],
        nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], target_treeids=[0,0],
        target_nodeids=[1,2], target_ids=[0,0], target_weights=[1.0,2.0]>""",
        [MATRIX],
    ),
    # Moves.
    *(
        (op, [IMAGE])
        for op in ("Identity", "Flatten", "Transpose<perm=[2,0,3,1]>", "Trilu", MS + "Trilu")
    ),
    ("Reshape", [IMAGE, np.array([6, -1])]),
    ("Squeeze", [(3, 1, 4)]),
    ("Unsqueeze", [MATRIX, np.array([1])]),
    (MS + "ExpandDims", [MATRIX, np.int32(1)]),
    ("Expand", [(3, 1), np.array([2, 3, 4])]),
    ("Tile", [MATRIX, np.array([2, 3])]),
    ("Concat<axis=-1>", [MATRIX, (3, 2)]),
    ("Split<axis=1>", [IMAGE, np.array([1, 3])], 2),
    ("Slice", [IMAGE, *np.array([[-1], [-99], [3], [-2]])]),
    ("Gather<axis=1>", [IMAGE, np.array([[3, -2]])]),
    ("GatherElements<axis=1>", [MATRIX, np.array([[3], [-2], [0]])]),
    *((op, [IMAGE, np.array([[1, -1], [0, 2]])]) for op in ("GatherND", MS + "GatherND")),
    *((f'{op}<mode="reflect">', [MATRIX, np.array([1, 2, 0, 1])]) for op in ("Pad", MS + "Pad")),
    ("CenterCropPad", [MATRIX, np.array([2, 6])]),
    ("Compress<axis=0>", [MATRIX, np.array([True, False, True])]),
    ("DepthToSpace<blocksize=2>", [IMAGE]),
    ("SpaceToDepth<blocksize=2>", [(1, 2, 4, 4)]),
    ("ReverseSequence", [MATRIX, np.array([3, 2, 1, 3])]),
    ("ScatterND", [MATRIX, np.array([[2]]), (1, 4)]),
    *(
        (f'ScatterElements<reduction="{how}">', [(2, 2), np.array([[0, 1], [0, 1]]), (2, 2)])
        for how in ("none", "add", "mul", "max", "min")
    ),
    *(
        (
            f'Resize<mode="{mode}", coordinate_transformation_mode="{coordinates}">',
            [(5, 6), None, None, np.array([3, 11])],
        )
        for mode in ("nearest", "linear", "cubic")
        for coordinates in ("half_pixel", "asymmetric", "align_corners")
    ),
    # Products and windows.
    ("MatMul", [with_zeros((2, 1, 3, 4)), with_zeros((5, 4, 2))]),
    ("MatMul", [(4,), (4, 3)]),
    ("Gemm<transA=1, transB=1>", [(4, 3), (5, 4), (5,)]),
    (MS + "FusedMatMul<transB=1>", [MATRIX, (5, 4)]),
    (MS + 'FusedGemm<activation="Tanh">', [MATRIX, (4, 5)]),
    ('Einsum<equation="bhqd,bhkd->bhqk">', [HEADS, HEADS]),
    ('Einsum<equation="...ij, ...jk">', [(2, 3, 4), (2, 4, 5)]),
    ('Einsum<equation="ii,ij,j->j">', [(3, 3), MATRIX, (4,)]),
    (
        "Conv<pads=[1,0,2,1], strides=[2,1], dilations=[1,2], group=2>",
        [IMAGE, with_zeros((6, 2, 3, 2))],
    ),
    ('Conv<auto_pad="SAME_LOWER", strides=[2,2]>', [IMAGE, (2, 4, 2, 3), (2,)]),
    (MS + 'FusedConv<activation="Tanh">', [IMAGE, (2, 4, 1, 1)]),
    (
        "ConvTranspose<pads=[1,0,0,1], strides=[2,3], dilations=[2,1], group=2>",
        [IMAGE, (4, 3, 2, 3), (6,)],
    ),
    ('ConvTranspose<auto_pad="SAME_UPPER", strides=[2,2]>', [IMAGE, (4, 1, 3, 3)]),
    ("ConvTranspose<output_shape=[10,12], strides=[2,2]>", [IMAGE, (4, 1, 3, 3)]),
    ("DeformConv", [(1, 1, 4, 4), (1, 1, 2, 2), (1, 8, 3, 3)]),
    *(
        (f"{op}<kernel_shape=[2,3], pads=[1,1,0,1], strides=[2,1]>", [IMAGE])
        for op in ("AveragePool", "LpPool", "MaxPool")
    ),
    ("MaxPool<kernel_shape=[2,2], dilations=[2,2], pads=[1,1,1,1], ceil_mode=1>", [IMAGE]),
    *((op, [IMAGE]) for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")),
    *((op, [IMAGE, between(-1, 1, (2, 3, 3, 2))]) for op in ("GridSample", MS + "GridSample")),
    ("RoiAlign", [IMAGE, np.float32([[0, 0, 3, 3]]), np.array([1])]),
    ("DFT", [(1, 8, 1)]),
    ("STFT", [(1, 16, 1), np.array(4), None, np.array(8)]),
    # Normalizations.
    *((op, [IMAGE]) for op in ("Softmax", "LogSoftmax<axis=1>", "Hardmax", "LpNormalization")),
    *((op, [IMAGE]) for op in ("MeanVarianceNormalization", "LRN<size=3>")),
    ("LayerNormalization", [SEQUENCE, (8,), (8,)], 3),
    *((op, [SEQUENCE, (8,)]) for op in ("RMSNormalization", "SimplifiedLayerNormalization")),
    ("BatchNormalization", [IMAGE, (4,), (4,), (4,), between(1, 2, (4,))]),
    *(
        (op, [IMAGE, (4,), (4,)])
        for op in ("InstanceNormalization", "GroupNormalization<num_groups=2>")
    ),
    (MS + "SkipLayerNormalization", [SEQUENCE, SEQUENCE, (8,), (8,)]),
    (MS + "SkipSimplifiedLayerNormalization", [SEQUENCE, SEQUENCE, (8,)]),
    # Recurrence and attention.
    *(
        (
            f'{op}<hidden_size=2, direction="bidirectional">',
            [SEQUENCE, (2, 2 * gates, 8), (2, 2 * gates, 2)],
            2,
        )
        for op, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))
    ),
    ("Attention<is_causal=1>", [HEADS] * 3),
    (MS + "Attention<num_heads=2, unidirectional=1>", [SEQUENCE, (8, 24), (24,)]),
    (MS + "MultiHeadAttention<num_heads=2>", [SEQUENCE] * 3),
    (
        MS + "GroupQueryAttention<num_heads=2, kv_num_heads=1>",
        [(1, 3, 32), (1, 3, 16), (1, 3, 16), *CACHE, *LENGTHS],
        3,
    ),
    (
        MS + "GroupQueryAttention<num_heads=2, kv_num_heads=1>",
        [(1, 3, 64), None, None, *CACHE, *LENGTHS],
        3,
    ),
    ("RotaryEmbedding", [HEADS, (5, 8), (5, 8), np.array([[4, 0, 2]])]),
    (MS + "RotaryEmbedding<interleaved=1>", [HEADS, np.array([[4, 0, 2]]), (5, 8), (5, 8)]),
    # Quantized ops.
    *((domain + "QuantizeLinear", [MATRIX, SCALE, POINT]) for domain in ("", MS)),
    *((domain + "DequantizeLinear", BYTES) for domain in ("", MS)),
    ("DynamicQuantizeLinear", [MATRIX], 3),
    (
        "MatMulInteger",
        [integers(MATRIX), integers((4, 5)), POINT, np.uint8([1, 50, 100, 150, 200])],
    ),
    ("ConvInteger", [QUANTIZED[0], FILTER_BYTES[0], POINT, POINT]),
    ("QLinearMatMul", [*BYTES, *WEIGHT_BYTES, *WIDE]),
    *((domain + "QLinearConv", [*QUANTIZED, *FILTER_BYTES, *WIDE]) for domain in ("", MS)),
    (MS + "QGemm", [*BYTES, *WEIGHT_BYTES]),
    (MS + "DynamicQuantizeMatMul", [MATRIX, *WEIGHT_BYTES]),
    (MS + "MatMulIntegerToFloat", [BYTES[0], WEIGHT_BYTES[0], SCALE, SCALE]),
    (MS + "MatMulNBits<K=32, N=3, bits=4, block_size=16>", [(2, 32), integers((3, 2, 8)), (3, 2)]),
    *((MS + op, [*BYTES, *BYTES, *WIDE]) for op in ("QLinearAdd", "QLinearMul")),
    *((MS + op, [*BYTES, SCALE, POINT]) for op in ("QLinearLeakyRelu", "QLinearSigmoid")),
    (MS + "QLinearSoftmax<opset=13>", [*BYTES, np.float32(1 / 256), np.uint8(0)]),
    (MS + "QLinearGlobalAveragePool", [*QUANTIZED, SCALE, POINT]),
    (MS + "QLinearAveragePool<kernel_shape=[2,2]>", [*QUANTIZED, SCALE, POINT]),
    (
        MS + "GatherBlockQuantized<bits=4, block_size=16>",
        [integers((5, 16)), np.array([[4, -2]]), (5, 2)],
    ),
    (MS + "EmbedLayerNormalization", [IDS, SEGMENTS, (4, 8), (3, 8), (2, 8), (8,), (8,)], 2),
]
