"""onnxruntime runs each of these, so none may be called broken."""

import ml_dtypes
import numpy as np
import pytest

import onnxscope
from tests.support.models import parse, plain_run


def assert_healthy(model, feeds):
    expected = plain_run(model, feeds, optimize=True)
    report = onnxscope.diagnose(model, feeds)
    assert report.ok
    for name, value in expected.items():
        np.testing.assert_allclose(report.run[name], value, rtol=1e-5)
    assert onnxscope.check(model, target="onnxruntime").ok
    assert onnxscope.sweep(model, [feeds]).ok


@pytest.mark.parametrize("shape", [(512, 512), (511, 513)])
@pytest.mark.parametrize("dtype", ["int4", "uint4", "float8_e4m3fn", "bfloat16"])
def test_a_large_weight_of_a_narrow_dtype(dtype, shape):
    widen = "Cast<to=1>(w)" if dtype == "bfloat16" else "DequantizeLinear(w, s)"
    weight = np.random.default_rng(0).integers(0, 8, shape).astype(getattr(ml_dtypes, dtype))
    text = f"(float s) => (float[?, ?] y) {{ t = {widen}  y = Mul(t, s) }}"
    assert_healthy(parse(text, opset=21, w=weight), {"s": np.array(2, np.float32)})


@pytest.mark.parametrize(("is_input", "ir_version"), [(False, 10), (True, 10), (True, 3)])
def test_a_large_initializer_that_nothing_reads(is_input, ir_version):
    inputs = "float[2] x, float[200, 200] unused" if is_input else "float[2] x"
    text = f"({inputs}) => (float[2] y) {{ y = Relu(x) }}"
    model = parse(text, opset=8, ir_version=ir_version, unused=np.ones((200, 200), np.float32))
    assert_healthy(model, {"x": np.ones(2, np.float32)})


def test_a_large_initializer_that_only_a_branch_reads():
    text = """(bool c) => (float[200, 200] y) {
        y = If<then_branch = a() => (float[200, 200] t) { t = Neg(w) },
               else_branch = b() => (float[200, 200] e) { e = Abs(w) }>(c) }"""
    assert_healthy(parse(text, w=np.ones((200, 200), np.float32)), {"c": np.array(True)})


def test_a_large_operand_that_holds_sizes():
    text = """(float[9000] x) => (float[9000] y) {
        parts = SplitToSequence(x, sizes)  y = ConcatFromSequence<axis=0>(parts) }"""
    assert_healthy(parse(text, sizes=np.ones(9000, np.int64)), {"x": np.ones(9000, np.float32)})


def test_constant_nodes_that_share_a_name():
    text = """(float x) => (float y) {
        p = Constant<value_float=1.0>()  q = Constant<value_float=2.0>()  y = Sum(x, p, q) }"""
    model = parse(text)
    for node in model.graph.node:
        node.name = "twin"
    assert_healthy(model, {"x": np.array(1, np.float32)})
