import numpy as np
import pytest

import onnxscope
from tests.repairs.converters import named
from tests.support.models import parse

X = np.random.default_rng(0).normal(size=(5, 3, 4)).astype("float32")


def test_the_batch_is_the_dim_that_is_named_so():
    text = "(float[time, batch_size, 4] x) => (y) { y = Softmax<axis = %d>(x) }"

    along_time, along_batch = (onnxscope.compare(parse(text % a), "rows", {"x": X}) for a in (0, 1))

    assert not along_time.findings
    assert along_batch.findings


@pytest.mark.parametrize("order", ["[0, 1, 2]", "[1, 0, 2]"])
def test_a_leak_is_named_where_the_batch_is_merged_with_another_dim(order):
    text = f"""(float[B, S, 4] x) => (y) {{ turned = Transpose<perm = {order}>(x)
        flat = Flatten<axis = 2>(turned) bent = Tanh(flat) mean = ReduceMean(bent)
        leak = Sub(bent, mean) size = Shape(turned) y = Reshape(leak, size) }}"""

    diff = onnxscope.compare(named(parse(text)), "rows", {"x": X})

    assert diff.findings[0].node == "leak"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Relu(x) y = ReduceSum<keepdims = 0>(a)", "No output has one part for each row"),
        ("y = RandomNormalLike(x)", "draws random numbers"),
    ],
)
def test_rows_that_cannot_be_compared_are_neither_a_match_nor_a_leak(body, message):
    with pytest.raises(onnxscope.OnnxscopeError, match=message):
        onnxscope.compare(parse(f"(float[B, S, 4] x) => (y) {{ {body} }}"), "rows", {"x": X})
