"""Every command takes the same forms of inputs. They run in this process, to save its start."""

import json

import numpy as np
import onnx
import pytest

from onnxscope.cli import main
from tests.support.models import FIXTURES, export_path, parse

SAVED = FIXTURES / "formats" / "bert_swapped_inputs"
ENCODER = FIXTURES / "formats" / "transformer_encoder"
COMMANDS = {
    "debug": [],
    "view": ["--output", "out.html"],
    "shapes": ["--output", "out.onnx"],
    "compare": [],
    "fix": ["--output", "out.onnx"],
    "extract": ["--output", "out"],
}


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    onnx.save(parse("(float[N] a, int64[1] i) => (float[1] y) { y = Gather(a, i) }"), "m.onnx")

    def run(name, model, *inputs):
        reference = [model] if name == "compare" else []
        status = main(
            [name, *map(str, (model, *reference, *inputs)), *COMMANDS.get(name, ()), "--json"]
        )
        return status, json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("name", [*COMMANDS, "sweep"])
def test_every_command_takes_several_inputs_by_name(command, name, tmp_path):
    (tmp_path / "a.JSON").write_text("[1, 2]", "utf-16")

    _, report = command(name, "m.onnx", "a.JSON", "i=[1]" if name == "shapes" else "i=[5]")
    status, refused = command(name, "m.onnx", "a.JSON", "i=gone.npy")

    assert "error" not in report
    assert (status, refused["error"]) == (2, "The file 'gone.npy' does not exist.")


def test_a_saved_form_gives_the_clean_diagnosis(command):
    model = export_path("bert_swapped_inputs")

    clean = command("debug", model, model.with_suffix(".inputs.npz"))

    assert command("debug", model, SAVED / "test_data_set_0") == clean
    assert clean[1]["findings"][0]["kind"] == "index_out_of_bounds"


@pytest.mark.parametrize("reference", ["test_data_set_0", "polygraphy_outputs_dir"])
def test_compare_takes_saved_outputs(reference, capsys):
    paths = (
        export_path("transformer_encoder"),
        ENCODER / reference,
        ENCODER / "polygraphy_inputs.json",
    )

    assert main(["compare", *map(str, paths), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["compared"] == 1


@pytest.mark.parametrize("name", [*COMMANDS, "check", "sweep"])
def test_every_command_names_a_file_that_is_no_model(command, name):
    inputs = [] if name == "check" else [SAVED / "inputs.json"]

    status, report = command(name, FIXTURES / "formats/not_models/pytorch_checkpoint.pt", *inputs)

    assert (status, "a PyTorch checkpoint" in report["error"]) == (2, True)


@pytest.mark.parametrize("name", [*COMMANDS, "check", "sweep"])
def test_control_characters_in_names_never_reach_the_terminal(name, capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    odd = "\x1b[2J\x9b\u202e[/bold]"
    model = parse("(int64[1] i) => (float[1] y) { y = Gather(w, i) }", w=np.ones(2, "float32"))
    model.graph.node[0].name = model.graph.node[0].input[1] = model.graph.input[0].name = odd
    onnx.save(model, "m.onnx")
    (tmp_path / "in.json").write_text("[5]")
    rest = {"check": [], "compare": ["m.onnx", "in.json"]}.get(name, ["in.json"])

    main([name, "m.onnx", *rest, *COMMANDS.get(name, ())])

    printed = "".join(capsys.readouterr())
    assert printed and "bug in onnxscope" not in printed
    assert not set(printed) & set("\x1b\x9b\u202e")
