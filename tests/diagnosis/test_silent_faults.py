"""Faults that onnxruntime does not object to, and the designs that only look like them."""

import numpy as np
import pytest

import onnxscope
from tests.support.findings import blamed, only_finding
from tests.support.models import parse

X = np.random.default_rng(0).normal(size=(2, 12, 4)).astype(np.float32)
SIGNATURE = "(float[B,T,4] x) => (float[] y)"
NUMBERS = {f"i{n}": np.int64(n) for n in (0, 1, 2, 3)} | {"last": np.int64(-1)}
NUMBERS |= {f"v{n}": np.int64([n]) for n in (0, 1, 2, 4, 8)}


def reading(nodes):
    model = parse(f"{SIGNATURE} {{ h = Tanh(x) {nodes} }}", **NUMBERS)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model


@pytest.mark.parametrize(
    ("nodes", "start"),
    [
        ("a = Gather<axis=1>(h, i0) b = Gather<axis=1>(h, i1) y = Mul(a, b)", 2),
        ("a = Slice(h, v0, v4, v1) b = Slice(h, v4, v8, v1) y = Add(a, b)", 8),
        ("y = Slice(h, v0, v8, v1)", 8),
        (
            "y = Loop<body = g (int64 i, bool c) => (bool d, float[?,4] r) "
            '{ d = Identity(c) r = Gather<axis=1>(h, i) }>(i3, "")',
            3,
        ),
    ],
)
def test_the_end_of_an_axis_that_nothing_reads_is_a_warning(nodes, start):
    finding = only_finding(reading(nodes), {"x": X})

    assert (finding.kind, finding.severity) == ("unused_input", "warning")
    assert (blamed(finding), finding.facts["start"]) == (("input_dim", "x", 1), start)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Gather<axis=1>(h, i0)",
        "y = Gather<axis=1>(h, last)",
        "a = Gather<axis=1>(h, i0) b = Gather<axis=1>(h, last) y = Add(a, b)",
        "y = Slice(h, v0, v8, v1, v2)",
        "a = Gather<axis=2>(h, i0) b = Gather<axis=2>(h, i1) y = Add(a, b)",
        "s = Softmax<axis=1>(h) y = Slice(s, v0, v8, v1)",
    ],
)
def test_a_pooled_token_a_stride_or_a_mixed_axis_is_healthy(nodes):
    assert onnxscope.diagnose(reading(nodes), {"x": X}).findings == ()


def test_debug_reports_batch_statistics_as_check_does():
    model = parse(
        "(float[B,12,4] x) => (float[B,12,4] y) "
        "{ [norm] y, m, v = BatchNormalization<training_mode=1>(x, w, b, mean, var) }",
        **{name: np.ones(12, np.float32) for name in ("w", "b", "mean", "var")},
    )

    finding = only_finding(model, {"x": X})

    assert (finding.node, finding.kind) == ("norm", "nondeterministic")
    assert finding.message == onnxscope.check(model).findings[0].message


@pytest.mark.parametrize("inputs", [{"x": X}, None])
def test_debug_reports_a_frozen_dim_once(inputs):
    model = parse("(float[B,12,4] x) => (float[?,48] y) { y = Reshape(x, s) }", s=[2, 48])

    assert only_finding(model, inputs).sources[0].name == "s"


def test_a_fed_name_is_followed_to_the_constant_that_replaced_it():
    model = parse(
        "(float[B,T,4] x) => (float[B,?,4] y) { a, y = Split<axis=1>(x, sizes) }", sizes=[2, 3]
    )
    feeds = {"x": X, "lengths": np.array([5, 7])}

    finding = only_finding(model, feeds)

    assert [source.name for source in finding.sources] == ["lengths", "sizes"]
    assert finding.cause.startswith("the export baked") and finding.fix.edits == ()
    assert "new export" in onnxscope.fix(model, feeds).summary


def test_a_feed_that_matches_no_constant_is_not_called_baked():
    model = parse("(float[B,12,4] x) => (float[B,48] y) { y = Reshape(x, s) }", s=[-1, 48])

    assert "baked" not in only_finding(model, {"x": X, "sizes": np.array([5, 7])}).cause


def test_a_bad_id_is_found_where_the_kernel_lets_it_pass():
    model = parse(
        "(int64[1,2] input_ids) => (float[1,2,32] y) { y = com.microsoft.GatherBlockQuantized"
        "<bits=4, block_size=32, gather_axis=0, quantize_axis=1>(w, input_ids, scales) }",
        domains=["com.microsoft"],
        w=np.full((10, 16), 0x3C, np.uint8),
        scales=np.ones((10, 1), np.float32),
    )

    finding = only_finding(model, {"input_ids": np.array([[1, 99]])})

    assert (finding.kind, blamed(finding)) == (
        "index_out_of_bounds",
        ("input", "input_ids", (0, 1)),
    )
