"""No job writes over a file that it reads."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.cli import main
from onnxscope.graph.io import writing
from tests.support.models import parse

TEXT = "(float[n, 300] x) => (float[n, 300] y) { y = Mul(x, w) }"
FEEDS = {"x": np.ones((2, 300), np.float32)}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """A folder of files to read, none of which may have changed after the test.

    As after `mv model.onnx original.onnx`, the original's weights are in model.onnx.data.
    """
    monkeypatch.chdir(tmp_path)
    weight = np.arange(1, 301, dtype=np.float32)
    onnx.save(parse(TEXT, w=weight), "small.onnx")
    for name, data in (("original.onnx", "model.onnx.data"), ("reference.onnx", "weights.html")):
        onnx.save(parse(TEXT, w=weight), name, save_as_external_data=True, location=data)
    Path("samples").mkdir()
    np.savez("in.npz", **FEEDS)
    np.save("samples/x.npy", FEEDS["x"])
    Path("link.npz").symlink_to("in.npz")
    onnxscope.save(onnxscope.run("small.onnx", FEEDS), "s.onnxscope")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    yield
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    ("model", "inputs", "target"),
    [
        ("small.onnx", None, "small.onnx"),
        ("original.onnx", None, "model.onnx.data"),
        ("small.onnx", "in.npz", "in.npz"),
        ("small.onnx", "link.npz", "in.npz"),
        ("small.onnx", "samples", "samples/x.npy"),
        ("s.onnxscope", None, "s.onnxscope"),
    ],
)
def test_a_new_model_never_replaces_what_it_was_made_from(model, inputs, target):
    prepared = onnxscope.infer_shapes(model, dims={"n": 2}).prepare(inputs)
    converted = onnxscope.fix(model, inputs, fp16=True)

    for result in (prepared, converted):
        with pytest.raises(onnxscope.OnnxscopeError, match="never overwritten"):
            result.save(target)


@pytest.mark.parametrize(
    "line",
    [
        "shapes small.onnx in.npz --set n=2 --output in.npz",
        "shapes small.onnx x=link.npz --output in.npz",
        "shapes small.onnx in.npz#0 --output in.npz",
        "fix small.onnx in.npz --fp16 --output small.onnx",
        "compare original.onnx reference.onnx in.npz --save weights.html",
        "view reference.onnx --output weights.html",
        "view reference.onnx --no-weights --output weights.html",
        "debug s.onnxscope --no-values --save s.onnxscope",
    ],
)
def test_a_command_never_writes_over_what_it_reads(line, capsys):
    assert main(line.split()) == 2
    assert "never overwritten" in capsys.readouterr().err


def test_a_new_data_file_never_replaces_the_weights_that_it_is_made_from(monkeypatch, capsys):
    monkeypatch.setattr(writing, "MOST_INLINE_BYTES", 0)  # As for a model over 2 GB.

    assert main(["shapes", "original.onnx", "--output", "model.onnx"]) == 2
    assert "'model.onnx.data' is one of the files" in capsys.readouterr().err
    assert not Path("model.onnx").exists()
    assert main(["shapes", "original.onnx", "--output", "other.onnx"]) == 0
    assert onnxscope.load("other.onnx").tensor("w").value()[299] == 300


def test_a_reproduction_never_replaces_the_inputs_that_it_is_made_from():
    onnxscope.extract("small.onnx", "repro", inputs=FEEDS, node="y")

    with pytest.raises(onnxscope.OnnxscopeError, match="never overwritten"):
        onnxscope.extract("small.onnx", "repro", inputs="repro/test_data_set_0", node="y")
