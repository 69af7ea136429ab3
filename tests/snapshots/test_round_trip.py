import math
import shutil
import tracemalloc
import zipfile

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import onnxscope
from onnxscope.graph import Address, ValueType, numpy_dtype
from onnxscope.graph.io.writing import to_proto
from onnxscope.inputs import type_of
from onnxscope.runtime import Run, Slot
from tests.snapshots.bits import assert_same_run, bits
from tests.support.models import CASES, case_files, export_inputs, export_path, parse

DTYPES = [d for d in map(numpy_dtype, onnx.TensorProto.DataType.values()) if d is not None]
SHAPES = st.lists(st.integers(0, 5), max_size=4).map(tuple)


@st.composite
def tensors(draw, dtypes=DTYPES):
    dtype, shape = draw(st.sampled_from(dtypes)), draw(SHAPES)
    size = math.prod(shape)
    if dtype.hasobject:
        texts = draw(st.lists(st.text(max_size=4), min_size=1, max_size=4))
        return np.array([texts[i % len(texts)] for i in range(size)], object).reshape(shape)
    noise = np.random.default_rng(draw(st.integers(0, 2**32))).bytes(size * dtype.itemsize)
    array = np.frombuffer(noise, dtype).reshape(shape)
    return array.T if draw(st.booleans()) else array


MAPS = st.dictionaries(st.text(max_size=3), st.floats(), max_size=3) | st.dictionaries(
    st.integers(-(2**63), 2**63 - 1), st.text(max_size=3) | st.integers(), max_size=3
)
VALUES = tensors() | st.lists(tensors(), max_size=3) | MAPS | st.lists(MAPS, max_size=2) | st.none()


class Held(Slot):
    def __init__(self, value):
        self.value = value

    @property
    def type(self):
        return ValueType(kind="optional") if self.value is None else type_of(self.value)

    def read(self):
        return self.value


def run_holding(value):
    graph = onnxscope.load(parse("(float x) => (float y) { y = Identity(x) }"))
    return Run(graph, {Address("y"): Held(value)}, given={})


@settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=list(HealthCheck),
)
@given(value=VALUES)
def test_any_value_reopens_bit_for_bit(reopened, value):
    run = run_holding(value)
    assert_same_run(reopened(run).run, run)


@pytest.mark.parametrize("dtype", [d for d in DTYPES if not d.hasobject], ids=str)
def test_every_dtype_reopens_and_numpy_alone_reads_its_bytes(reopened, tmp_path, dtype):
    value = np.frombuffer(np.random.default_rng(0).bytes(6 * dtype.itemsize), dtype).reshape(2, 3)
    saved = reopened(run_holding(value)).run["y"]

    assert bits(saved) == bits(value)
    assert not saved.flags.writeable
    with np.load(tmp_path / "a.onnxscope", allow_pickle=False) as plain:
        assert plain["values/0"].tobytes() == value.tobytes()


@pytest.mark.parametrize("case", CASES)
def test_every_case_reopens_with_its_findings_failure_and_shapes(reopened, case):
    report = onnxscope.diagnose(*case_files(case))
    shapes = onnxscope.infer_shapes(report.graph)
    snapshot = reopened([report, shapes], note="see\nthis")

    assert snapshot.report.to_dict() == report.to_dict()
    assert snapshot.shapes.to_dict() == shapes.to_dict()
    assert to_proto(snapshot.graph) == to_proto(report.graph)
    assert (snapshot.note, snapshot.left_out) == ("see\nthis", ())
    assert_same_run(snapshot.run, report.run)


@pytest.mark.parametrize("name", ["scripted_loop", "sklearn_zipmap", "llama_dynamo"])
def test_real_exports_reopen(reopened, name):
    run = onnxscope.run(export_path(name), export_inputs(name))
    assert_same_run(reopened(run).run, run)


def test_it_needs_none_of_the_original_files(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    model, inputs = onnx.load(export_path("gpt2")), export_inputs("gpt2")
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    run = onnxscope.run(folder / "m.onnx", inputs)
    path, outputs = onnxscope.save(run, tmp_path / "a.onnxscope"), run.outputs
    shutil.rmtree(folder)

    snapshot = onnxscope.load_snapshot(path)
    assert bits(onnxscope.run(snapshot.graph, snapshot.run.inputs).outputs) == bits(outputs)
    with zipfile.ZipFile(path) as archive:
        archive.extractall(folder)
        assert all(str(tmp_path).encode() not in archive.read(n) for n in archive.namelist())
    onnx.checker.check_model(folder / "model.onnx")


def test_a_missing_weight_stays_a_fault(reopened, tmp_path):
    model = parse("(float[600] x) => (float[600] y) { y = Add(x, w) }", w=np.ones(600, "f"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    graph = onnxscope.load(tmp_path / "m.onnx")

    assert [f.message for f in reopened(graph).graph.faults] == [f.message for f in graph.faults]


def test_values_are_the_saved_ones_and_never_a_replay(reopened):
    model = parse("(float[3] x) => (float[3] y) { t = Neg(x) y = Neg(t) }")
    run = onnxscope.run(model, {"x": np.ones(3, "f")}).override({"t": np.full(3, 7, "f")})
    assert reopened(run).run["y"].tolist() == [-7, -7, -7]


def test_a_snapshot_is_a_reference_that_shows_what_another_machine_did(reopened):
    model = parse("(float[3] x) => (float[3] y) { t = Exp(x) y = Neg(t) }")
    here = onnxscope.run(model, {"x": np.ones(3, "f")})
    there = reopened(here.override({"t": np.full(3, 2.5, "f")}))

    assert onnxscope.compare(model, reopened(here, "b.onnxscope")).match
    assert onnxscope.compare(model, there).first_divergence.tensor == "t"
    assert onnxscope.compare(there, reopened(here, "b.onnxscope")).blame[0].tensor == "t"


def test_a_comparison_reopens_with_its_references_and_its_own_run(reopened):
    text = "(float[3] x) => (float[3] y) { t = Mul(x, w) y = Neg(t) }"
    model, other = (parse(text, w=np.array([1, 2, last], "f")) for last in (3, 4))
    report = onnxscope.diagnose(model, {"x": np.zeros(3, "f")})
    diff = onnxscope.compare(model, other, {"x": np.ones(3, "f")})
    snapshot = reopened([report, diff])

    assert snapshot.comparison.to_dict() == diff.to_dict()
    assert [v.tolist() for v in snapshot.comparison.values("t")] == [[1, 2, 3], [1, 2, 4]]
    assert snapshot.run["t"].tolist() == [0, 0, 0]


def test_saving_again_keeps_the_note_the_machine_and_what_is_lacking(reopened, demo, monkeypatch):
    first = reopened(demo, note="mine", tensors="findings")
    monkeypatch.setattr("onnxruntime.__version__", "99.0")
    second = reopened(first)

    assert second.to_dict() == first.to_dict()
    assert second.environment["providers"] == ["CPUExecutionProvider"]
    assert reopened(first.report).environment["onnxruntime"] != "99.0"


def test_results_that_do_not_belong_together_are_refused(demo, tmp_path):
    other = onnxscope.load(export_path("unet"))
    again = onnxscope.run(demo.graph, demo.run.inputs)
    for results, words in (
        ([demo, other], "different models"),
        ([demo, again], "one Run"),
        (3, "int"),
    ):
        with pytest.raises(onnxscope.OnnxscopeError, match=words):
            onnxscope.save(results, tmp_path / "a.onnxscope")
    assert list(tmp_path.iterdir()) == []


class Made(Held):
    """Like a replayed value, it takes memory only while someone holds it."""

    type = ValueType("float32", (500_000,))

    def read(self):
        return np.random.default_rng(self.value).random(500_000, "f")


def peak_of(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_saving_streams_and_reading_is_lazy(tmp_path):
    steps = " ".join(f"t{i + 1} = Sin(t{i})" for i in range(30))
    graph = onnxscope.load(parse(f"(float[N] t0) => (float[N] t30) {{ {steps} }}"))
    run = Run(graph, {Address(f"t{i}"): Made(i) for i in range(31)}, given={})
    onnxscope.save(graph, tmp_path / "a.onnxscope")  # So that no import is measured.

    path, saving = peak_of(lambda: onnxscope.save(run, tmp_path / "a.onnxscope"))
    value, reading = peak_of(lambda: onnxscope.load_snapshot(path).run["t17"])
    assert path.stat().st_size > 30 * value.nbytes
    assert max(saving, reading) < 2 * value.nbytes
    assert bits(value) == bits(run["t17"])


def test_evicted_values_are_saved_as_they_were_computed(reopened):
    inputs = export_inputs("gpt2")
    whole = onnxscope.run(export_path("gpt2"), inputs)
    assert_same_run(reopened(onnxscope.run(whole.graph, inputs, memory="40kB")).run, whole)
