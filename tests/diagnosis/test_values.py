import numpy as np
import pytest

import onnxscope
from tests.support.findings import blamed, only_finding
from tests.support.models import parse

INF = np.float32(np.inf)


def of_x(nodes, **stored):
    return parse(f"(float[2, 3] x) => (y) {{ {nodes} }}", **stored)


def x_with(value):
    x = np.array([[1, 2, 3], [4, 5, 6]], "float32")
    x[1, 2] = value
    return {"x": x}


@pytest.mark.parametrize(
    ("node", "value", "why"),
    [
        ("Log(t)", 0, "the log of 0 makes -Inf"),
        ("Sqrt(t)", -4, "a root of the negative number -4.0 makes NaN"),
        ("Div(t, t)", 0, "0 / 0 makes NaN"),
        ("Reciprocal(t)", 0, "a division by 0 makes Inf"),
        ("Exp(t)", 100, "float32 overflow makes Inf"),
    ],
)
def test_the_first_non_finite_value_is_explained_and_traced(node, value, why):
    model = of_x(
        f"t = Transpose(x) [n] u = {node} m = MatMul(w, u) y = Tanh(m) z = Neg(m)",
        w=np.ones((4, 3), "float32"),
    )
    model.graph.output.add(name="z")
    finding = only_finding(model, x_with(value))

    assert (finding.node, finding.message, blamed(finding)) == ("n", why, ("input", "x", (1, 2)))
    assert finding.fix.verified


def test_a_nan_that_was_fed_or_stored_is_blamed_itself():
    weight = np.ones((3, 3), "float32")
    model = of_x("m = MatMul(x, w) y = Softmax(m)", w=weight)
    assert blamed(only_finding(model, x_with(np.nan))) == ("input", "x", (1, 2))

    weight[2, 1] = np.nan
    model = of_x("m = MatMul(x, w) y = Softmax(m)", w=weight)
    assert blamed(only_finding(model, x_with(1))) == ("constant", "w", (2, 1))


def test_masked_logits_in_an_output_are_no_finding():
    model = of_x("c = Less(x, k) m = Where(c, low, x) y = LogSoftmax(m)", k=np.float32(2), low=-INF)

    assert onnxscope.diagnose(model, x_with(1)).findings == ()


def test_a_masks_infinity_times_zero_is_blamed_where_it_turns_to_nan():
    finding = only_finding(of_x("[n] y = Mul(x, low)", low=-INF), x_with(0))

    assert (finding.node, blamed(finding)) == ("n", ("input", "x", (1, 2)))


def test_a_nan_that_an_argmax_hides_is_a_warning():
    finding = only_finding(of_x("[n] r = Sqrt(x) y = ArgMax(r)"), x_with(-1))

    assert (finding.kind, finding.severity, finding.node) == ("non_finite", "warning", "n")


def test_a_float_that_does_not_fit_an_integer_is_suspicious():
    finding = only_finding(of_x("y = Cast<to=2>(x)"), x_with(300))

    assert (finding.kind, blamed(finding)) == ("suspicious_value", ("input", "x", (1, 2)))


def test_a_random_op_is_a_warning_only_if_it_reaches_an_output():
    assert (
        only_finding(of_x("r = RandomNormalLike(x) y = Add(r, x)"), x_with(1)).kind
        == "nondeterministic"
    )
    assert onnxscope.diagnose(of_x("r = RandomNormalLike(x) y = Neg(x)"), x_with(1)).findings == ()


def test_values_that_only_set_a_shape_are_used():
    assert onnxscope.diagnose(of_x("n = NonZero(x) y = Shape(n)"), x_with(1)).findings == ()
    assert only_finding(of_x("n = Relu(x) y = Shape(n)"), x_with(1)).kind == "unused_input"


def test_a_negative_product_is_traced_to_its_negative_factor():
    model = of_x("p = ReduceProd(x, axes) y = Sqrt(p)", axes=[1])

    assert blamed(only_finding(model, x_with(-0.5))) == ("input", "x", (1, 2))


def test_values_are_followed_through_sequences():
    rows = "s = SplitToSequence(t) y = ConcatFromSequence<axis=0>(s)"
    masked = of_x(f"c = Less(x, k) t = Where(c, low, x) {rows}", k=np.float32(2), low=-INF)
    assert onnxscope.diagnose(masked, x_with(1)).findings == ()

    for tail in (rows, "y = SplitToSequence(t)"):
        finding = only_finding(of_x(f"[n] t = Sqrt(x) {tail}"), x_with(-1))
        assert (finding.node, blamed(finding)) == ("n", ("input", "x", (1, 2)))


def test_a_stored_infinity_that_scales_is_no_mask():
    assert blamed(only_finding(of_x("y = Mul(x, s)", s=INF), x_with(1)))[:2] == ("constant", "s")


def test_a_negative_running_variance_is_blamed_itself():
    ones = np.ones(3, "float32")
    model = of_x("y = BatchNormalization(x, a, a, a, v)", a=ones, v=np.float32([1, -0.5, 1]))

    assert blamed(only_finding(model, x_with(1))) == ("constant", "v", (1,))
