import numpy as np
import pytest

import onnxscope
from tests.support.models import parse, plain_run

RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.random((1, 3, 6, 6), np.float32) * np.float32([1, 0.5, 0.2])[:, None, None]
CLASSIFIER = parse(
    """(float[1, 3, 6, 6] x) => (float[1, 5] y) {
        a = Conv(x, w)  b = Relu(a)  c = GlobalMaxPool(b)  y = Flatten(c)
    }""",
    w=RANDOM.standard_normal((5, 3, 3, 3), np.float32),
)


def only_finding(model, expected, feeds):
    (finding,) = onnxscope.compare(model, {"y": expected}, feeds).findings
    return finding


@pytest.mark.parametrize(
    ("prepared", "words"), [(IMAGE[:, ::-1], "BGR"), (IMAGE * 255, "multiplied by 255")]
)
def test_a_picture_that_the_reference_got_in_another_form_is_named(prepared, words):
    expected = plain_run(CLASSIFIER, {"x": prepared.copy()})["y"]

    finding = only_finding(CLASSIFIER, expected, {"x": IMAGE})

    assert (finding.node, finding.sources[0].name, words in finding.cause) == (None, "x", True)


def test_a_softmax_on_one_side_only_is_named():
    grown = np.exp(plain_run(CLASSIFIER, {"x": IMAGE})["y"])

    finding = only_finding(CLASSIFIER, grown / grown.sum(), {"x": IMAGE})

    assert "only the reference ends in a Softmax" in finding.cause


def test_a_length_that_became_a_divisor_is_named():
    model = parse(
        """(float[1, t, 8] x) => (float[1, 1, 8] y) <int64[1] axes = {1}, float n = {4}> {
            total = ReduceSum(x, axes)  mean = Div(total, n)  y = Tanh(mean)
        }"""
    )
    x = RANDOM.standard_normal((1, 9, 8), np.float32)

    finding = only_finding(model, np.tanh(x.mean(1, keepdims=True)), {"x": x})

    assert (finding.op_type, finding.sources[0].name) == ("Div", "n")
    assert (finding.facts["traced"], finding.facts["size"]) == (4, 9)


def test_no_node_is_blamed_for_a_difference_that_nothing_locates():
    finding = only_finding(CLASSIFIER, RANDOM.random((1, 5), np.float32), {"x": IMAGE})

    assert (finding.sources, finding.cause) == ((), None)
    assert "somewhere in the 4 nodes" in dict(finding.details)["arises"]


ATTENTION = """(float[6, 8] x) => (float[6, 8] y) <float scale = {%s}, float half = {0.5}> {
    k = Transpose(x)  s = MatMul(x, k)  [scaling] t = Div(s, scale)  w = Softmax(t)  v = MatMul(w, x)
    y = Mul(v, half)
}"""
TOKENS = {"x": np.random.default_rng(1).standard_normal((6, 8), np.float32)}


def test_a_wrong_scalar_is_fitted_through_the_nodes_below_it():
    expected = plain_run(parse(ATTENTION % 2.5), TOKENS)["y"]

    finding = only_finding(parse(ATTENTION % 4.3), expected, TOKENS)

    assert (finding.node, finding.fix.kind) == ("scaling", "advice")
    assert finding.facts["meant"] == pytest.approx(2.5, rel=1e-3)


def test_a_scalar_that_only_lessens_the_difference_is_no_cause():
    expected = plain_run(parse(ATTENTION % 2.5), TOKENS)["y"]
    expected[0] *= 1.05

    assert only_finding(parse(ATTENTION % 4.3), expected, TOKENS).cause is None


def test_the_part_of_a_concat_that_differs_is_named():
    model = parse(
        "(float[6, 8] x) => (float[6, 16] y) { a = Exp(x)  b = Cos(x)  y = Concat<axis=1>(a, b) }"
    )

    finding = only_finding(model, np.hstack([np.exp(TOKENS["x"]), np.sin(TOKENS["x"])]), TOKENS)

    assert dict(finding.details)["only in"].endswith("takes from b")
