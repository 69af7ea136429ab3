"""Every function and command takes a path, a result, a snapshot or a snapshot's path alike."""

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.cli import main
from onnxscope.graph.io import same_model
from onnxscope.inspector import Subject
from tests.support.models import parse

TEXT = "(float[300] x) => (float[300] y) { y = Mul(x, w) }"
MODEL = parse(TEXT, w=np.full(300, 2, np.float32))
FEEDS = {"x": np.arange(300, dtype=np.float32)}
JOBS = {
    "load": lambda model: onnxscope.load(model).outputs[0].name == "y",
    "run": lambda model: onnxscope.run(model)["y"][3] == 6,
    "run on other inputs": lambda model: onnxscope.run(model, {"x": -FEEDS["x"]})["y"][3] == -6,
    "Debugger": lambda model: onnxscope.Debugger(model).resume()["y"][3] == 6,
    "diagnose": lambda model: onnxscope.diagnose(model).run["y"][3] == 6,
    "trace": lambda model: onnxscope.trace(model, "y", 3).source.name in ("x", "w"),
    "infer_shapes": lambda model: onnxscope.infer_shapes(model)["y"].shape == (300,),
    "check": lambda model: onnxscope.check(model).ok,
    "compare": lambda model: onnxscope.compare(model, MODEL).match,
    "compare against": lambda model: onnxscope.compare(MODEL, model).match,
    "fix": lambda model: onnxscope.fix(model).ok,
    "fix on other inputs": lambda model: onnxscope.fix(model, FEEDS).ok,
    "sweep": lambda model: onnxscope.sweep(model, [FEEDS], reference=model).ok,
    "inspect": lambda model: Subject([model]).read("y")[3] == 6,
}


@pytest.fixture(scope="module")
def holders(tmp_path_factory):
    report = onnxscope.diagnose(MODEL, FEEDS)
    path = onnxscope.save(report, tmp_path_factory.mktemp("saved") / "s.onnxscope")
    renamed = path.with_suffix(".zip")
    renamed.write_bytes(path.read_bytes())
    return {
        "run": report.run,
        "report": report,
        "comparison": onnxscope.compare(MODEL, MODEL, FEEDS),
        "snapshot": onnxscope.load_snapshot(path),
        "path": path,
        "zip": str(renamed),
    }


@pytest.mark.parametrize("kind", ["run", "report", "comparison", "snapshot", "path", "zip"])
@pytest.mark.parametrize("job", JOBS)
def test_every_function_takes_what_holds_a_model_and_its_inputs(job, kind, holders):
    assert JOBS[job](holders[kind])


@pytest.mark.parametrize("command", ["debug", "shapes", "check", "fix", "compare", "sweep"])
def test_every_command_takes_a_snapshot(command, holders, tmp_path):
    np.savez(tmp_path / "in.npz", **FEEDS)
    more = {"compare": [holders["zip"]], "sweep": [str(tmp_path / "in.npz")]}.get(command, [])

    assert main([command, str(holders["path"]), *more]) == 0


def test_a_result_without_a_run_needs_inputs():
    shapes = onnxscope.infer_shapes(MODEL)

    assert onnxscope.run(shapes, FEEDS)["y"][3] == 6
    with pytest.raises(onnxscope.OnnxscopeError, match="Give the model's inputs"):
        onnxscope.run(shapes)
    with pytest.raises(onnxscope.OnnxscopeError, match="A trace needs values"):
        onnxscope.trace(shapes, "y", 0)


@pytest.mark.parametrize("job", ["run", "fix", "Debugger"])
def test_a_snapshot_without_weights_says_why_it_cannot_run(job, holders, tmp_path):
    path = onnxscope.save(holders["report"], tmp_path / "s.onnxscope", weights=False)

    with pytest.raises(onnxscope.OnnxscopeError, match="weights were left out"):
        getattr(onnxscope, job)(path, FEEDS)


@pytest.mark.parametrize("job", ["load", "run", "diagnose", "check", "fix", "infer_shapes"])
def test_what_is_no_model_is_named(job):
    with pytest.raises(onnxscope.OnnxscopeError, match="not this int"):
        getattr(onnxscope, job)(3)


def test_models_that_differ_only_in_external_weights_are_two_models(tmp_path):
    for name, weight in (("old", 2), ("copy", 2), ("new", 3), ("lost", 2)):
        (tmp_path / name).mkdir()
        model = parse(TEXT, w=np.full(300, weight, np.float32))
        onnx.save(model, tmp_path / name / "m.onnx", save_as_external_data=True, location="w.bin")
    (tmp_path / "lost" / "w.bin").unlink()
    old, copy, new, lost = (
        onnxscope.load(tmp_path / name / "m.onnx") for name in ("old", "copy", "new", "lost")
    )

    assert old.index.proto == new.index.proto
    assert Subject([new, old]).other_graphs == [old]
    assert Subject([copy, old]).other_graphs == []
    assert not same_model(old, lost)
    assert not same_model(lost, old)
