"""Work that must not grow, counted in calls and bytes. benchmarks/memory.py has the times."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxscope
from onnxscope.graph.io import write_value
from onnxscope.inputs import type_of
from onnxscope.runtime import memory
from onnxscope.runtime.capture.segments import Segment
from onnxscope.shapes import Constraint
from tests.support.models import parse, plain_run

CELL = """(int64 n, float[1, 16] x) => (float[1, 16] y) {
    y = Loop(n, , x) <body = body (int64 i, bool go, float[1, 16] h) => (bool more, float[1, 16] out) {
        more = Identity(go)
        [multiply] product = MatMul(h, w)
        total = Add(product, x)
        out = Tanh(total)
    }>
}"""


def counted(monkeypatch, owner, method):
    calls, original = [], getattr(owner, method)
    monkeypatch.setattr(owner, method, lambda *a, **k: calls.append(1) or original(*a, **k))
    return calls


@pytest.mark.parametrize("budget", [None, 100_000])
def test_a_long_loop_takes_one_call_an_iteration_and_keeps_its_bits(monkeypatch, budget):
    model = parse(CELL, w=np.random.default_rng(0).standard_normal((16, 16), np.float32))
    feeds = {"n": np.array(200), "x": np.ones((1, 16), np.float32)}
    calls = counted(monkeypatch, Segment, "execute")
    run = onnxscope.run(model, feeds, memory=budget)

    assert 200 <= len(calls) < 220
    for iteration in (2, 4, 199):
        expected = plain_run(model, feeds | {"n": np.array(iteration + 1)})["y"]
        np.testing.assert_array_equal(run[f"out@{iteration}"], expected)
    assert run.profile().calls["multiply"] == 200


def test_fixing_takes_work_in_proportion_to_the_inputs(monkeypatch):
    calls, work = counted(monkeypatch, Constraint, "holds"), []
    for count in (15, 60):
        names = [f"x{i}" for i in range(count)]
        inputs = ", ".join(f"float[?, 1] {name}" for name in names)
        join = f"y = Concat<axis = 1>({', '.join(names)})"
        calls.clear()
        assert onnxscope.fix(parse(f"({inputs}) => (float[?, {count}] y) {{ {join} }}")).ok
        work.append(len(calls))

    assert work[1] < 5 * work[0]


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", ">f4"])
def test_a_tensor_from_the_worker_is_written_without_a_copy(tmp_path, dtype):
    value = pickle.loads(pickle.dumps(np.arange(500_000).astype(dtype).reshape(500, -1)))
    tracemalloc.start()
    write_value(tmp_path / "x.pb", "x", value, type_of(value))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < value.nbytes / 4 or not value.dtype.isnative
    np.testing.assert_array_equal(numpy_helper.to_array(onnx.load_tensor(tmp_path / "x.pb")), value)


def test_with_large_inputs_a_fix_and_a_reproduction_are_still_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_LARGE_INPUTS_BYTES", 0)
    model = parse("(float[N, 4] x) => (float[2, 4] y) { y = Reshape(x, shape) }", shape=[2, 4])
    report = onnxscope.diagnose(model, {"x": np.ones((3, 4), np.float32)}, isolate=True)

    assert report.findings[0].fix.verified
    assert onnxscope.extract(report, tmp_path / "repro").verified


def test_a_reproduction_compares_every_part_of_a_large_output(tmp_path):
    x = np.random.default_rng(0).standard_normal(1_000_003).astype(np.float32)
    run = onnxscope.run(parse("(float[N] x) => (float[N] y) { [n] y = Neg(x) }"), {"x": x})
    assert onnxscope.extract(run, tmp_path / "repro", node="n").verified

    x[-1] += 1
    write_value(tmp_path / "repro/test_data_set_0/output_0.pb", "y", -x, type_of(x))
    done = subprocess.run([sys.executable, tmp_path / "repro/repro.py"], capture_output=True)
    assert b"Not equal" in done.stderr


def test_the_worker_can_start_before_any_large_library_is_imported():
    code = """import sys
from onnxscope.cli import main
from onnxscope.runtime.ort import start_worker
print(*{"numpy", "onnx", "onnxruntime"} & sys.modules.keys())"""

    assert not subprocess.check_output([sys.executable, "-c", code]).strip()


@pytest.mark.parametrize(
    ("call", "spared"),
    [
        ("info(model)", "onnxruntime"),
        ("diagnose(model, inputs)", "onnxscope.diagnosis.failures"),
    ],
)
def test_a_healthy_model_is_spared_what_it_does_not_need(call, spared):
    code = f"""import sys, onnxscope
model, inputs = map(onnxscope.example, ("cnn.onnx", "cnn.inputs.npz"))
assert onnxscope.{call}.ok
assert {spared!r} not in sys.modules"""

    subprocess.run([sys.executable, "-c", code], check=True)
