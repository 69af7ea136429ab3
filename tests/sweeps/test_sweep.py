import json
import os
import platform
import signal
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.sweeps.plan import Plan
from tests.support.commands import onnxscope_json
from tests.support.models import export_inputs, export_path, parse
from tests.support.samples import (
    CRASHING,
    MIXED_GROUPS,
    TABLE,
    fragile_model,
    mixed_samples,
    sample,
    summary,
)

MODEL = onnxscope.load(fragile_model())


@pytest.fixture
def diagnosed(monkeypatch):
    """The feeds of each sample that was diagnosed."""
    calls, diagnosis = [], Plan.diagnosis
    monkeypatch.setattr(
        Plan, "diagnosis", lambda plan, feeds: calls.append(feeds) or diagnosis(plan, feeds)
    )
    return calls


def test_failures_are_grouped_by_cause_and_only_they_are_diagnosed(diagnosed):
    results = onnxscope.sweep(MODEL, iter(mixed_samples()))

    assert summary(results) == MIXED_GROUPS
    assert (results.total, results.passed, results.ok, len(diagnosed)) == (60, 54, False, 6)
    assert "6 of 60 samples failed, with 3 causes" in str(results)
    assert json.loads(json.dumps(results.to_dict()))["groups"][1]["names"] == ["#7", "#8"]


def test_an_example_opens_in_the_inspector_though_its_array_was_reused(tmp_path):
    def reusing():
        feeds = sample()
        for id in (1, 99, 2):
            feeds["ids"][0] = id
            yield feeds

    results = onnxscope.sweep(MODEL, reusing())
    (group,) = results.groups

    assert group.example.run["ids"].tolist() == [99, 2]
    assert group.example.findings[0] == group.finding
    for shown in (group.example, group, results):
        assert onnxscope.inspect(shown) is not None


def test_a_real_model_gives_its_real_causes():
    clean = export_inputs("gpt2")
    bad_id = {**clean, "input_ids": clean["input_ids"] + 10**6}
    lists = {name: value.tolist() for name, value in clean.items()}
    swapped_bytes = {name: value.astype(">i8") for name, value in clean.items()}

    results = onnxscope.sweep(
        export_path("gpt2"), {"a": clean, "b": bad_id, "c": lists, "d": swapped_bytes}
    )

    assert [(g.finding.kind, g.names) for g in results.groups] == [("index_out_of_bounds", ("b",))]


def test_a_fault_that_values_do_not_change_is_diagnosed_once(diagnosed):
    wrong_dtype = [{**sample(), "scale": np.array([at], "float64")} for at in range(20)]
    unknown_op = parse("(float[1] x) => (float[1] y) { y = Nonsense(x) }")

    assert [g.count for g in onnxscope.sweep(MODEL, wrong_dtype).groups] == [20]
    assert [g.count for g in onnxscope.sweep(unknown_op, [[1.0]] * 20).groups] == [20]
    assert len(diagnosed) == 2


def test_a_masks_infinity_passes_and_hides_no_other(diagnosed):
    mask = np.array([0, -np.inf], "float32")
    model = parse("(float[2] x) => (float[2] y) { l = Log(x)  y = Add(l, mask) }", mask=mask)

    results = onnxscope.sweep(model, [[1.0, 2.0]] * 5 + [[0.0, 2.0]])

    assert ([group.samples for group in results.groups], len(diagnosed)) == ([(5,)], 2)


def test_a_folder_may_mix_forms_and_hold_unreadable_files(tmp_path):
    np.savez(tmp_path / "s2.npz", **sample())
    np.savez(tmp_path / "s10.npz", **sample([99]))
    np.save(tmp_path / "labels.npy", [1])
    (tmp_path / "README.md").write_text("not a sample")
    (tmp_path / "s3").mkdir()
    for name, value in sample([77]).items():
        np.save(tmp_path / "s3" / name, value)
    line = json.dumps({name: value.tolist() for name, value in sample().items()})
    (tmp_path / "t.JSONL").write_text(f"{line}\n{line[:20]}\n{line}\n{line[:30]}", "utf-16")

    results = onnxscope.sweep(MODEL, tmp_path)

    names = [[name[len(str(tmp_path)) + 1 :] for name in g.names] for g in results.groups]
    assert names == [["s3", "s10.npz"], ["t.JSONL#1", "t.JSONL#3"], ["labels.npy"]]
    assert (results.total, results.groups[1].example) == (8, None)
    assert onnxscope.run(MODEL, results.groups[0].names[0])["ids"].tolist() == [77]


def test_each_array_in_a_folder_is_a_sample_for_a_model_with_one_input(tmp_path):
    for at, value in enumerate([1, -1, 2]):
        np.save(tmp_path / f"input_{at}.npy", np.array([value], "float32"))

    results = onnxscope.sweep(parse("(float[1] x) => (float[1] y) { y = Log(x) }"), tmp_path)

    assert (results.total, [group.samples for group in results.groups]) == (3, [(1,)])


def test_departures_from_a_reference_are_blamed_on_their_node():
    changed = fragile_model(np.where(TABLE == 5, 5.5, TABLE).astype("float32"))
    samples = [sample([id]) for id in (0, 4, 2, 4)]

    (group,) = onnxscope.sweep(changed, samples, reference=MODEL).groups

    assert (group.finding.kind, group.finding.node, group.samples) == ("mismatch", "lookup", (1, 3))
    assert not group.example.match
    assert onnxscope.sweep(changed, samples, reference=MODEL, rtol=0.2).ok


def test_a_reference_that_fails_is_never_a_match():
    results = onnxscope.sweep(MODEL, [sample([1]), sample([8])], reference=fragile_model(TABLE[:5]))

    assert [group.samples for group in results.groups] == [(1,)]
    assert "reference" in str(results.groups[0])


def test_ctrl_c_keeps_the_results_so_far():
    def interrupted():
        yield from mixed_samples()[:5]
        signal.raise_signal(signal.SIGINT)

    results = onnxscope.sweep(MODEL, interrupted())

    assert (results.interrupted, results.total, results.groups[0].samples) == (True, 5, (3,))


def test_max_failures_ends_an_endless_stream():
    endless = iter(lambda: sample([99]), None)

    assert onnxscope.sweep(MODEL, endless, max_failures=2).total == 2


def test_progress_counts_the_samples(capsys):
    onnxscope.sweep(MODEL, [sample()] * 7, progress=True)

    assert "7/7" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("samples", "options", "cause"),
    [
        ([], {}, "no samples"),
        (sample(), {}, "one sample"),
        (3, {}, "not int"),
        ("nowhere", {}, "do not exist"),
        ([sample()], {"rtol": 0.1}, "none is given"),
        ([sample()], {"executor": 4}, "no concurrent.futures executor"),
    ],
)
def test_a_sweep_that_would_say_nothing_is_refused(samples, options, cause):
    with pytest.raises(onnxscope.OnnxscopeError, match=cause):
        onnxscope.sweep(MODEL, samples, **options)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 traps")
def test_the_command_survives_a_crash_and_saves_examples(tmp_path):
    onnx.save(fragile_model(), tmp_path / "m.onnx")
    for at, feeds in enumerate([sample(), CRASHING, sample([99]), sample([98]), sample()]):
        np.savez(tmp_path / f"{at}.npz", **feeds)

    status, report = onnxscope_json("sweep", "m.onnx", ".", "--output", "out", cwd=tmp_path)

    groups = [(group["finding"]["kind"], group["names"]) for group in report["groups"]]
    assert groups == [("index_out_of_bounds", ["2.npz", "3.npz"]), ("crash", ["1.npz"])]
    assert (status, report["passed"], len(report["output"])) == (1, 2, 2)
    assert all((tmp_path / page).stat().st_size for page in report["output"])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a named pipe and SIGINT")
@pytest.mark.parametrize("jobs", ["1", "2"])
def test_ctrl_c_ends_the_command_in_an_endless_loop_with_its_results(jobs, tmp_path):
    model = parse(
        """(bool c) => (bool y) {
            y = Loop("", c, c) <body = b (int64 i, bool go, bool v) => (bool more, bool w) {
                more = Identity(go)  w = Identity(v) }>
        }"""
    )
    onnx.save(model, tmp_path / "m.onnx")
    (tmp_path / "0.json").write_text("")
    (tmp_path / "1.json").write_text("true")
    os.mkfifo(tmp_path / "0.npz")
    command = [sys.executable, "-m", "onnxscope", "sweep", "m.onnx", ".", "--json", "--jobs", jobs]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        (tmp_path / "0.npz").write_bytes(b"")  # This waits until the sweep reads it.
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate(timeout=60)[0])

    assert (report["interrupted"], report["failed"]) == (True, 2)
    assert process.returncode == 130


def test_a_pattern_that_no_shell_expanded_is_expanded(tmp_path):
    for name in ("a1", "a2", "b"):
        np.savez(tmp_path / name, **sample())
    assert onnxscope.sweep(MODEL, tmp_path / "a*.npz").passed == 2


def test_samples_that_a_folders_own_arrays_hide_are_named(tmp_path):
    for name, value in sample().items():
        np.save(tmp_path / name, value)
    np.savez(tmp_path / "other", **sample([99]))
    results = onnxscope.sweep(MODEL, tmp_path)
    assert (results.total, "other.npz" in results.notes[0]) == (1, True)


def test_a_page_that_cannot_be_written_does_not_cost_the_results(tmp_path):
    onnx.save(fragile_model(), tmp_path / "m.onnx")
    np.savez(tmp_path / "bad", **sample([99]))
    (tmp_path / "out/cause-1-index_out_of_bounds.html").mkdir(parents=True)

    status, report = onnxscope_json("sweep", "m.onnx", "bad.npz", "--output", "out", cwd=tmp_path)

    assert (status, report["failed"], report["output"]) == (1, 1, [])
    assert "has no page" in report["notes"][0]
