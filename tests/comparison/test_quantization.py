"""Blame and causes on quantized models, checked against what onnxruntime's quantizer does."""

import json

import numpy as np
import pytest
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.float16 import convert_float_to_float16

import onnxscope
from onnxscope.comparison import Comparison
from tests.comparison import conversions
from tests.comparison.faults import copy_of
from tests.comparison.quantized_models import (
    conv_net,
    detector,
    floats,
    snr_db,
    uneven_perceptron,
)
from tests.support.models import parse, plain_run


@pytest.mark.parametrize("activation", ["Relu(c1)", "Clip(c1, zero, six)"])
@pytest.mark.parametrize("quantizer", ["static_int8", "operator_int8"])
def test_a_relu_that_the_quantizer_folded_away_is_no_error(activation, quantizer):
    """The Conv takes the name of the Relu's output, and the next QuantizeLinear clamps at 0."""
    model, feeds = conv_net(activation)
    diff = onnxscope.compare(getattr(conversions, quantizer)(model, feeds), model, feeds)
    assert min(blame.own_snr_db for blame in diff.blame) > 20
    assert min(found.snr_db for found in diff.tensors.values()) > 20
    assert "clip" not in diff.findings[0].cause
    assert not any(tensor.is_clipped for tensor in diff.quantized)
    assert {blame.reference_node for blame in diff.blame if "Conv" in blame.op_type} == {
        "conv1",
        "conv2",
    }
    for name, found in diff.tensors.items():
        assert np.abs(diff.error(name)).max() == pytest.approx(found.max_abs, rel=1e-3)


def test_a_folded_relu_is_not_called_clipping_against_outputs_alone():
    model, feeds = conv_net()
    diff = onnxscope.compare(conversions.static_int8(model, feeds), plain_run(model, feeds), feeds)
    assert min(tensor.clipping_snr_db for tensor in diff.quantized) > 25


def test_a_dropped_relu_is_an_error_where_the_range_does_not_clamp():
    ends = "(float[1, 192] x) => (float[1, 192] y)"
    int8 = parse(
        f"{ends} {{ r = Neg(x) [q] q = QuantizeLinear(r, s, z) d = DequantizeLinear(q, s, z) y = Neg(d) }}",
        s=np.float32(1 / 32),
        z=np.int8(0),
    )
    fp32 = parse(f"{ends} {{ n = Neg(x) r = Relu(n) y = Neg(r) }}")
    diff = onnxscope.compare(int8, fp32, {"x": floats(1, 192)})
    assert diff.blame[0].node == "q" and diff.blame[0].own_snr_db < 3
    assert "Relu" in diff.findings[0].cause


def test_a_shared_name_is_no_proof():
    """Equalization scales a layer's channels, and folds the inverse into the next weight."""
    text = """(float[8, 16] x) => (float[8, 16] y) {
        [first] h = MatMul(x, a) r = Relu(h) [second] m = MatMul(r, b) y = Tanh(m) }"""
    a, b, scales = floats(16, 16), floats(16, 16, seed=2) / 16, np.exp(floats(16, seed=3))
    model, equalized = parse(text, a=a, b=b), parse(text, a=a * scales, b=b / scales[:, None])
    feeds = {"x": floats(8, 16, seed=1)}
    diff = onnxscope.compare(equalized, model, feeds)
    assert diff.match and {"h", "r"} <= set(diff.unmatched)
    quantized = onnxscope.compare(conversions.static_int8(equalized, feeds), model, feeds)
    assert min(blame.own_snr_db for blame in quantized.blame) > 15


def test_clipping_is_named():
    ends = "(float[1, 192] x) => (float[1, 192] y)"
    int8 = parse(
        f"{ends} {{ q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = Neg(d) }}",
        s=np.float32(1 / 255),
        z=np.uint8(0),
    )
    x = floats(1, 192)
    diff = onnxscope.compare(int8, parse(f"{ends} {{ y = Neg(x) }}"), {"x": x})
    assert "clips the input x" in diff.findings[0].cause
    assert diff.findings[0].fix.text.startswith("calibrate")
    (ranges,) = diff.quantized
    assert ranges.representable == pytest.approx((0, 1))
    assert ranges.observed == (x.min(), x.max())
    assert ranges.clipped == np.mean(np.abs(x - x.clip(0, 1)) > 0.5 / 255)
    assert ranges.snr_db == pytest.approx(snr_db(-plain_run(int8, {"x": x})["y"], x), abs=0.01)


@pytest.mark.parametrize("with_graph", [True, False])
@pytest.mark.parametrize(("factor", "cause"), [(0.1, "clips the input"), (60, "wastes its levels")])
def test_a_calibration_on_other_data_is_named(with_graph, factor, cause):
    model, feeds = conv_net()
    quantized = conversions.static_int8(model, {"x": feeds["x"] * np.float32(factor)})
    reference = model if with_graph else plain_run(model, feeds)
    finding = onnxscope.compare(quantized, reference, feeds).findings[0]
    assert cause in finding.cause and finding.fix.text.startswith("calibrate")


@pytest.mark.parametrize("quantizer", ["static_int8", "dynamic_int8", "operator_int8"])
def test_weight_channels_that_round_to_zero_are_named(quantizer):
    model, feeds = uneven_perceptron()
    diff = onnxscope.compare(getattr(conversions, quantizer)(model, feeds), model, feeds)
    weight = next(tensor for tensor in diff.quantized if tensor.source == "a")
    assert (weight.axis, weight.zero_channels) == (1, (0, 1, 2))
    assert weight.per_channel_snr_db > weight.snr_db


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("with_graph", [True, False])
def test_scores_that_share_a_scale_with_boxes_are_blamed_on_the_concat(axis, with_graph):
    model, feeds = detector(axis)
    quantized, expected = conversions.static_int8(model, feeds), plain_run(model, feeds)
    assert not plain_run(quantized, feeds)["y"].take([4, 5, 6], axis).any()
    diff = onnxscope.compare(quantized, model if with_graph else expected, feeds)
    worst, finding = diff.tensors["y"].worst_slice, diff.findings[0]
    assert diff.tensors["y"].snr_db > 35 and (worst.axis, worst.zeroed) == (axis, (4, 5, 6))
    assert finding.node == "y_QuantizeLinear" and "rounds to 0" in finding.cause
    assert "operands of join separate outputs" in finding.fix.text
    spared = conversions.static_int8(model, feeds, nodes_to_exclude=["join"])
    assert not onnxscope.compare(spared, model, feeds).tensors["y"].hides


def test_a_loose_tolerance_does_not_hide_a_dead_slice():
    model, feeds = detector(1)
    quantized = conversions.static_int8(model, feeds)
    diff = onnxscope.compare(quantized, model, feeds, atol=50, outputs_only=True)
    assert diff.match and "all zeros at indices 4 to 6" in diff.findings[0].message


def test_rounding_again_to_the_same_levels_is_not_blamed():
    text = "(float[4, 16] x) => (float[16, 4] y) { m = MatMul(x, a) t = Transpose(m) y = MatMul(a, t) }"
    model, feeds = parse(text, a=floats(16, 16)), {"x": floats(4, 16, seed=1)}
    diff = onnxscope.compare(conversions.static_int8(model, feeds), model, feeds)
    assert diff.graph.has_node("t_QuantizeLinear")
    blamed = {blame.node for blame in diff.blame}
    assert "m_QuantizeLinear" in blamed and "t_QuantizeLinear" not in blamed


def test_effects_are_what_an_override_of_the_reference_gives():
    model, feeds = conv_net()
    diff = onnxscope.compare(conversions.static_int8(model, feeds), model, feeds)
    effects = [blame.effect_snr_db for blame in diff.blame]
    assert len(effects) > 4 and effects == sorted(effects)
    blame, reference = next(b for b in diff.blame if b.node == "conv2"), diff.reference_run
    own = diff.run.override({"r1_DequantizeLinear_Output": reference["r1"]})["r2"].clip(0)
    alone = reference.override({"r2": own})["y"]
    assert blame.effect_snr_db == pytest.approx(snr_db(alone, reference["y"]), abs=0.01)


def test_a_flipped_answer_is_reported_and_survives_json():
    model = parse("(float[2, 3] x) => (float[2, 3] logits) { logits = Identity(x) }")
    x, expected = np.float32([[3, 1, 0], [0, 1, 1.1]]), np.float32([[3, 1, 0], [0, 1.1, 1]])
    diff = onnxscope.compare(model, {"logits": expected}, {"x": x})
    assert "argmax 1 -> 2 at [1]; top-1 agrees in 1 of 2" in str(diff)
    model, feeds = conv_net()
    for found in (diff, onnxscope.compare(conversions.static_int8(model, feeds), model, feeds)):
        data = json.loads(json.dumps(found.to_dict(), allow_nan=False))
        again = Comparison.from_dict(data, found.run, found.reference_slots)
        assert (again.tensors, again.quantized) == (found.tensors, found.quantized)


@pytest.mark.parametrize("is_masked", [True, False])
def test_a_dynamic_scale_does_not_hide_a_missing_mask(is_masked):
    kept = "Mul(h, m)" if is_masked else "Identity(h)"
    model = parse(
        f"""(float[batch, n, 8] x, float[batch, n] mask) => (float[batch, 8] y) {{
        h = MatMul(x, a) m = Unsqueeze(mask, last) k = {kept}
        [pool] y = ReduceSum<keepdims = 0>(k, one) }}""",
        a=floats(8, 8),
        last=[2],
        one=[1],
    )
    feeds = {"x": floats(2, 5, 8, seed=1), "mask": np.float32([[1] * 5, [1, 1, 1, 0, 0]])}
    finding = onnxscope.compare(conversions.dynamic_int8(model), "rows", feeds).findings[0]
    assert finding.op_type == ("DynamicQuantizeLinear" if is_masked else "ReduceSum")
    assert ("the mask is sound" in str(finding)) == is_masked
    assert ("static quantization" in str(finding)) == is_masked


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("is_symmetric", [True, False])
def test_a_packed_weight_has_the_error_that_onnxruntime_gives_it(bits, is_symmetric):
    weight, feeds = floats(80, 24), {"x": np.eye(80, dtype=np.float32)}  # Its last block is short.
    model = parse("(float[80, 80] x) => (float[80, 24] y) { [mm] y = MatMul(x, w) }", w=weight)
    quantizer = MatMulNBitsQuantizer(copy_of(model), bits, 32, is_symmetric)
    quantizer.process()

    diff = onnxscope.compare(quantizer.model.model, model, feeds)

    [found], decoded = diff.quantized, plain_run(quantizer.model.model, feeds)["y"]
    assert found.snr_db == pytest.approx(snr_db(decoded, weight), abs=0.5)
    assert f"w to {bits} bits" in diff.findings[0].cause


@pytest.mark.parametrize("has_graph", [True, False])
def test_a_bias_that_saturates_int32_is_named(has_graph):
    weight = floats(8, 4, 1, 1)
    weight[5] *= 1e-9
    model = parse(
        "(float[1, 4, 6, 6] x) => (float[1, 8, 6, 6] y) { [conv] y = Conv(x, w, b) }",
        w=weight,
        b=np.full(8, 2, np.float32),
    )
    feeds = {"x": floats(1, 4, 6, 6, seed=1)}
    reference = model if has_graph else plain_run(model, feeds)

    def cause(is_left_alone):
        options = {"QDQDisableWeightAdjustForInt32Bias": is_left_alone}
        int8 = conversions.static_int8(model, feeds, per_channel=True, extra_options=options)
        return onnxscope.compare(int8, reference, feeds).findings[0].cause

    assert "end of int32, at index 5" in cause(True)
    assert "int32" not in cause(False)


def test_casts_between_two_blocked_nodes_are_named():
    model = parse(
        """(float[4, 8] x) => (float[4, 8] y) {
            [first] a = Neg(x)  [square] b = Mul(a, a)  [root] c = Sqrt(b)  [last] y = Neg(c)
        }"""
    )
    half = convert_float_to_float16(
        copy_of(model), keep_io_types=True, node_block_list=["square", "root"]
    )

    finding = onnxscope.compare(half, model, {"x": 400 * floats(4, 8)}).findings[0]

    assert finding.op_type == "Cast" and "remove both" in finding.fix.text
