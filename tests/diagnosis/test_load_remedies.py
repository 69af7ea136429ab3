"""Models that onnxruntime refuses: one finding, and a written model that computes what was meant."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnxscope
from tests.support.findings import blamed, only_finding
from tests.support.models import export_inputs, export_path, parse, plain_run

X = np.float32([[1.5, -2, 3, 0.25], [4, 5.5, -6, 7]])
SIGNATURE = "(float[2,4] x) => (float[?,?] y)"


def mended_output(model, feeds, folder):
    path = onnxscope.fix(model, feeds).save(folder / "mended.onnx")
    onnx.checker.check_model(path)
    return next(iter(plain_run(path, feeds, optimize=True).values()))


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("opset", "nodes", "action", "expected"),
    [
        (18, "y = ReduceMean<axes=[1]>(x)", "set_opset", X.mean(1, keepdims=True)),
        (17, "y = ReduceMean(x, one)", "set_opset", X.mean(1, keepdims=True)),
        (13, "y = Clip<min=0.0, max=2.0>(x)", "set_opset", X.clip(0, 2)),
        (18, "a, b = Split<axis=1>(x) y = Add(a, b)", "set_opset", X[:, :2] + X[:, 2:]),
        (11, "y = Trilu(x)", "set_opset", np.triu(X)),
        (
            18,
            "m = ReduceMean(x, one) s = ReduceMax<axes=[1]>(x) y = Add(m, s)",
            "convert_node",
            (X.mean(1) + X.max(1))[:, None],
        ),
        (
            12,
            "u = Unsqueeze(x, one) y = Squeeze<axes=[1]>(u)",
            "convert_node",
            X,
        ),
        (
            11,
            "t = Trilu(x) y = ReduceSum<axes=[1]>(t)",
            "set_opset",
            np.triu(X).sum(1, keepdims=True),
        ),
        (
            18,
            "m = ReduceMean(x, one) y = Upsample<scales=[1.0, 2.0]>(m)",
            "convert_node",
            X.mean(1, keepdims=True).repeat(2, 1),
        ),
        (6, "y = Add(x, x)", "convert_opset", X + X),
    ],
)
def test_a_node_of_another_opset_is_restamped_or_converted(
    opset, nodes, action, expected, tmp_path
):
    stored = {"one": [1]} if "one" in nodes else {}
    model = parse(f"{SIGNATURE} {{ {nodes} }}", opset=opset, **stored)

    fix = only_finding(model, {"x": X}).fix

    assert (fix.kind, fix.edits[0].action) == ("repair", action)
    np.testing.assert_allclose(mended_output(model, {"x": X}, tmp_path), expected)


def test_two_readings_that_differ_are_not_chosen_between():
    nodes = "u = Unsqueeze<axes=[2]>(x) y = Softmax<axis=0>(u)"
    model = parse(f"(float[2,4] x) => (float[2,4,1] y) {{ {nodes} }}", opset=13)

    fix = only_finding(model, {"x": X}).fix

    assert (fix.kind, fix.edits) == ("advice", ())
    assert "opset 12" in fix.text and "convert" in fix.text
    assert onnxscope.fix(model, {"x": X}).graph is None


@pytest.mark.parametrize(
    ("nodes", "stored", "source", "expected"),
    [
        ("y = Mul(x, c)", {"c": np.float64(0.1)}, ("constant", "c"), X * np.float32(0.1)),
        ("y = Div(c, x)", {"c": np.int64(2)}, ("constant", "c"), 2 / X),
        ("[wide] d = Cast<to=11>(x) n = Neg(d) y = Mul(n, x)", {}, ("node", "wide"), -X * X),
        ("[cut] i = Cast<to=7>(x) y = Sub(x, i)", {}, ("node", "cut"), X - np.trunc(X)),
        ("y = Reshape(x, c)", {"c": np.int32([4, 2])}, ("constant", "c"), X.reshape(4, 2)),
        ("y = Gather(x, c)", {"c": np.float32([1, 0])}, ("constant", "c"), X[::-1]),
        (
            "s = Concat<axis=0>(a, c) y = Reshape(x, s)",
            {"a": np.int64([4]), "c": np.float32([-1])},
            ("constant", "c"),
            X.reshape(4, 2),
        ),
        (
            "n = Neg(x) y = Where(c, x, n)",
            {"c": np.uint8([1, 0, 1, 0])},
            ("constant", "c"),
            X * [1, -1, 1, -1],
        ),
    ],
)
def test_a_wrong_dtype_is_followed_to_its_origin(nodes, stored, source, expected, tmp_path):
    model = parse(f"{SIGNATURE} {{ {nodes} }}", **stored)

    finding = only_finding(model, {"x": X})

    assert (finding.kind, blamed(finding)[:2], finding.fix.kind) == (
        "invalid_model",
        source,
        "repair",
    )
    np.testing.assert_allclose(mended_output(model, {"x": X}, tmp_path), expected)


def test_a_cast_that_a_converter_forgot_gets_its_to(tmp_path):
    model = parse(
        "(float16[2,4] x, int64[2,4] mask) => (float16[2,4] y) <float16[2,4] m> "
        "{ [cast] m = Cast<to=1>(mask) a = Mul(x, m) y = Add(a, m) }"
    )
    feeds = {"x": X.astype(np.float16), "mask": np.int64(X > 0)}

    finding = only_finding(model, feeds)

    assert (finding.node, finding.fix.text) == ("cast", "set the `to` of the Cast cast to float16")
    np.testing.assert_array_equal(mended_output(model, feeds, tmp_path), (X + 1) * (X > 0))


@pytest.mark.parametrize(
    ("text", "stored", "x"),
    [
        (f"{SIGNATURE} {{ y = Gather(x, c) }}", np.float32([0.5]), X),
        ("(float16[2,4] x) => (float16[2,4] y) { y = Add(x, c) }", np.float32(-1e9), np.float16(X)),
    ],
)
def test_a_cast_that_changes_a_value_is_not_written(text, stored, x):
    model = parse(text, c=stored)

    assert "would change" in only_finding(model, {"x": x}).fix.outcome
    assert onnxscope.fix(model, {"x": x}).graph is None


def test_a_node_without_a_kernel_is_computed_in_another_dtype(tmp_path):
    model = parse("(double[1,2,4] x) => (double[1,1,4] y) { y = Conv(x, w) }", w=np.ones((1, 2, 1)))
    feeds = {"x": np.float64(X[None])}

    fix = only_finding(model, feeds).fix

    assert fix.kind == "workaround" and "digits" in fix.loses
    np.testing.assert_allclose(mended_output(model, feeds, tmp_path)[0, 0], X.sum(0))


def test_a_wider_integer_kernel_is_a_repair(tmp_path):
    model = parse("(int16[2,4] x) => (int16[2,4] y) { y = Relu(x) }")
    feeds = {"x": np.int16(X)}

    assert only_finding(model, feeds).fix.kind == "repair"
    np.testing.assert_array_equal(mended_output(model, feeds, tmp_path), np.int16(X).clip(0))


def merged():
    model = parse(
        f"{SIGNATURE} {{ [mul] t = Mul(x, w) [act] h = Relu(t) [mul] t = Mul(h, w) [act] y = Neg(t) }}",
        w=np.float32(2),
    )
    model.graph.initializer.append(numpy_helper.from_array(np.float32(5), "w"))
    return model


def test_a_merge_without_a_prefix_is_one_fault(tmp_path):
    finding = only_finding(merged(), {"x": X})

    assert finding.message.startswith("1 tensor name, 2 node names and 1 initializer name")
    assert [f.message for f in onnxscope.check(merged()).findings] == [finding.message]
    np.testing.assert_allclose(mended_output(merged(), {"x": X}, tmp_path), -10 * X.clip(0))


def test_an_output_that_is_made_twice_keeps_its_name(tmp_path):
    model = parse(f"{SIGNATURE} {{ y = Relu(x) y = Neg(y) }}")

    path = onnxscope.fix(model, {"x": X}).save(tmp_path / "mended.onnx")

    np.testing.assert_array_equal(plain_run(path, {"x": X})["y"], -X.clip(0))


def test_a_definition_that_nothing_would_read_leaves_the_meaning_open():
    model = parse(f"{SIGNATURE} {{ t = Relu(x) t = Neg(x) y = Add(t, t) }}")

    assert only_finding(model, {"x": X}).fix.edits == ()
    assert onnxscope.fix(model, {"x": X}).graph is None


@pytest.mark.parametrize(("second", "severity"), [(5, "error"), (1, "warning")])
def test_an_initializer_that_is_stored_twice_is_a_finding(second, severity):
    model = parse("(float[200] x) => (float[200] y) { y = Add(x, w) }", w=np.ones(200, np.float32))
    model.graph.initializer.append(numpy_helper.from_array(np.full(200, second, np.float32), "w"))

    (finding,) = onnxscope.check(model).findings

    assert (finding.severity, blamed(finding)[:2]) == (severity, ("constant", "w"))
    assert only_finding(model).message == finding.message
    assert onnxscope.fix(model).verified == (second == 1)


def test_a_missing_import_is_added(tmp_path):
    model = parse(f"{SIGNATURE} {{ y = Softmax<axis=-1>(x) }}")
    model.opset_import[0].CopyFrom(helper.make_opsetid("com.microsoft", 1))

    np.testing.assert_allclose(mended_output(model, {"x": X}, tmp_path), softmax(X), rtol=1e-5)


def test_an_import_that_onnxruntime_assumes_is_added_too(tmp_path):
    model = parse(f"{SIGNATURE} {{ y = ai.onnx.ml.Binarizer(x) }}")

    np.testing.assert_array_equal(mended_output(model, {"x": X}, tmp_path), X > 0)


@pytest.mark.parametrize("nodes", ["y = Neg(t) t = Relu(x)", "BRANCH"])
def test_unsorted_nodes_are_sorted(nodes, tmp_path):
    branch = "g () => (float[2,4] b) { b = Neg(t) t = Relu(x) }"
    nodes = nodes.replace("BRANCH", f"y = If<then_branch={branch}, else_branch={branch}>(c)")
    model = parse(f"{SIGNATURE} {{ {nodes} }}", **({"c": True} if "If" in nodes else {}))

    np.testing.assert_array_equal(mended_output(model, {"x": X}, tmp_path), -X.clip(0))


def test_several_faults_are_mended_in_turn(tmp_path):
    nodes = "[n] m = ReduceMean<axes=[1]>(x) [n] y = Mul(m, c)"
    model = parse(f"{SIGNATURE} {{ {nodes} }}", ir_version=99, c=np.float64(2))

    np.testing.assert_allclose(mended_output(model, {"x": X}, tmp_path)[:, 0], 2 * X.mean(1))


@pytest.mark.parametrize("opset", [9, 21])
def test_a_real_export_with_another_stamp_gives_its_old_outputs(opset, tmp_path):
    model, feeds = onnx.load(export_path("albert_unsqueeze")), export_inputs("albert_unsqueeze")
    expected = next(iter(plain_run(model, feeds).values()))
    model.opset_import[0].CopyFrom(helper.make_opsetid("", opset))

    np.testing.assert_allclose(mended_output(model, feeds, tmp_path), expected, atol=1e-5)
