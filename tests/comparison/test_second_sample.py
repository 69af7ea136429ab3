"""A change that fits the given inputs is a repair only if nothing shows that it fits by chance."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import parse, plain_run

X = np.random.default_rng(0).standard_normal((4, 8), np.float32)


def model_of(nodes, result="float", **stored):
    return parse(f"(float[n, k] x) => ({result}[] y) {{ {nodes} }}", **stored)


def only_finding(model, reference, x):
    (finding,) = onnxscope.compare(model, reference, {"x": x}).findings
    return finding


LEAKY = model_of("y = LeakyRelu<alpha=0.5>(x)")
RELU6 = model_of("y = Clip(x, low, high)", low=np.float32(0), high=np.float32(6))


@pytest.mark.parametrize(
    ("reference", "caution"),
    [
        (lambda x: x.clip(0, 6), "still differ"),
        (RELU6, "still differ"),
        ({"y": X.clip(0, 6)}, "also match if you use Relu6"),
    ],
    ids=["function", "model", "saved"],
)
def test_a_relu_that_passes_for_a_relu6_on_small_values_is_no_repair(reference, caution):
    finding = only_finding(LEAKY, reference, X)

    assert (finding.fix.kind, caution in finding.fix.loses) == ("workaround", True)
    assert finding.cause.startswith("a guess")
    refused = onnxscope.fix(LEAKY, {"x": X}, reference=reference)
    assert (refused.ok, refused.graph, caution in refused.summary) == (False, None, True)


@pytest.mark.parametrize(
    ("reference", "x"),
    [(lambda x: x.clip(0), X), (model_of("y = Relu(x)"), X), ({"y": (9 * X).clip(0)}, 9 * X)],
    ids=["function", "model", "saved"],
)
def test_a_relu_is_a_repair_once_large_values_have_shown_it(reference, x):
    assert only_finding(LEAKY, reference, x).fix.kind == "repair"


def refusing(x):
    if not np.array_equal(x, 9 * X):
        raise ValueError("unknown sample")
    return x.clip(0)


@pytest.mark.parametrize("reference", [refusing, lambda x: (9 * X).clip(0)])
def test_a_reference_that_answers_only_for_the_given_inputs_refutes_nothing(reference):
    assert only_finding(LEAKY, reference, 9 * X).fix.kind == "repair"


@pytest.mark.parametrize(("rows", "kind"), [(1, "workaround"), (6, "repair")])
def test_one_label_that_comes_right_proves_nothing(rows, kind):
    model = model_of("y = ArgMax<axis=1, keepdims=0>(x)", "int64")
    x = np.tile(np.float32([3, 1, 3]), (rows, 1))

    assert only_finding(model, {"y": np.full(rows, 2)}, x).fix.kind == kind


@pytest.mark.parametrize(("sign", "kind"), [(1, "workaround"), (-1, "repair")])
def test_a_scattered_maximum_may_leave_out_the_value_that_was_there(sign, kind):
    at = np.int64([0, 1, 0, 1])[:, None].repeat(8, 1)
    model = model_of("y = ScatterElements(zeros, at, x)", zeros=np.zeros((2, 8), np.float32), at=at)
    x = sign * np.abs(X)

    assert only_finding(model, {"y": np.maximum(x[:2], x[2:])}, x).fix.kind == kind


def test_a_temperature_is_not_taken_for_a_batch_that_is_now_1():
    model = model_of("cooled = Div(x, two) y = Softmax(cooled)", two=np.float32(2))
    expected = plain_run(model, {"x": 2 * X[:1]})

    assert "is 2, and the reference behaves as with 1" in only_finding(model, expected, X[:1]).cause


def test_a_frozen_size_that_two_axes_have_names_both():
    model, x = model_of("scaled = Div(x, two) y = Tanh(scaled)", two=np.float32(2)), X[:, :4]

    assert "axis 0 of x or axis 1 of x" in only_finding(model, {"y": np.tanh(x / 4)}, x).cause


def test_no_number_is_fitted_to_copies_of_one_element():
    model = model_of("raised = Add(x, two) y = Mul(raised, two)", two=np.float32(2))

    assert "behaves as" not in (only_finding(model, {"y": np.cos(0 * X)}, 0 * X).cause or "")


def test_one_element_that_is_left_is_not_taken_for_dropout():
    x = np.float32([[0.1, 0.5, 0.2, 0.3]])

    finding = only_finding(model_of("y = Abs(x)"), {"y": np.float32([[0, 1, 0, 0]])}, x)

    assert "dropout" not in (finding.cause or "")


def test_a_wrong_leaf_that_all_rows_end_in_is_not_repaired_as_a_base_value():
    def forest(leaf):
        text = f"""(float[n, 2] x) => (float[n, 1] y) {{
            y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1, base_values=[5.0],
                nodes_treeids=[0,0,0,1,1,1,1,1], nodes_nodeids=[0,1,2,0,1,2,3,4],
                nodes_featureids=[0,0,0,1,0,1,0,0], nodes_values=[9.0,0.0,0.0,0.0,0.0,1.0,0.0,0.0],
                nodes_modes=["BRANCH_LEQ","LEAF","LEAF","BRANCH_LEQ","LEAF","BRANCH_LEQ","LEAF","LEAF"],
                nodes_truenodeids=[1,0,0,1,0,3,0,0], nodes_falsenodeids=[2,0,0,2,0,4,0,0],
                target_treeids=[0,0,1,1,1], target_nodeids=[1,2,1,3,4], target_ids=[0,0,0,0,0],
                target_weights=[{leaf},2.0,3.0,4.0,5.0]>(x)
        }}"""
        return parse(text, domains=["ai.onnx.ml"])

    x = X.reshape(16, 2)

    fix = only_finding(forest(7.0), plain_run(forest(1.0), {"x": x}), x).fix

    assert (fix.kind, "one leaf" in fix.loses) == ("workaround", True)


def test_one_label_does_not_show_that_a_picture_was_given_as_bgr():
    text = "(float[1, 3, 1, 1] x) => (y) { rows = Flatten(x) y = ArgMax<axis=1>(rows) }"
    x = np.float32([3, 2, 1]).reshape(1, 3, 1, 1)

    assert "BGR" not in str(only_finding(parse(text), {"y": np.int64([[2]])}, x))


@pytest.mark.parametrize("rows", [1, 6])
def test_one_flag_does_not_show_that_two_inputs_are_swapped(rows):
    model = parse("(float[n] a, float[n] b) => (y) { y = Less(a, b) }")
    feeds = {"a": np.ones(rows, np.float32), "b": np.zeros(rows, np.float32)}

    (finding,) = onnxscope.compare(model, {"y": np.ones(rows, bool)}, feeds).findings

    assert ("swapped" in finding.message) == (rows > 1)


def test_the_second_sample_of_a_positive_input_stays_positive():
    model = model_of("level = Log(x) y = LeakyRelu<alpha=0.5>(level)")

    assert only_finding(model, lambda x: np.log(x).clip(0), np.abs(X)).fix.kind == "repair"
