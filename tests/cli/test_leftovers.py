"""Whatever ends a command, it leaves no process and no file behind."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import onnx
import psutil
import pytest

from onnxscope.cli import main
from onnxscope.runtime.ort import stop_worker
from tests.support.models import parse

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")
endings = pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])

TINY = parse("(float[1] x) => (float[1] y) { y = Neg(x) }")
ENDLESS = parse(
    """(bool yes, float x) => (float y) {
        y = Loop(, yes, x) <body = b (int64 i, bool go, float a) => (bool more, float c) {
            more = Identity(go) c = Add(a, x)
        }>
    }"""
)
STALLED_WRITE = """
import pathlib, time
from onnxscope.graph.io import replacing
from onnxscope.graph.io import replacing_folder
with replacing(pathlib.Path("kept")) as file, replacing_folder(pathlib.Path("repro")) as folder:
    file.write(b"new")
    (folder / "model.onnx").write_bytes(b"new")
    print(flush=True)
    time.sleep(100)
"""


def soon(holds):
    deadline = time.monotonic() + 120
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.05)
    return holds()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@endings
def test_a_write_that_is_killed_leaves_only_the_earlier_file(tmp_path, ending):
    (tmp_path / "kept").write_bytes(b"old")
    command = [sys.executable, "-c", STALLED_WRITE]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 3
        process.send_signal(signal.Signals[ending])

    assert process.returncode == -signal.Signals[ending]
    assert soon(lambda: [path.name for path in tmp_path.iterdir()] == ["kept"])
    assert (tmp_path / "kept").read_bytes() == b"old"


@endings
def test_the_workers_of_a_sweep_end_with_it(tmp_path, ending):
    onnx.save(ENDLESS, tmp_path / "m.onnx")
    (tmp_path / "samples.jsonl").write_text(f"{json.dumps({'yes': True, 'x': 1})}\n" * 8)
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-m", "onnxscope", "sweep", "m.onnx", "samples.jsonl", "--jobs", "2"]
    sweep = psutil.Popen(command, cwd=tmp_path, env={**os.environ, "TMPDIR": str(temporary)})
    tree = []
    try:
        assert soon(lambda: sum(bool(worker.children()) for worker in sweep.children()) == 2)
        tree = sweep.children(recursive=True)
        sweep.send_signal(signal.Signals[ending])

        assert soon(lambda: not any(map(is_alive, tree)))
        assert not list(temporary.glob("onnxscope*"))
    finally:
        for process in filter(is_alive, [sweep, *tree]):
            process.kill()
        sweep.wait()


@pytest.mark.parametrize("command", ["debug", "view"])
def test_no_room_for_temporary_files_is_a_clear_error(tmp_path, monkeypatch, capsys, command):
    onnx.save(TINY, tmp_path / "m.onnx")
    stop_worker()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "missing"))

    assert main([command, str(tmp_path / "m.onnx")]) == 2
    assert "point TMPDIR at another disk" in (said := capsys.readouterr().err)
    assert "Traceback" not in said


def test_a_map_that_is_not_json_is_explained(tmp_path, capsys):
    onnx.save(TINY, model := str(tmp_path / "m.onnx"))
    (tmp_path / "map.json").write_text('{"y": "y",}')

    assert main(["compare", model, model, "--map", str(tmp_path / "map.json")]) == 2
    assert "remove the comma before it" in capsys.readouterr().err
