"""What `record` captures, and what it leaves as it was."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest

import onnxscope
from tests.support.decoders import floats
from tests.support.models import parse
from tests.support.programs import logarithm, lookup, session_of

IDS, BAD_IDS = np.array([1, 7]), np.array([1, 12])


def plainly(session, ids):
    return session.run(None, {"ids": ids})[0]


def with_ort_values(session, ids):
    feeds = {"ids": ort.OrtValue.ortvalue_from_numpy(ids)}
    return session.run_with_ort_values(["rows"], feeds)[0].numpy()


def with_binding(session, ids):
    binding = session.io_binding()
    binding.bind_cpu_input("ids", ids)
    binding.bind_output("rows")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


def by_address(session, ids):
    binding, rows = session.io_binding(), np.empty((len(ids), 4), np.float32)
    binding.bind_input("ids", "cpu", 0, ids.dtype, ids.shape, ids.ctypes.data)
    binding.bind_output("rows", "cpu", 0, rows.dtype, rows.shape, rows.ctypes.data)
    session.run_with_iobinding(binding)
    return rows


def in_a_thread(session, ids):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(plainly, session, ids).result()


WAYS = [plainly, with_ort_values, with_binding, by_address, in_a_thread]


@pytest.mark.parametrize("call", WAYS)
def test_each_way_of_calling_is_recorded_and_gives_the_same_result(call):
    session = session_of(lookup())
    expected = plainly(session, IDS)

    with onnxscope.record() as recording:
        rows = call(session, IDS)

    (recorded,) = recording.calls
    np.testing.assert_array_equal(rows, expected)
    np.testing.assert_array_equal(recorded.outputs["rows"], expected)
    np.testing.assert_array_equal(recorded.inputs["ids"], IDS)
    assert (recorded.error, recorded.location.file) == (None, __file__)
    assert recorded.model.node("rows").op_type == "Gather"


@pytest.mark.parametrize("call", WAYS)
def test_an_error_that_the_program_swallows_is_diagnosed(call):
    session = session_of(lookup())
    with onnxscope.record() as recording:
        for ids in (IDS, BAD_IDS, IDS, BAD_IDS + 1):
            with contextlib.suppress(Exception):
                call(session, ids)

    report = onnxscope.diagnose(recording)

    (finding,) = report.findings
    assert (finding.kind, finding.step, finding.node) == ("index_out_of_bounds", 1, "rows")
    assert (finding.sources[0].index, finding.sources[0].value) == ((1,), 12)
    assert report.call_of(finding) is recording.calls[1]


def test_a_nan_in_an_output_is_diagnosed_in_its_own_model():
    first, second = session_of(lookup()), session_of(logarithm())
    with onnxscope.record() as recording:
        rows = plainly(first, IDS)
        second.run(None, {"x": np.abs(rows)})
        second.run(None, {"x": -np.abs(rows)})

    (finding,) = onnxscope.diagnose(recording).to_dict()["findings"]

    assert [finding[key] for key in ("kind", "node", "step", "call")] == ["non_finite", "y", 1, 2]


def test_a_session_that_cannot_be_made_is_diagnosed():
    model = parse("(int16[2] x) => (int16[2] y) { y = Sqrt(x) }")
    with onnxscope.record() as recording, contextlib.suppress(Exception):
        session_of(model)

    report = onnxscope.diagnose(recording)

    assert report.findings[0].op_type == "Sqrt"
    assert not report.ok


def test_values_are_copied_at_the_call():
    session, ids = session_of(lookup()), IDS.copy()
    with onnxscope.record() as recording:
        rows = plainly(session, ids)
        expected = rows.copy()
        ids[:], rows[:] = 0, 0

    np.testing.assert_array_equal(recording.calls[0].inputs["ids"], IDS)
    np.testing.assert_array_equal(recording.calls[0].outputs["rows"], expected)


def test_the_patch_is_undone_after_an_error_and_in_any_order():
    def methods():
        owners = (*ort.InferenceSession.__mro__[:2], ort.IOBinding)
        return [dict(vars(owner)) for owner in owners]

    before, session = methods(), session_of(lookup())
    with pytest.raises(Exception, match="out of data bounds"), onnxscope.record():
        plainly(session, BAD_IDS)
    assert methods() == before

    first, second = onnxscope.record().__enter__(), onnxscope.record().__enter__()
    first.__exit__()
    plainly(session, IDS)
    second.__exit__()
    assert (len(first.calls), len(second.calls), methods()) == (0, 1, before)


def test_threads_that_call_at_once_lose_no_call():
    session, start = session_of(lookup()), threading.Barrier(4)

    def work(id):
        start.wait()
        for _ in range(50):
            plainly(session, np.array([id]))

    with onnxscope.record() as recording, ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))

    assert [call.step for call in recording.calls] == list(range(200))
    for call in recording.calls:
        np.testing.assert_array_equal(call.outputs["rows"], floats(10, 4)[call.inputs["ids"]])


def test_past_its_memory_it_keeps_the_failure_and_the_first_and_latest_calls():
    session = session_of(logarithm())
    with onnxscope.record(memory="1MB") as recording:
        for step in range(300):
            session.run(None, {"x": np.full((1000, 4), -1 if step == 150 else step + 1, "f")})

    steps = [call.step for call in recording.calls]
    held = [value for c in recording.calls for value in (*c.inputs.values(), *c.outputs.values())]
    assert {0, 1, 150, 298, 299} <= set(steps)
    assert sum(value.nbytes for value in held) <= 1_000_000
    assert f"{300 - len(steps)} of 300 calls were dropped" in str(onnxscope.diagnose(recording))


def test_a_diagnosis_inside_the_block_is_not_recorded():
    with onnxscope.record() as recording:
        onnxscope.diagnose(lookup(), {"ids": BAD_IDS})

    assert recording.calls == ()
    assert "No InferenceSession was called" in str(onnxscope.diagnose(recording))


def test_a_failure_stays_a_finding_when_its_model_is_gone(tmp_path):
    session = session_of(lookup(), tmp_path / "gone.onnx")
    (tmp_path / "gone.onnx").unlink()
    with onnxscope.record() as recording, contextlib.suppress(Exception):
        plainly(session, BAD_IDS)

    report = onnxscope.diagnose(recording)

    assert "out of data bounds" in report.findings[0].message
    assert "no longer exists" in report.notes[0]
