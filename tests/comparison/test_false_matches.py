"""Results that are wrong, in ways that a comparison could overlook."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import parse, plain_run

X, WEIGHT, NOISE = np.random.default_rng(0).normal(size=(3, 6, 6)).astype(np.float32)
FEEDS = {"x": X[:4]}
TWO_OUTPUTS = parse(
    "(float[4, 6] x) => (float[4, 6] a, float[6, 4] b) { a = Relu(x) h = MatMul(x, w) b = Transpose(h) }",
    w=WEIGHT,
)
A, B = np.maximum(X[:4], 0), (X[:4] @ WEIGHT).T


@pytest.mark.parametrize("fill", [-1e4, -65504, -1e9, -3.4e38, 1e6, 3e38])
@pytest.mark.parametrize("step", ["Where(masked, fill, h)", "Add(h, bias)"])
def test_a_huge_fill_does_not_excuse_the_elements_beside_it(fill, step):
    def model(weight):
        masked = np.arange(6) == 2
        text = f"(float[4, 6] x) => (float[4, 6] y) {{ h = MatMul(x, w) y = {step} }}"
        bias = np.where(masked, fill, 0).astype(np.float32)
        return parse(text, w=weight, masked=masked, fill=np.float32(fill), bias=bias)

    expected = plain_run(model(WEIGHT), FEEDS)
    assert not onnxscope.compare(model(WEIGHT + NOISE / 100), expected, FEEDS).match
    assert onnxscope.compare(model(WEIGHT + NOISE / 1e6), expected, FEEDS).match


def test_large_values_that_are_no_fill_still_set_the_tolerance():
    model = parse("(float[4] x) => (float[4] y) { y = Identity(x) }")
    x = np.float32([3e5, -2e5, 7e4, 0.01])
    assert onnxscope.compare(model, {"y": x + np.float32(0.01)}, {"x": x}).match


@pytest.mark.parametrize(
    "expected",
    [{"a": A, "other": NOISE}, {"a": A, "other": B + 1, "loss": np.float32(1)}],
    ids=["another shape", "among extras"],
)
def test_an_output_left_over_on_each_side_is_no_match(expected):
    diff = onnxscope.compare(TWO_OUTPUTS, expected, FEEDS)
    assert not diff.match
    assert [finding.message for finding in diff.findings] == ["the output b was not compared"]


def test_nor_is_it_against_a_model():
    text = """(float[4, 6] x) => (float[4, 6] p, float[4, 6] q, float[4, 6] r) {
        p = Relu(x) q = Neg(x) r = Exp(x) }"""
    assert not onnxscope.compare(TWO_OUTPUTS, parse(text), FEEDS).match


def test_some_outputs_alone_or_extra_tensors_still_match():
    assert onnxscope.compare(TWO_OUTPUTS, {"a": A}, FEEDS).match
    assert onnxscope.compare(TWO_OUTPUTS, {"a": A, "b": B, "loss": np.float32(1)}, FEEDS).match


def test_a_transposed_output_does_not_pass_for_the_tensor_before_it():
    diff = onnxscope.compare(TWO_OUTPUTS, {"first": A, "second": B.T}, FEEDS)
    assert not diff.match
    assert "transposed" in diff.findings[0].cause


@pytest.mark.filterwarnings("error")
def test_an_imaginary_part_is_not_dropped():
    assert not onnxscope.compare(TWO_OUTPUTS, {"a": A + 1j}, FEEDS).match


def test_a_tolerance_may_be_a_numpy_number():
    diff = onnxscope.compare(TWO_OUTPUTS, {"a": A + 0.25}, FEEDS, atol=np.float32(0.5))
    assert diff.to_dict()["tensors"]["a"]["atol"] == 0.5
    assert diff.match
