import platform

import numpy as np
import pytest

import onnxscope
from onnxscope.runtime.ort.isolation import IsolatedSession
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


LONG = """(int64 n, int64 stop, int64[K] table, int64 x) => (int64 y, int64[N] all) {
    y, all = Loop(n, , x) <body = body (int64 i, bool go, int64 h)
        => (bool more, int64 next, int64 seen) {
        more = Less(i, stop)
        divisor = Gather(table, i)
        seen = Div(x, divisor)
        next = Add(h, i)
    }>
}"""


def long_feeds(n=300, stop=1000, rows=400):
    return {"n": np.array(n), "stop": np.array(stop), "table": np.arange(rows) + 1, "x": 5000}


def assert_same_values(run, reference):
    assert list(run.slots) == list(reference.slots)
    for address in reference.slots:
        assert run.type(address) == reference.type(address)
        np.testing.assert_array_equal(run[address], reference[address], strict=True)


@pytest.mark.parametrize("change", [{}, {"stop": 200}, {"rows": 170}], ids=str)
def test_iterations_that_the_worker_runs_ahead_are_as_those_run_singly(change):
    model, feeds = parse(LONG), long_feeds(**change)

    run = onnxscope.run(model, feeds, isolate=True)

    assert_same_values(run, onnxscope.run(model, feeds, isolate=False))
    assert [f.iterations for f in run.failures] == ([(170,)] if "rows" in change else [])


def test_iterations_that_the_worker_ran_ahead_can_be_replayed():
    model, feeds = parse(LONG), long_feeds(n=16)

    run = onnxscope.run(model, feeds, isolate=True, memory=0)

    assert run["next@13"] == 5000 + sum(range(14))


def test_a_long_loop_needs_few_calls_to_the_worker(monkeypatch):
    calls, single = [], IsolatedSession.run
    monkeypatch.setattr(
        IsolatedSession, "run", lambda *args, **options: calls.append(1) or single(*args, **options)
    )

    run = onnxscope.run(parse(LONG), long_feeds(), isolate=True)

    assert len(run.iterations("next")) == 300
    assert len(calls) < 150


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 traps on this division")
def test_a_crash_in_a_late_iteration_is_found():
    feeds = long_feeds() | {"x": np.array(np.iinfo("int64").min)}
    feeds["table"][150] = -1

    run = onnxscope.run(parse(LONG), feeds, isolate=True)

    failure = run.failure
    assert (failure.stage, failure.node.op_type, failure.iterations) == ("crash", "Div", (150,))
    assert run["divisor@149"] == 150


@pytest.mark.parametrize("address", ["h@100", "i@100", "next@100"])
def test_an_override_holds_in_a_loop_that_the_worker_runs_ahead(address):
    forks = [
        onnxscope.run(parse(LONG), long_feeds(), isolate=isolate).override({"x": 9, address: 7})
        for isolate in (True, False)
    ]

    assert_same_values(*forks)


def test_a_value_may_change_its_shape_in_a_late_iteration():
    model = parse("""(int64 n, int64 every, int64 zero) => (int64 y) {
        y = Loop(n, , zero) <body = body (int64 i, bool go, int64 h) => (bool more, int64 next) {
            more = Identity(go)
            length = Div(i, every)
            one = Constant<value = int64 {1}>()
            steps = Range(zero, length, one)
            next = Add(h, length)
        }>
    }""")
    feeds = {"n": 120, "every": 25, "zero": 0}

    run = onnxscope.run(model, feeds, isolate=True)

    assert_same_values(run, onnxscope.run(model, feeds, isolate=False))
    assert run["steps@119"].tolist() == [0, 1, 2, 3]
