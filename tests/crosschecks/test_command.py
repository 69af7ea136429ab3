"""The command, with programs in processes of their own."""

import json
import shlex
import sys
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

import onnxscope
from onnxscope import OnnxscopeError
from onnxscope.cli import main
from tests.crosschecks.models import X, model_of
from tests.support.models import export_inputs, export_path

MODEL = model_of(["t = Tanh(x)", "y = Erf(t)"])


def script(folder, text):
    path = folder / "my runtime.py"
    path.write_text(f"import os, subprocess, sys\nmodel = open(sys.argv[1], 'rb').read()\n{text}")
    return f"{shlex.join([sys.executable, '-S', str(path)])} {{model}} {{inputs}} {{outputs}}"


@pytest.fixture
def files(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    np.savez(tmp_path / "in.npz", **X)
    return [str(tmp_path / "m.onnx"), str(tmp_path / "in.npz")]


def test_the_report_has_the_runtime_its_runs_and_the_fault(files, capsys):
    faults = json.dumps([{"op": "Erf", "does": "refuse", "says": "no {op}"}])
    stand_in = [sys.executable, str(Path(__file__).with_name("stand_in.py")), faults]
    command = f"{shlex.join(stand_in)} {{model}} {{inputs}} {{outputs}}"
    assert main(["crosscheck", *files, "--command", command, "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["runtime"] == {"name": "stand_in.py", "version": None} and report["runs"] > 1
    assert [(f["kind"], f["node"]) for f in report["findings"]] == [("unsupported", "y")]


@pytest.mark.parametrize(
    ("ending", "kind", "words"),
    [
        ("os.kill(os.getpid(), 9)", "crash", "killed by SIGKILL"),
        ("print('panicked at x.rs', file=sys.stderr); sys.exit(101)", "crash", "status 101"),
        ("sys.exit(-1)", "unsupported", "refuses it"),
    ],
)
def test_how_a_program_ends_decides_the_kind(tmp_path, ending, kind, words):
    command = script(tmp_path, f"if b'Erf' in model: {ending}")
    (finding,) = onnxscope.crosscheck(MODEL, X, command=command).findings
    assert (finding.kind, finding.node) == (kind, "y") and words in finding.message


def test_a_program_that_hangs_is_stopped_with_its_children(tmp_path):
    wait = "subprocess.Popen([sys.executable, '-S', '-c', 'import time; time.sleep(600)'])"
    note = f"print(child.pid, file=open({str(tmp_path / 'pids')!r}, 'a'), flush=True)"
    command = script(tmp_path, f"if b'Erf' in model: child = {wait}; {note}; child.wait()")
    model = model_of(["y = Erf(x)"])
    (finding,) = onnxscope.crosscheck(model, X, command=command, timeout=2).findings
    assert (finding.kind, finding.node) == ("crash", "y") and "hangs" in finding.message
    for pid in map(int, (tmp_path / "pids").read_text().split()):
        assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_no_shell_reads_the_command(tmp_path):
    command = f"{script(tmp_path, 'assert sys.argv[4:6] == [chr(59), chr(42)]')} ; *"
    assert onnxscope.crosscheck(MODEL, X, command=command).ok


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name the runtime"),
        (["--runtime", "opnvino"], "Did you mean 'openvino'"),
        (["--runtime", "tract", "--python", "/no/such/env"], "neither a Python nor"),
        (["--runtime", "tract", "--command", "x {model}"], "not both"),
        (["--runtime", "tract", "--provider", "cpu"], "for onnxruntime only"),
        (["--runtime", "tract", "--timeout", "0"], "positive number of seconds"),
        (["--command", "no-such-program {model}"], "Cannot start 'no-such-program'"),
        (["--command", "true"], "where the model goes"),
        (["--command", "x '{model}"], "cannot be split into words"),
        (["--provider", "nope"], "not available"),
    ],
)
def test_a_job_that_cannot_be_done_exits_with_2(files, capsys, words, message):
    assert main(["crosscheck", *files, *words]) == 2
    assert message in capsys.readouterr().err


def test_a_missing_runtime_is_no_fault_of_the_model(monkeypatch, tmp_path):
    (tmp_path / "tract.py").write_text("raise ImportError('libtract.so is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(OnnxscopeError, match=r"libtract\.so is missing.*pip install tract"):
        onnxscope.crosscheck(MODEL, X, runtime="tract")


def test_outputs_that_are_no_arrays_are_the_programs_fault(tmp_path):
    command = script(tmp_path, "open(sys.argv[3], 'w').write('1, 2')")
    with pytest.raises(OnnxscopeError, match=r"no \.npz of arrays"):
        onnxscope.crosscheck(MODEL, X, command=command)


def test_a_model_that_onnxruntime_cannot_run_is_sent_to_debug(tmp_path):
    with pytest.raises(OnnxscopeError, match=r"onnxruntime itself fails.*onnxscope debug"):
        name = "bert_swapped_inputs"
        onnxscope.crosscheck(export_path(name), export_inputs(name), command=script(tmp_path, ""))


def test_a_classifiers_maps_and_labels_are_compared():
    name = "sklearn_zipmap"
    result = onnxscope.crosscheck(export_path(name), export_inputs(name), runtime="onnxruntime")
    assert result.ok and not result.notes


def test_check_points_to_the_runtime_that_it_only_predicts():
    assert "--runtime tract" in str(onnxscope.check(MODEL, target="tract"))
    assert "crosscheck" not in str(onnxscope.check(MODEL, target="wonnx"))
