"""Weights that count: here a few megabytes stand for gigabytes."""

import os
import time

import numpy as np
import onnx
import onnxruntime
import psutil
import pytest
from onnx import numpy_helper

import onnxscope
from onnxscope.errors import ModelError
from onnxscope.runtime import ExecutionError, Options, memory, open_model, run_untouched
from onnxscope.runtime.capture.segments import Segment
from onnxscope.runtime.ort import start_worker
from onnxscope.transforms import runnable_model
from tests.support.models import parse

LAYERS, WIDTH = 12, 512
LAYER_BYTES = 4 * WIDTH * WIDTH
RANDOM = np.random.default_rng(0)
X = {"t0": RANDOM.standard_normal((3, WIDTH), np.float32)}
ISOLATED = Options(isolate=True)
NO_ROOM = "Failed to allocate memory for requested buffer of size {}"


def matrix():
    return RANDOM.standard_normal((WIDTH, WIDTH), np.float32) / 20


def layers(last="Identity(t12)", **more):
    nodes = " ".join(f"m{i} = MatMul(t{i}, w{i}) t{i + 1} = Tanh(m{i})" for i in range(LAYERS))
    text = f"(float[N, {WIDTH}] t0) => (float[N, {WIDTH}] y) {{ {nodes} y = {last} }}"
    return parse(text, **{f"w{i}": matrix() for i in range(LAYERS)}, **more)


def saved(model, path, *, external=False):
    onnx.save(model, path, save_as_external_data=external, location="weights.data")
    return path


def plain(path, feeds):
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, settings).run(None, feeds)[0]


@pytest.fixture
def heavy(monkeypatch):
    monkeypatch.setattr(memory, "LIGHT_WEIGHTS_BYTES", LAYER_BYTES)


@pytest.fixture
def small_machine(monkeypatch, heavy):
    monkeypatch.setattr(memory, "free_memory", lambda: 8 * LAYER_BYTES)


@pytest.mark.parametrize("isolate", [False, True])
def test_segments_are_cut_by_their_weights_and_keep_the_bits(tmp_path, monkeypatch, isolate):
    path, held, execute = saved(layers(), tmp_path / "m.onnx"), [], Segment.execute
    monkeypatch.setattr(
        Segment, "execute", lambda s, *a, **k: held.append(s.weight_bytes) or execute(s, *a, **k)
    )
    run = onnxscope.run(path, X, memory=16 * LAYER_BYTES, isolate=isolate)

    assert max(held) == 4 * LAYER_BYTES
    np.testing.assert_array_equal(run["y"], plain(path, X))


@pytest.mark.parametrize("external", [False, True])
def test_the_worker_opens_the_weights_itself(tmp_path, external):
    path = saved(layers(), tmp_path / "m.onnx", external=external)
    graph = onnxscope.load(path)
    runnable = runnable_model(graph, mapped=True)

    assert not runnable.weights
    assert len(runnable.model) < 10_000
    np.testing.assert_array_equal(run_untouched(graph, X, ISOLATED)["y"], plain(path, X))


@pytest.mark.parametrize("optimization", ["none", "all"])
def test_weights_anywhere_give_the_same_bits_mapped_or_not(tmp_path, optimization):
    branch = "g () => (float[N, 512] {0}) {{ {0} = MatMul(t12, {1}) }}"
    model = layers(
        f"""If(yes) <then_branch = {branch.format("a", "inner")},
        else_branch = {branch.format("b", "w0")}>
        norm = ReduceSum(summed) c = Constant<value_float = 0.0>() p = MatMul(y, c)
        z = Add(p, norm)""",
        yes=np.array(True),
        summed=matrix(),
        unread=matrix(),
    )
    model.graph.output.add(name="z")
    nodes = {node.op_type: node for node in model.graph.node}
    nodes["If"].attribute[0].g.initializer.append(numpy_helper.from_array(matrix(), "inner"))
    constant = onnx.helper.make_attribute("value", numpy_helper.from_array(matrix()))
    nodes["Constant"].attribute[0].CopyFrom(constant)
    graph = onnxscope.load(saved(model, tmp_path / "m.onnx"))

    assert len(runnable_model(graph, mapped=True).model) < 10_000
    mapped = run_untouched(graph, X, Options(isolate=True, optimization=optimization))
    copied = run_untouched(graph, X, Options(optimization=optimization))
    np.testing.assert_array_equal(mapped["z"], copied["z"])


def test_weights_behind_links_are_mapped_as_in_the_hugging_face_cache(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "main"
    blobs.mkdir()
    snapshot.mkdir(parents=True)
    expected = plain(saved(layers(), blobs / "m.onnx", external=True), X)
    os.link(blobs / "weights.data", tmp_path / "hard link")
    for name, blob in (("m.onnx", "aa"), ("weights.data", "bb")):
        (snapshot / name).symlink_to((blobs / name).rename(blobs / blob))

    outputs = run_untouched(onnxscope.load(snapshot / "m.onnx"), X, ISOLATED)
    np.testing.assert_array_equal(outputs["y"], expected)


@pytest.mark.parametrize("size", [0, LAYERS * LAYER_BYTES])
def test_a_mapped_file_that_changes_is_an_error_and_never_a_result(tmp_path, size):
    graph = onnxscope.load(saved(layers(), tmp_path / "m.onnx", external=True))
    session = open_model(graph, ISOLATED)
    (tmp_path / "weights.data").write_bytes(bytes(size))

    with pytest.raises(ModelError, match="changed after the model was opened"):
        session.run(X)


@pytest.mark.skipif(not psutil.LINUX, reason="it lists a process's mapped files")
def test_a_dropped_session_lets_go_of_its_file_at_once(tmp_path):
    model = layers("Add(t12, wide)", wide=RANDOM.standard_normal((64, 1, WIDTH), np.float32))
    graph = onnxscope.load(saved(model, tmp_path / "m.onnx", external=True))
    session = open_model(graph, ISOLATED)
    worker = psutil.Process(start_worker().pid)

    def is_mapped():
        return any(str(tmp_path) in area.path for area in worker.memory_maps())

    assert is_mapped()
    del session
    deadline = time.monotonic() + 30
    while is_mapped() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not is_mapped()


@pytest.mark.usefixtures("small_machine")
def test_a_model_that_does_not_fit_is_debugged_in_segments_and_the_report_says_so():
    report = onnxscope.diagnose(layers(), X)

    assert report.ok
    assert "only in segments" in report.notes[0]
    assert "does not fit in free memory" in report.notes[0]


@pytest.mark.usefixtures("heavy")
def test_a_budget_that_the_weights_exceed_keeps_a_diagnosis_to_segments():
    assert not onnxscope.diagnose(layers(), X).notes
    assert "`memory` budget" in onnxscope.diagnose(layers(), X, memory="8MB").notes[0]


@pytest.mark.usefixtures("small_machine")
def test_a_fix_is_still_tried_on_a_model_that_does_not_fit():
    finding = onnxscope.diagnose(layers(), {"t0": X["t0"].astype("float64")}).findings[0]

    assert (finding.kind, finding.fix.verified) == ("bad_feed", True)


@pytest.mark.usefixtures("small_machine")
def test_a_job_that_needs_one_session_is_refused_with_advice():
    with pytest.raises(onnxscope.OnnxscopeError, match=r"Out of memory.*13 MB.*in segments"):
        onnxscope.sweep(layers(), [X])
    assert onnxscope.sweep(layers(), [X], optimization="none").ok


def test_a_whole_run_that_runs_out_of_memory_is_not_blamed_on_the_model(monkeypatch):
    def killed(graph, options):
        raise ExecutionError("crash", "the process was killed by SIGKILL")

    monkeypatch.setattr("onnxscope.verification.trials.open_model", killed)
    report = onnxscope.diagnose(layers(), X)

    assert report.ok
    assert "only in segments" in report.notes[0]


@pytest.mark.usefixtures("small_machine")
def test_a_node_without_room_for_its_weights_is_no_finding(monkeypatch):
    def refuse(*args, **options):
        raise ExecutionError("run", NO_ROOM.format(LAYER_BYTES))

    monkeypatch.setattr(Segment, "execute", refuse)
    with pytest.raises(onnxscope.OnnxscopeError, match="no fault of the model"):
        onnxscope.diagnose(layers(), X)


def test_a_node_that_asks_for_more_than_any_machine_has_is_a_finding():
    model = parse("(float[1] x, int64[2] size) => (y) { [grow] y = Expand(x, size) }")
    report = onnxscope.diagnose(model, {"x": [1.0], "size": [2**24, 2**24]})

    assert report.run.failure.reason.bytes_asked == 2**50
    assert (report.ok, report.findings[0].node) == (False, "grow")


def test_the_default_budget_is_capped_and_weights_count_against_it(monkeypatch):
    monkeypatch.setattr("onnxscope.runtime.options.free_memory", lambda: 64e9)

    assert [Options().budget(size) for size in (0, 4e8, 8e9)] == [1e9, 6e8, 256e6]
