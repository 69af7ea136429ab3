import _thread
import threading
import time
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

import onnxscope
from onnxscope.runtime import Options, run_untouched
from onnxscope.runtime.capture.walk import Walk
from onnxscope.runtime.ort import isolation
from tests.support.models import export_inputs, export_path, parse

ENDLESS = parse(
    """(bool yes, float x) => (float y) {
        before = Neg(x)
        [loop] y = Loop(, yes, x) <body = b (int64 i, bool go, float a) => (bool more, float c) {
            more = Identity(go) [add] c = Add(a, x)
        }>
    }"""
)
FOREVER = {"yes": np.array(True), "x": np.array(1, "float32")}
TRAP = parse(
    "(int32[1] a, int32[1] b) => (int32[1] y, int32[1] z) { t = "
    "Identity(a) [divide] q = Div(t, b) y = Neg(q) z = Neg(b) }"
)


@contextmanager
def ctrl_c_when(ready):
    def press():
        while not ready():
            time.sleep(0.01)
        _thread.interrupt_main()

    thread = threading.Thread(target=press, daemon=True)
    thread.start()
    yield
    thread.join()


@pytest.fixture
def well_under_way(monkeypatch):
    entered, enter = [], Walk.enter
    monkeypatch.setattr(Walk, "enter", lambda *args: entered.append(1) or enter(*args))
    return lambda: len(entered) > 20


@pytest.mark.parametrize("isolate", [False, True])
def test_ctrl_c_stops_an_endless_loop_and_keeps_its_values(well_under_way, isolate):
    with ctrl_c_when(well_under_way):
        run = onnxscope.run(ENDLESS, FOREVER, isolate=isolate)

    assert run.interrupted
    assert (run["before"], run["c@10"]) == (-1, 12)
    assert (
        onnxscope.run(export_path("unet"), export_inputs("unet"), isolate=isolate).failure is None
    )


def test_ctrl_c_pauses_the_debugger(well_under_way):
    debugger = onnxscope.Debugger(ENDLESS, FOREVER)
    with ctrl_c_when(well_under_way):
        debugger.resume()
    iteration = debugger.address.iterations[0]

    assert debugger.reason == "interrupted"
    assert debugger.run_to(f"add@{iteration + 2}")["a"] == iteration + 3


def test_ctrl_c_stops_a_loop_inside_onnxruntime():
    soon = time.monotonic() + 0.5
    with ctrl_c_when(lambda: time.monotonic() > soon), pytest.raises(KeyboardInterrupt):
        run_untouched(onnxscope.load(ENDLESS), FOREVER, Options())


def test_a_native_crash_is_a_finding_that_names_the_node():
    feeds = {"a": np.array([-(2**31)], "int32"), "b": np.array([-1], "int32")}
    report = onnxscope.diagnose(TRAP, feeds, isolate=True)
    if report.run.failure is None or report.run.failure.stage != "crash":
        pytest.skip("this processor or onnxruntime does not trap")
    (finding,) = report.findings

    assert (finding.kind, finding.node, finding.sources[0].name) == ("crash", "divide", "a")
    assert (report.run["t"], report.run["z"]) == (-(2**31), 1)


def test_a_worker_that_is_killed_for_memory_names_the_node(monkeypatch):
    ask = isolation._Worker.ask

    def killed_in_div(self, key, action, argument=None):
        if action == "open" and b"Div" in argument.runnable.model:
            ask(self, key, "renew_arena")  # Wait until it has started.
            psutil.Process(self.process.pid).kill()  # As the kernel does.
        return ask(self, key, action, argument)

    monkeypatch.setattr(isolation._Worker, "ask", killed_in_div)
    failure = onnxscope.run(TRAP, {"a": [4], "b": [2]}, isolate=True).failure

    assert (failure.stage, failure.node.id) == ("crash", "divide")


def test_progress_goes_to_standard_error(capsys):
    onnxscope.run(export_path("unet"), export_inputs("unet"), progress=True)
    printed = capsys.readouterr()

    assert "18/18" in printed.err
    assert printed.out == ""
