"""Sizes that are frozen, designed, empty, or that run only by accident."""

import numpy as np
import pytest

import onnxscope
from onnxscope.graph.io.writing import to_proto
from tests.support.findings import blamed, only_finding
from tests.support.models import case_files, parse, plain_run


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(
    "name",
    [
        "cluster_count_baked",
        "grid_batch_baked",
        "state_axis_left_fixed",
        "fused_attention_bias_not_expanded",
    ],
)
def test_a_repaired_case_gives_what_its_source_model_gives(name):
    model, inputs = case_files(name)

    got = plain_run(to_proto(onnxscope.fix(model, inputs).graph), dict(np.load(inputs)))

    assert onnxscope.diagnose(model, inputs).findings[0].fix.kind == "repair"
    for output, expected in np.load(model.with_name("expected_outputs.npz")).items():
        np.testing.assert_allclose(got[output], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("text_line_too_tall", "from 33 to 80"),
        ("recording_past_relative_table", "at most 80"),
        ("chunk_too_long_for_a_squeeze", "to 639"),
        ("no_detections", "kept no box"),
    ],
)
def test_a_case_says_what_decided_the_size(name, words):
    assert words in only_finding(*case_files(name)).cause


def test_a_size_that_passes_by_a_broadcast_is_no_limit():
    limits = onnxscope.infer_shapes(case_files("recording_past_relative_table")[0]).limits

    assert limits["frames"].max == 80


def test_a_gate_that_is_pooled_to_1_may_broadcast():
    nodes = "g = MaxPool<kernel_shape = [4], strides = [4]>(x) y = Mul(x, g)"
    limits = onnxscope.infer_shapes(parse(f"(float[1, 2, N] x) => (y) {{ {nodes} }}")).limits["N"]

    assert (limits.min, limits.max) == (4, 7)


def test_a_length_beside_a_minus_one_is_frozen_although_other_lengths_run():
    model = parse("(float[S, 24] x) => (y) { y = Reshape(x, c) }", c=[9, -1, 8])

    assert plain_run(model, {"x": noise(12, 24)})["y"].shape == (9, 4, 8)
    assert onnxscope.infer_shapes(model).limits["S"].frozen == 9
    assert blamed(only_finding(model, {"x": noise(11, 24)}))[:2] == ("constant", "c")
    mended = to_proto(onnxscope.fix(model, {"x": noise(12, 24)}).graph)
    assert plain_run(mended, {"x": noise(12, 24)})["y"].shape == (12, 3, 8)


@pytest.mark.parametrize("target", [[-1, 4, 24], [3, -1, 24]])
def test_a_length_that_is_cut_into_windows_is_not_frozen(target):
    model = parse("(float[S, 24] x) => (y) { y = Reshape(x, c) }", c=target)

    assert onnxscope.infer_shapes(model).limits["S"].max is None


def scattered(then, outputs="y"):
    nodes = f'sums = ScatterElements<reduction = "add">(buffer, ids, x) {then}'
    text = f"(float[N] x, int64[N] ids) => ({outputs}) {{ {nodes} }}"
    return parse(text, buffer=np.zeros(3, np.float32), w=noise(3, 2))


@pytest.mark.parametrize(
    ("then", "ids"),
    [
        ("y = Gather(sums, ids)", [0, 1, 2, 9, 1]),
        ("y = Gather(sums, ids)", [1, 2, 3, 3, 1]),
        ("y = MatMul(sums, w)", [0, 1, 2, 3, 1]),
    ],
)
def test_a_stray_id_or_a_count_that_a_weight_needs_is_the_inputs_fault(then, ids):
    finding = only_finding(scattered(then), {"x": noise(5), "ids": np.array(ids)})

    assert blamed(finding)[:2] == ("input", "ids")


@pytest.mark.parametrize(
    ("then", "outputs"), [("y = Add(sums, x)", "y"), ("y = Relu(sums)", "float[N] y")]
)
def test_a_buffer_with_a_row_for_each_element_follows_that_dim(then, outputs):
    model, feeds = scattered(then, outputs), {"x": noise(5), "ids": np.array([0, 3, 3, 1, 0])}

    assert blamed(onnxscope.diagnose(model, feeds).findings[0])[:2] == ("constant", "buffer")
    assert plain_run(to_proto(onnxscope.fix(model, feeds).graph), feeds)["y"].shape == (5,)


@pytest.mark.parametrize(
    "last", ["y = ArgMax(kept)", "y, at = TopK(kept, one)", "y = Gather(kept, zero)"]
)
def test_an_empty_tensor_is_followed_to_the_filter_that_found_nothing(last):
    nodes = f"big = Greater(x, limit) [filter] kept = Compress(x, big) {last}"
    model = parse(f"(float[N] x) => (y) {{ {nodes} }}", limit=np.float32(9), one=[1], zero=0)

    finding = only_finding(model, {"x": noise(5)})

    assert blamed(finding)[:2] == ("node", "filter")
    assert "nothing" in finding.cause


def test_a_squeeze_is_blamed_for_dropping_the_only_thing_that_was_found():
    nodes = """big = Greater(x, limit) at = NonZero(big) [drop] flat = Squeeze(at)
        kept = Gather(x, flat) y = Concat<axis = 0>(kept, x)"""
    model = parse(f"(float[N] x) => (y) {{ {nodes} }}", limit=np.float32(1))

    finding = only_finding(model, {"x": np.float32([0, 2, 0])})

    assert blamed(finding)[:2] == ("node", "drop")
    assert "exactly one" in finding.cause


def test_a_dilated_pool_gets_the_size_that_runs_or_none():
    pool = 'y = MaxPool<kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER">(x)'
    model = parse(f"(float[1, 1, 8] x) => (y) {{ {pool} }}")

    size = onnxscope.infer_shapes(model)["y"].shape[2]

    assert (
        not isinstance(size, int) or size == plain_run(model, {"x": noise(1, 1, 8)})["y"].shape[2]
    )


def test_a_static_batch_is_freed_through_a_flattening_reshape():
    text = "(float[1, 4, 1, 1] x) => (float[1, 3] y) { f = Reshape(x, c) y = MatMul(f, w) }"
    x, w = noise(2, 4, 1, 1), noise(4, 3)

    mended = onnxscope.fix(parse(text, c=[1, -1], w=w), {"x": x}).graph

    np.testing.assert_allclose(onnxscope.run(mended, {"x": x})["y"], x.reshape(2, 4) @ w, atol=1e-5)
