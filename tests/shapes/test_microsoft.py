"""onnxruntime's own ops, against its CPU kernels."""

import numpy as np
import pytest

from tests.shapes.judge import assert_resolved, ones
from tests.support.models import parse

STORED = {
    "gamma": np.ones(32, np.float32),
    "qkv": np.ones((32, 96), np.float32),
    "qkv_bias": np.ones(96, np.float32),
    "packed": np.ones((6, 1, 16), np.uint8),
    "scales": np.ones(6, np.float32),
    "table": np.ones((64, 32), np.float32),
    "packed_table": np.ones((5, 16), np.uint8),
    "table_scales": np.ones((5, 1), np.float32),
    "waves": np.ones((64, 8), np.float32),
    "scale": np.float32(1),
    "zero": np.uint8(0),
    "last": [2],
    "front": [0],
    "one": np.int32(1),
}
IDS = "row = ReduceMean<keepdims = 0>(x, last)  ids = Cast<to = 6>(row)"
QUANTIZED = "q = QuantizeLinear(x, scale, zero)"
NODES = [
    "y, k, v = $MultiHeadAttention<num_heads = 2>(x, x, x, , , , past, past)",
    """cache = Unsqueeze(past, front)  both = Concat<axis = 0>(cache, cache)
    y, present = $Attention<num_heads = 2, unidirectional = 1>(x, qkv, qkv_bias, , both)""",
    """old = Shape<start = 2, end = 3>(past)  new = Shape<start = 1, end = 2>(x)
    sum = Add(old, new)  total = Cast<to = 6>(sum)  end = Sub(total, one)
    rows = Shape<end = 1>(x)  ends = Expand(end, rows)
    y, k, v = $GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(x, x, x, past, past, ends, total)""",
    "y, , , sum = $SkipLayerNormalization(x, x, gamma)",
    "y, , , sum = $SkipSimplifiedLayerNormalization(x, x, gamma)",
    "y, spread = SimplifiedLayerNormalization<epsilon = 0.1>(x, gamma)",
    "y = $RotaryEmbedding(x, front, waves, waves)",
    "y = $MatMulNBits<K = 32, N = 6, bits = 4, block_size = 32>(x, packed, scales)",
    "y = $FusedMatMul<transB = 1>(x, x)",
    f"{IDS} y, mask = $EmbedLayerNormalization(ids, , table, table, , gamma, gamma, ids)",
    f"{IDS} y = $GatherBlockQuantized<block_size = 32>(packed_table, ids, table_scales)",
    f"""{QUANTIZED} sum = $QLinearAdd(q, scale, zero, q, scale, zero, scale, zero)
    both = $QLinearConcat<axis = 1>(scale, zero, q, scale, zero, sum, scale, zero)
    pooled = $QLinearAveragePool<kernel_shape = [3], strides = [2]>(both, scale, zero, scale, zero)
    mean = $QLinearGlobalAveragePool(pooled, scale, zero, scale, zero)
    y = DequantizeLinear(mean, scale, zero)""",
]


@pytest.mark.parametrize("nodes", NODES)
def test_shapes_agree_with_the_kernel(nodes):
    text = nodes.replace("$", "com.microsoft.")
    signature = "(float[batch, length, 32] x, float[batch, 2, past_length, 16] past) => (float[] y)"
    model = parse(f"{signature} {{ {text} }}", domains=["com.microsoft"], **STORED)

    sizes = [(2, 5, 0), (3, 1, 4), (1, 2, 7)]
    shapes = assert_resolved(model, *(ones(x=(b, n, 32), past=(b, 2, p, 16)) for b, n, p in sizes))

    assert list(shapes.symbols) == ["batch", "length", "past_length"]
