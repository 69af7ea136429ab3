import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

import onnxscope
from tests.support.models import FIXTURES, export_inputs, export_path, parse
from tests.support.toolchains import in_four_bit_qdq, in_static_qdq

ROWS = np.random.default_rng(0).normal(size=(60, 5)).astype(np.float32)


def parameters(model):
    counted = onnxscope.load(model).parameter_count
    assert onnxscope.check(model).inventory.parameters == counted
    return counted


def test_packed_weights_count_as_the_floats_that_they_stand_for():
    folder = FIXTURES / "toolchains"

    assert parameters(folder / "llama_int4.onnx") == parameters(folder / "llama_fp32.onnx")


def test_the_padding_of_a_packed_block_is_no_parameter():
    model = parse(
        """(float[1, 20] x) => (float[1, 3] y) {
            y = com.microsoft.MatMulNBits<K=20, N=3, bits=4, block_size=16>(x, w, scales)
        }""",
        domains=["com.microsoft"],
        w=np.zeros((3, 2, 8), np.uint8),
        scales=np.ones(6, np.float32),
    )

    assert parameters(model) == 60


@pytest.mark.parametrize("how", ["dynamic", "static", "four bits"])
def test_scales_and_zero_points_are_no_parameters(how, tmp_path):
    name = "bert_unbound_dim"
    model, quantized = onnx.load(export_path(name)), tmp_path / "int8.onnx"
    if how == "dynamic":
        quantize_dynamic(export_path(name), quantized, per_channel=True)
    else:
        static = how == "static"
        quantized = in_static_qdq(model, export_inputs(name)) if static else in_four_bit_qdq(model)

    # The static quantizer makes initializers of a few scalars, and copies a shared bias.
    slack = 0.01 if how == "static" else 0
    assert parameters(quantized) == pytest.approx(parameters(export_path(name)), rel=slack)


def test_a_forest_has_a_parameter_for_each_branch_and_leaf():
    forest = RandomForestRegressor(4, random_state=0).fit(ROWS, ROWS[:, 0])

    expected = sum(tree.tree_.node_count for tree in forest.estimators_)
    assert parameters(to_onnx(forest, ROWS)) == expected


def test_a_linear_model_keeps_its_parameters_in_attributes():
    assert parameters(to_onnx(LinearRegression().fit(ROWS, ROWS[:, 0]), ROWS)) == 6
