import numpy as np
import onnx
import pytest

from onnxscope.cli import main
from tests.support.commands import onnxscope_command, onnxscope_json
from tests.support.models import FIXTURES, case_files, export_path, parse

SWAPPED = export_path("bert_swapped_inputs"), FIXTURES / "models" / "bert_swapped_inputs.inputs.npz"


def test_debug_explains_the_swapped_inputs_on_one_screen():
    done = onnxscope_command("debug", *SWAPPED)

    assert (done.returncode, done.stderr) == (1, "")
    assert len(done.stdout.splitlines()) < 20
    for line in (
        "Gather /embeddings/token_type_embeddings/Gather: index 1 is outside a table of 1 row",
        "embeddings.token_type_embeddings.weight  float32 [1, 32]",
        "input attention_mask[0, 0] = 1   (6 of 6 indices are out of range)",
        "attention_mask and token_type_ids look swapped in this export",
        "(✓ tried: the model runs, and each input reaches the table that is named after it)",
    ):
        assert line in done.stdout


def test_json_has_the_documented_fields():
    status, report = onnxscope_json("debug", *SWAPPED)
    (finding,) = report["findings"]

    assert (status, report["schema"], finding["fix"]["verified"]) == (1, 1, True)
    assert {key: finding[key] for key in ("kind", "severity", "op_type", "frames", "path")} == {
        "kind": "index_out_of_bounds",
        "severity": "error",
        "op_type": "Gather",
        "frames": [],
        "path": ["attention_mask"],
    }
    assert (
        finding["sources"][0].items()
        >= {"kind": "input", "name": "attention_mask", "index": [0, 0], "value": 1}.items()
    )


def test_nan_is_a_string_in_json(tmp_path):
    onnx.save(parse("(float[1] x) => (float[1] y) { y = Neg(x) }"), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", x=np.array([np.nan], "float32"))

    _, report = onnxscope_json("debug", tmp_path / "m.onnx", tmp_path / "x.npz")

    assert report["findings"][0]["sources"][0]["value"] == "nan"


def test_a_warning_alone_exits_with_0_and_a_profile_can_follow(capsys):
    assert main(["debug", *map(str, case_files("cast_overflows")), "--profile"]) == 0
    assert "Kernel time" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["debug", "nowhere.onnx"], "does not exist"),
        (["debug", SWAPPED[1]], ".npz archive"),
        (["debug", SWAPPED[0], "nowhere.npz"], "not exist"),
        (["debug", *SWAPPED, "--provider", "nope"], "not available"),
        (["debug"], "required: MODEL"),
        (["debgu"], "invalid choice"),
    ],
)
def test_a_job_that_cannot_be_done_exits_with_2_and_names_the_cause(capsys, words, cause):
    assert main([*map(str, words), "--json"]) == 2
    printed = capsys.readouterr()

    assert printed.out.startswith('{"schema": 1, "error": ')
    assert cause in printed.out
    assert "Traceback" not in printed.err


def test_control_characters_in_a_name_do_not_reach_the_terminal(tmp_path, capsys):
    model = parse("(float[1] x) => (float y) { y = Gather(x, i) }", i=np.array(5))
    model.graph.node[0].name = "\x1b[2J[red]a\nb\u202e"
    onnx.save(model, tmp_path / "m.onnx")

    main(["debug", str(tmp_path / "m.onnx")])

    assert r"\x1b[2J[red]a\nb\u202e" in capsys.readouterr().out
