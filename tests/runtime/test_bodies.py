import numpy as np
import pytest

import onnxscope
from tests.support.models import case_files, parse, plain_run

NESTED = """(int64 n, float x) => (float total, float[N] partial) {
    total, partial = Loop(n, , x) <body = outer (int64 i, bool go, float a)
        => (bool more, float b, float seen) {
        more = Identity(go)
        b = Loop(n, , a) <body = inner (int64 j, bool on, float c) => (bool again, float d) {
            again = Identity(on)
            d = Add(c, x)
        }>
        seen = Identity(b)
    }>
}"""


@pytest.mark.parametrize("memory", [None, 0])
def test_nested_loops_keep_each_iteration(memory):
    feeds = {"n": np.array(3), "x": np.array(1, "float32")}
    run = onnxscope.run(parse(NESTED), feeds, memory=memory)

    assert [run[f"d@{i},{j}"] for i, j in run.iterations("d")] == list(range(2, 11))
    np.testing.assert_equal(run.outputs, plain_run(parse(NESTED), feeds))
    with pytest.raises(KeyError, match="'d@0,0' to 'd@2,2'"):
        run["d"]


def test_a_loop_of_no_iterations_is_as_in_onnxruntime():
    feeds = {"n": np.array(0), "x": np.array(1, "float32")}

    np.testing.assert_equal(
        onnxscope.run(parse(NESTED), feeds).outputs, plain_run(parse(NESTED), feeds)
    )


def test_an_override_inside_a_loop_changes_the_later_iterations_only():
    run = onnxscope.run(parse(NESTED), {"n": 2, "x": 1.0})

    fork = run.override({"d@1,0": 100})

    assert fork["partial"].tolist() == [3, 101]
    assert fork.slot("d@0,1") is run.slot("d@0,1")


def test_the_iteration_that_failed_keeps_its_values():
    run = onnxscope.run(*case_files("bad_id_in_a_loop"))
    failure = run.failure

    assert failure.iterations == (4,)
    assert 41 in run[f"{failure.node.inputs[1]}@4"]
    assert [run.status(failure.node, (i,)) for i in (3, 4, 5)] == ["ran", "failed", "not run"]


def test_scan_honors_axes_and_directions():
    model = parse(
        """(float[2] s, float[2, 3] x) => (float[2] last, float[2, 3] all) {
            last, all = Scan(s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                scan_output_axes = [-1], scan_output_directions = [1],
                body = b (float[2] a, float[2] row) => (float[2] c, float[2] out) {
                    c = Add(a, row) out = Neg(c)
                }>
        }"""
    )
    feeds = {"s": np.zeros(2, "float32"), "x": np.arange(6, dtype="float32").reshape(2, 3)}
    run = onnxscope.run(model, feeds)

    np.testing.assert_equal(run.outputs, plain_run(model, feeds))
    assert run["row@0"].tolist() == [2, 5]


def test_a_scan_output_whose_shape_varies_fails_as_in_onnxruntime():
    model = parse(
        """(int64 n) => (int64[N, M] y) {
            [loop] y = Loop(n, ) <body = b (int64 i, bool go) => (bool more, int64[M] r) {
                more = Identity(go) r = Range(zero, i, one)
            }>
        }""",
        zero=np.array(0),
        one=np.array(1),
    )
    model.graph.node[0].input[:] = ["n", ""]
    run = onnxscope.run(model, {"n": 3})

    assert "[0] in iteration 0, and [1] in iteration 1" in run.failure.message
    assert run["r@2"].tolist() == [0, 1]


def test_a_function_gets_its_calls_attributes_and_keeps_weights_constant():
    weight = np.random.default_rng(0).normal(size=(384, 384)).astype("float32")
    model = parse(
        """(float[N, 384] x) => (float[N, 384] y) {
            [one] t = f.Layer<slope = 0.5>(x, w) [two] y = f.Layer(t, w)
        }
        <domain: "f", opset_import: ["": 18]>
        Layer <slope: float = 0.25> (a, b) => (c) {
            m = MatMul(a, b) c = LeakyRelu<alpha: float = @slope>(m)
        }""",
        domains=["f"],
        w=weight,
    )
    feeds = {"x": weight[:9]}
    run = onnxscope.run(model, feeds)

    np.testing.assert_array_equal(run["y"], plain_run(model, feeds)["y"])
    assert run["two/c"].min() == 0.25 * run["two/m"].min()


def test_an_override_of_an_iteration_that_never_runs_is_refused():
    with pytest.raises(onnxscope.OnnxscopeError, match="never reaches 'd@9,0'"):
        onnxscope.run(parse(NESTED), {"n": 2, "x": 1.0}).override({"d@9,0": 1})
