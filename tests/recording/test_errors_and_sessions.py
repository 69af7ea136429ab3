"""An exception, a session and the exporter's own objects stand for a model."""

import sys

import numpy as np
import onnx
import onnx_ir
import onnxruntime as ort
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import onnxscope
from tests.support.decoders import floats
from tests.support.models import parse
from tests.support.programs import logarithm, lookup, session_of

BAD = {"ids": np.array([1, 12])}


def raised_by(call, *arguments):
    with pytest.raises(Exception) as caught:
        call(*arguments)
    return caught.value


def library(session, feeds, hides):
    try:
        session.run(None, feeds)
    except Exception as error:
        raise RuntimeError("The request failed.") from (None if hides else error)


@pytest.mark.parametrize("hides", [False, True])
def test_a_chained_exception_leads_to_the_session_its_feeds_and_the_line(hides):
    report = onnxscope.diagnose(raised_by(library, session_of(lookup()), BAD, hides))

    (finding,) = report.findings
    assert (finding.kind, finding.sources[0].value) == ("index_out_of_bounds", 12)
    assert finding.location.code == "session.run(None, feeds)"


def test_the_diagnosis_uses_the_optimization_level_of_the_session():
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = ort.InferenceSession(lookup().SerializeToString(), settings)
    error = raised_by(session.run, None, BAD)

    assert onnxscope.diagnose(error).run.options.optimization == "basic"
    assert onnxscope.diagnose(session, BAD).run.options.optimization == "basic"
    assert onnxscope.inspect(session, BAD).subject.run.options.optimization == "basic"
    assert onnxscope.diagnose(error, optimization="none").run.options.optimization == "none"


@pytest.mark.parametrize(
    "feeds", [{}, {"ids": np.array([1.0])}, {"ids": np.array([[1]])}, {"id": np.array([1])}]
)
def test_feeds_that_a_session_refuses_are_explained(feeds):
    report = onnxscope.diagnose(raised_by(session_of(lookup()).run, None, feeds))

    assert (report.ok, report.findings[0].kind) == (False, "bad_feed")


def test_an_error_that_the_inputs_do_not_cause_is_still_reported():
    stopped = ort.RunOptions()
    stopped.terminate = True
    error = raised_by(session_of(lookup()).run, None, {"ids": np.array([1])}, stopped)

    (finding,) = onnxscope.diagnose(error).findings

    assert "terminate" in finding.message
    assert "run options" in finding.fix.text


def test_an_output_that_the_model_lacks_gets_the_nearest_name():
    error = raised_by(session_of(lookup()).run, ["row"], {"ids": np.array([1])})

    (finding,) = onnxscope.diagnose(error).findings

    assert (finding.message, finding.fix.text) == ("the model has no output row", "ask for rows")


def test_a_session_that_is_given_the_wrong_kind_of_thing_is_told_so(tmp_path):
    run = session_of(lookup()).run
    for words, error in {
        "takes a dict": raised_by(run, None, np.array([1])),
        "no arrays": raised_by(run, None, {"ids": object()}),
        "is a folder": raised_by(ort.InferenceSession, tmp_path),
    }.items():
        with pytest.raises(onnxscope.OnnxscopeError, match=words):
            onnxscope.diagnose(error)


def test_recorded_models_of_one_file_name_are_told_apart_by_folder(tmp_path):
    with onnxscope.record() as recording:
        for folder in (tmp_path / "text", tmp_path / "image"):
            folder.mkdir()
            onnx.save(lookup(), folder / "model.onnx")
            raised_by(ort.InferenceSession(folder / "model.onnx").run, None, BAD)
    onnxscope.save(onnxscope.diagnose(recording), tmp_path / "both.onnxscope")

    for calls in (
        recording.calls,
        onnxscope.load_snapshot(tmp_path / "both.onnxscope").recording.calls,
    ):
        assert [call.to_dict()["model"] for call in calls] == [
            "text/model.onnx",
            "image/model.onnx",
        ]


def test_an_exception_from_elsewhere_is_refused_with_the_way_forward():
    with pytest.raises(onnxscope.OnnxscopeError, match=r"ValueError does not lead.*record\(\)"):
        onnxscope.diagnose(raised_by(int, "x"))


@pytest.mark.parametrize(
    "given",
    [
        lambda model, folder: session_of(model),
        lambda model, folder: session_of(model, folder / "model.onnx"),
        lambda model, folder: onnx_ir.from_proto(model),
    ],
)
def test_it_is_a_model_everywhere(given, tmp_path):
    model, feeds = given(lookup(), tmp_path), {"ids": np.array([1, 2])}

    np.testing.assert_array_equal(onnxscope.run(model, feeds)["rows"], floats(10, 4)[[1, 2]])
    assert onnxscope.check(model).ok
    assert onnxscope.compare(model, lookup(), feeds).ok
    assert onnxscope.infer_shapes(model).graph.has_node("rows")
    assert onnxscope.sweep(model, [feeds, BAD]).findings[0].node == "rows"
    assert onnxscope.load(onnxscope.save(model, tmp_path / "a.onnxscope")).has_node("rows")


def test_the_program_that_torch_exports_is_a_model():
    torch = pytest.importorskip("torch")
    program = torch.onnx.ONNXProgram(onnx_ir.from_proto(lookup()), None)

    assert onnxscope.diagnose(program, BAD).findings[0].node == "rows"


@pytest.mark.parametrize(
    "other",
    [
        logarithm(),
        parse(
            "(int64[n] ids) => (float[n, 4] rows) { rows = Gather(table, ids) }",
            table=-floats(10, 4),
        ),
    ],
)
def test_a_file_that_changed_since_the_session_was_made_is_refused(other, tmp_path):
    session = session_of(lookup(), tmp_path / "model.onnx")
    onnx.save(other, tmp_path / "model.onnx")

    with pytest.raises(onnxscope.OnnxscopeError, match="has changed since the session was made"):
        onnxscope.load(session)


def test_a_session_that_does_not_name_its_model_is_refused():
    session = session_of(lookup())
    del session._model_bytes, session._model_path

    with pytest.raises(onnxscope.OnnxscopeError, match="Pass the model's path"):
        onnxscope.load(session)


@pytest.fixture
def shell(monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it.
    monkeypatch.setattr(sys, "last_value", None, raising=False)
    shell = InteractiveShell(user_ns={"session": session_of(lookup()), "feeds": BAD})
    shell.run_line_magic("load_ext", "onnxscope")
    return shell


def test_the_magic_opens_the_inspector_on_the_last_error(shell):
    with pytest.raises(UsageError, match="no error to look at"):
        shell.run_line_magic("onnxscope", "")
    assert not shell.run_cell("session.run(None, feeds)").success

    view = shell.run_line_magic("onnxscope", "")

    assert [finding.node for finding in view.subject.findings] == ["rows"]


def test_a_feed_that_is_no_array_is_named():
    import torch

    [tensor] = onnxscope.diagnose(
        raised_by(session_of(lookup()).run, None, {"ids": torch.tensor([1])})
    ).findings
    negation = session_of(parse("(float x) => (float y) { y = Neg(x) }"))
    [scalar] = onnxscope.diagnose(raised_by(negation.run, None, {"x": np.float32(1)})).findings
    [name] = onnxscope.diagnose(raised_by(negation.run, "y", {"x": np.ones((), "f")})).findings

    assert (tensor.kind, tensor.sources[0].name) == ("bad_feed", "ids")
    assert "numpy.float32" in scalar.cause and scalar.sources[0].name == "x"
    assert "list of output names" in name.cause


def test_a_call_in_a_notebook_is_placed_by_its_cell(shell):
    error = shell.run_cell("session.run(None, feeds)", store_history=True).error_in_exec

    assert "In[1]" in str(onnxscope.diagnose(error))
