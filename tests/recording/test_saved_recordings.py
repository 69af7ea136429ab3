"""A recording of several models, as one snapshot."""

import contextlib
import json
import zipfile

import numpy as np
import pytest

import onnxscope
from tests.support.commands import onnxscope_json
from tests.support.programs import decode, decoder, logarithm, lookup, session_of

SECRET = np.full((3, 4), 1234.5678, np.float32)


@pytest.fixture(scope="module")
def recording():
    sessions = [session_of(model) for model in (logarithm(), lookup(), decoder())]
    with onnxscope.record() as recording:
        sessions[0].run(None, {"x": SECRET})
        with contextlib.suppress(Exception):
            sessions[1].run(None, {"ids": np.array([1, 12])})
        decode(sessions[2], change=lambda feeds, _: {"position_ids": feeds["position_ids"] * 0})
    return recording


@pytest.fixture(scope="module")
def path(recording, tmp_path_factory):
    return onnxscope.save(recording, tmp_path_factory.mktemp("saved") / "calls.onnxscope")


def test_every_call_and_finding_comes_back(recording, path):
    snapshot = onnxscope.load_snapshot(path)

    assert snapshot.calls_report.to_dict() == onnxscope.diagnose(recording).to_dict()
    assert [(f.kind, f.step) for f in snapshot.findings] == [
        ("index_out_of_bounds", 0),
        ("bad_feed", 1),
    ]
    for saved, call in zip(snapshot.recording.calls, recording.calls, strict=True):
        np.testing.assert_equal([saved.inputs, saved.outputs], [call.inputs, call.outputs])
    assert snapshot.run.failure.node.name == "rows"


def test_its_calls_can_be_made_and_diagnosed_again(recording, path, tmp_path):
    snapshot = onnxscope.load_snapshot(onnxscope.save(path, tmp_path / "again.onnxscope"))

    run = snapshot.recording.calls[-1].capture()
    np.testing.assert_allclose(run["logits"], recording.calls[-1].outputs["logits"], atol=1e-4)
    again = onnxscope.diagnose(snapshot.recording)
    assert [f.message for f in again.findings] == [f.message for f in snapshot.findings]


def test_debug_reports_all_of_its_models(path):
    status, report = onnxscope_json("debug", path)

    assert (status, len(report["models"]), len(report["findings"])) == (1, 3, 2)


@pytest.mark.parametrize("options", [{"values": False}, {"weights": False}, {"max_size": "9kB"}])
def test_a_private_or_capped_one_holds_only_the_call_at_fault(recording, options, tmp_path):
    path = onnxscope.save(recording, tmp_path / "small.onnxscope", **options)

    snapshot = onnxscope.load_snapshot(path)
    assert "7 other calls of the recording" in snapshot.left_out
    assert (snapshot.recording, snapshot.findings[0].node) == (None, "rows")
    with zipfile.ZipFile(path) as archive:
        assert not any(SECRET[0].tobytes() in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize(
    "damage",
    [
        lambda calls: calls.update(focus=99),
        lambda calls: calls["findings"][0].update(call=99),
        lambda calls: calls["calls"][0].update(model=9),
        lambda calls: calls["calls"][0].pop("links"),
    ],
)
def test_a_damaged_list_of_calls_is_named(path, damage, tmp_path):
    damaged = tmp_path / "damaged.onnxscope"
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(damaged, "w") as target:
        calls = json.loads(source.read("calls.json"))
        damage(calls)
        for name in source.namelist():
            target.writestr(name, json.dumps(calls) if name == "calls.json" else source.read(name))

    with pytest.raises(onnxscope.OnnxscopeError, match="is damaged"):
        onnxscope.load_snapshot(damaged)
