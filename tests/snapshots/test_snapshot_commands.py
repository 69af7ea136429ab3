import json
import pickle

import numpy as np
import pytest

import onnxscope
from onnxscope.cli import main
from tests.snapshots.test_privacy import contents
from tests.support.models import case_files, export_path, parse

BERT = export_path("bert_swapped_inputs")
BERT_INPUTS = BERT.with_suffix(".inputs.npz")
UNET = export_path("unet")
UNET_INPUTS = UNET.with_suffix(".inputs.npz")


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """The exit status and the JSON of a command, run in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        status = main([*map(str, words), "--json"])
        return status, json.loads(capsys.readouterr().out)

    return call


def test_a_bug_travels_from_debug_to_debug_view_and_extract(command, tmp_path):
    status, first = command("debug", BERT, BERT_INPUTS, "--save", "bug.onnxscope", "--note", "hi")
    assert (status, first["saved"]["left_out"]) == (1, [])
    (tmp_path / "bug.onnxscope").rename("bug.zip")  # As a bug tracker may demand.

    status, again = command("debug", "bug.zip")
    assert (status, again["findings"], again["snapshot"]["note"]) == (1, first["findings"], "hi")
    assert command("debug", "bug.zip", "--rerun")[1]["findings"] == first["findings"]
    status, page = command("view", "bug.zip", "--output", "bug.html")
    assert (status, page["findings"]) == (1, first["findings"])
    status, made = command("extract", "bug.zip")
    assert (status, made["verified"], made["nodes"]) == (0, True, [first["findings"][0]["node"]])
    assert (tmp_path / "repro/repro.py").exists()


def test_the_terminal_shows_the_note_and_what_is_lacking(demo, tmp_path, capsys):
    path = onnxscope.save(demo, tmp_path / "a.onnxscope", note="from \x1b[2Jme", weights=False)
    assert main(["debug", str(path)]) == 1
    shown = capsys.readouterr().out
    assert all(
        words in shown for words in ("index 1 is outside", "from ", " weights", "onnxruntime")
    )
    assert "\x1b" not in shown


def test_a_saved_bare_run_is_diagnosed(command):
    onnxscope.save(onnxscope.run(*case_files("fp16_overflow")), "a.onnxscope")
    status, report = command("debug", "a.onnxscope")
    assert (status, report["findings"][0]["kind"]) == (1, "non_finite")


def test_compare_takes_snapshots_and_saves_one(command):
    assert command("debug", UNET, UNET_INPUTS, "--save", "a.onnxscope")[0] == 0
    status, diff = command("compare", UNET, "a.onnxscope", "--save", "b.onnxscope")
    assert (status, diff["match"]) == (0, True)
    assert onnxscope.load_snapshot("b.onnxscope").comparison.compared == diff["compared"] > 10
    assert command("compare", "b.onnxscope", "a.onnxscope")[0] == 0


def test_the_analyses_take_a_snapshots_path(tmp_path):
    path = onnxscope.save(onnxscope.run(UNET, UNET_INPUTS), tmp_path / "a.onnxscope")

    assert onnxscope.compare(UNET, path).match
    assert onnxscope.compare(model=str(path), reference=UNET).match
    assert onnxscope.diagnose(path).ok
    assert onnxscope.check(path).ok
    assert pickle.loads(pickle.dumps(onnxscope.compare)) is onnxscope.compare


@pytest.mark.parametrize("option", ["weights", "values"])
def test_what_a_snapshot_left_out_is_no_fault_of_the_model(option, command):
    onnxscope.save(onnxscope.run(UNET, UNET_INPUTS), "a.onnxscope", **{option: False})

    with pytest.raises(onnxscope.OnnxscopeError, match="No diagnosis can be made"):
        onnxscope.diagnose("a.onnxscope")
    assert command("check", "a.onnxscope", "--target", "onnxruntime")[0] == 0


def test_a_failure_that_nobody_diagnosed_is_a_finding(command):
    onnxscope.save(onnxscope.run(BERT, BERT_INPUTS), "a.onnxscope", values=False)

    status, report = command("debug", "a.onnxscope")

    assert (status, report["findings"][0]["op_type"]) == (1, "Gather")


def test_a_check_is_saved(command):
    _, found = command("check", BERT, "--target", "wonnx", "--save", "a.onnxscope")

    saved = onnxscope.load_snapshot("a.onnxscope").findings
    assert {f.message for f in saved} == {f["message"] for f in found["findings"]}


def test_shapes_are_saved(command):
    _, shapes = command("shapes", UNET, "--save", "a.onnxscope", "--no-weights")
    assert onnxscope.load_snapshot("a.onnxscope").shapes.to_dict()["tensors"] == shapes["tensors"]


def test_view_leaves_the_weights_out(command, demo, tmp_path):
    table = demo.run[demo.run.failure.node.inputs[0]].tobytes()
    for flags, expected in (([], True), (["--no-weights"], False), (["--no-values"], False)):
        assert command("view", BERT, BERT_INPUTS, "--output", "a.html", *flags)[0] == 1
        assert (table in contents(tmp_path / "a.html")) == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([BERT, "--save", "a.txt"], "End it in .onnxscope or .html"),
        ([BERT, "--save", "nowhere/a.html"], "folder does not exist"),
        ([BERT, "--no-weights"], "Add --save"),
        ([BERT, "--save", "a.html", "--max-size", "big"], "not a size"),
        (["absent.onnxscope"], "does not exist"),
        (["private.onnxscope", "--rerun"], "weights were left out"),
        (["private.onnxscope", "--profile"], "add --rerun"),
    ],
)
def test_a_slip_gets_a_clear_error(command, words, message):
    onnxscope.save(UNET, "private.onnxscope", weights=False)
    status, report = command("debug", *words)
    assert status == 2
    assert message in report["error"]


def failing_debugger():
    text = "(int64[1] ids) => (float[1, 3] y) { [copy] i = Identity(ids) [pick] y = Gather(w, i) }"
    return onnxscope.Debugger(parse(text, w=np.ones((4, 3), np.float32)), {"ids": np.array([9])})


@pytest.mark.parametrize("options", [{}, {"tensors": ["y"]}, {"values": False}])
def test_a_snapshot_of_an_overridden_run_says_so(tmp_path, capsys, options):
    debugger = failing_debugger().override("ids", np.array([1])).resume()
    path = onnxscope.save(debugger.run, tmp_path / "s.onnxscope", **options)

    main(["debug", str(path)])

    text = capsys.readouterr().out
    assert "overrid" in text and "only as a whole" not in text
    assert onnxscope.load_snapshot(path).run.overridden == ("ids",)


def test_a_snapshot_of_a_paused_run_says_so(tmp_path, capsys):
    path = onnxscope.save(failing_debugger().step(), tmp_path / "s.onnxscope")

    main(["debug", str(path)])

    text = capsys.readouterr().out
    assert "paused at 'pick'" in text and "only as a whole" not in text
    assert onnxscope.load_snapshot(path).run.paused_at == "pick"
