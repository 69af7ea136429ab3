"""`onnxscope record`, as a user's shell runs it."""

import json

import onnx
import pytest

import onnxscope
from onnxscope.cli import main
from tests.support.commands import onnxscope_command
from tests.support.programs import lookup

PROGRAM = """
import atexit, os, sys
from concurrent.futures import ThreadPoolExecutor
import numpy, onnxruntime

assert __name__ == "__main__"
session = onnxruntime.InferenceSession("lookup.onnx")
os.chdir("..")
print("arguments", sys.argv[2:])
os.write(1, b"from native code\\n")
atexit.register(print, "on exit")
pool = ThreadPoolExecutor(1)
pool.submit(lambda: session.run(None, {"ids": numpy.array([int(sys.argv[1])])}))
if "--give-up" in sys.argv:
    raise ValueError("no audio device")
"""


@pytest.fixture
def folder(tmp_path):
    onnx.save(lookup(), tmp_path / "lookup.onnx")
    (tmp_path / "app.py").write_text(PROGRAM)
    return tmp_path


def test_with_json_standard_output_holds_only_the_report(folder):
    done = onnxscope_command("record", "--json", "--save", "a.onnxscope", "app.py", 12, cwd=folder)

    report = json.loads(done.stdout)
    (finding,) = report["findings"]
    assert (done.returncode, finding["kind"], finding["step"]) == (1, "index_out_of_bounds", 0)
    assert finding["location"]["line"] == 13
    assert (report["models"][0]["name"], len(report["calls"])) == ("lookup.onnx", 1)
    assert all(text in done.stderr for text in ("arguments", "from native code", "on exit"))
    assert onnxscope.load_snapshot(folder / "a.onnxscope").findings[0].node == "rows"


def test_a_module_keeps_its_output_and_all_that_follows_its_name(folder):
    done = onnxscope_command("record", "-m", "app", 3, "--json", "--save", "-h", cwd=folder)

    assert done.returncode == 0
    assert done.stdout.startswith("arguments ['--json', '--save', '-h']\nfrom native code\n")
    assert "1 call of 1 model: no fault found" in done.stdout


def test_a_program_that_fails_for_another_reason_is_no_success(folder):
    done = onnxscope_command("record", "app.py", 3, "--give-up", cwd=folder)

    assert done.returncode == 2
    assert "ValueError: no audio device" in done.stdout
    assert 'app.py", line 15' in done.stderr
    assert "runpy" not in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "Name the program"),
        (["missing.py"], "does not exist"),
        (["-m", "no_such_module"], "no module"),
        (["lookup.onnx"], "no Python script"),
        (["--memory", "lots", "app.py"], "not a size"),
    ],
)
def test_a_slip_is_named_before_anything_runs(folder, words, message, monkeypatch, capfd):
    monkeypatch.chdir(folder)

    assert main(["record", *words]) == 2
    assert message in capfd.readouterr().err
