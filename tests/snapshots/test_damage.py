import contextlib
import json
import random
import tracemalloc
import zipfile

import numpy as np
import pytest

import onnxscope
from onnxscope.snapshots import archive, values
from tests.snapshots.bits import assert_same_run
from tests.support.damage import damaged
from tests.support.models import case_files, parse


@pytest.fixture(scope="module")
def report():
    return onnxscope.diagnose(*case_files("bad_id_in_a_loop"))


@pytest.fixture
def path(report, tmp_path):
    return onnxscope.save(report, tmp_path / "a.onnxscope")


def rewrite(path, changes):
    """Replace entries by bytes, or by what a function makes of their JSON; None removes one."""
    with zipfile.ZipFile(path) as old:
        entries = {name: old.read(name) for name in old.namelist()}
    for name, change in changes.items():
        if callable(change):
            change = json.dumps(change(json.loads(entries[name]))).encode()
        entries[name] = change
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new:
        for name, data in entries.items():
            if data is not None:
                new.writestr(name, data)


def assert_refused(path, words):
    tracemalloc.start()
    try:
        with pytest.raises(onnxscope.OnnxscopeError, match=words):
            onnxscope.load_snapshot(path)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()


def test_a_file_cut_anywhere_is_called_truncated(path):
    data = path.read_bytes()
    for length in (0, 3, 40, len(data) // 2, len(data) - 30, len(data) - 1):
        path.write_bytes(data[:length])
        assert_refused(path, "truncated")


def test_a_flipped_bit_is_an_error_or_changes_nothing(path, report):
    data, chance, errors = path.read_bytes(), random.Random(0), 0
    for _ in range(300):
        flipped = bytearray(data)
        flipped[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        path.write_bytes(flipped)
        try:
            snapshot = onnxscope.load_snapshot(path)
        except onnxscope.OnnxscopeError:
            errors += 1
            continue
        assert_same_run(snapshot.run, report.run)
        assert snapshot.report.to_dict() == report.to_dict()
    assert errors > 100


def scrambled(document, chance):
    """The JSON with one part, at any depth, replaced by something else."""
    if not document or not isinstance(document, dict | list) or chance.random() < 0.15:
        return chance.choice([None, -1, 1e99, "", "x", [], [None], {}, {"x": 1}, True])
    key = chance.choice(list(document) if isinstance(document, dict) else range(len(document)))
    document[key] = scrambled(document[key], chance)
    return document


def test_damage_with_a_right_checksum_raises_only_our_own_error(report, tmp_path):
    other = onnxscope.run(report.graph, {name: 0 * x for name, x in report.run.inputs.items()})
    results = [report, onnxscope.infer_shapes(report.graph), onnxscope.compare(report.run, other)]
    path = onnxscope.save(results, tmp_path / "a.onnxscope", tensors="findings")
    data, chance = path.read_bytes(), random.Random(0)
    with zipfile.ZipFile(path) as opened:
        entries = {name: opened.read(name) for name in opened.namelist() if "weights" not in name}
    documents = [name for name in entries if name.endswith(".json")]
    for turn in range(300):
        path.write_bytes(damaged(data, chance) if turn % 3 == 0 else data)
        if turn % 3 == 1:
            name = chance.choice(list(entries))
            rewrite(path, {name: damaged(entries[name], chance)})
        elif turn % 3 == 2:
            rewrite(path, {chance.choice(documents): lambda found: scrambled(found, chance)})
        with contextlib.suppress(onnxscope.OnnxscopeError):
            snapshot = onnxscope.load_snapshot(path)
            for part in (
                snapshot,
                snapshot.run,
                snapshot.report,
                snapshot.shapes,
                snapshot.comparison,
            ):
                assert part is None or (str(part) and part.to_dict())
            for key in snapshot.run or ():
                snapshot.run.get(key)


def test_damage_in_a_large_file_shows_when_that_value_is_read(tmp_path):
    x = np.random.default_rng(0).random(1_500_000, "f")
    run = onnxscope.run(parse("(float[N] x) => (float[N] y) { y = Neg(x) }"), {"x": x})
    path = onnxscope.save(run, tmp_path / "a.onnxscope")
    data = bytearray(path.read_bytes())
    data[3_000_000] ^= 1
    path.write_bytes(data)
    saved = onnxscope.load_snapshot(path).run

    assert np.array_equal(saved["y"], -x)
    with pytest.raises(onnxscope.OnnxscopeError, match="checksum"):
        saved["x"]
    path.unlink()
    with pytest.raises(onnxscope.OnnxscopeError, match="changed or removed"):
        saved["x"]


def test_a_newer_version_asks_for_an_upgrade(path):
    rewrite(path, {"manifest.json": lambda m: m | {"version": 2}, "run.json": b"?"})
    assert_refused(path, "version 2.*Upgrade")


def test_unknown_entries_and_fields_are_ignored(path, report):
    more = {"later": [1]}
    rewrite(path, {"manifest.json": lambda m: m | more, "run.json": lambda r: r | more, "x/y": b""})
    assert_same_run(onnxscope.load_snapshot(path).run, report.run)


def test_another_machines_provider_and_libraries_are_only_a_record(path, report):
    theirs = {"providers": ["TheirExecutionProvider"], "custom_ops": ["ops.so"], "threads": 10**6}
    rewrite(path, {"run.json": lambda run: run | {"environment": run["environment"] | theirs}})
    snapshot = onnxscope.load_snapshot(path)

    assert snapshot.environment["providers"] == ["TheirExecutionProvider"]
    assert snapshot.run.options.provider_names == ("CPUExecutionProvider",)
    assert (snapshot.run.options.custom_ops, snapshot.run.options.threads) == ((), 0)


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", "C:x", "a\\..\\..\\x"])
def test_a_name_that_leaves_the_archive_is_refused(path, name):
    rewrite(path, {name: b""})
    assert_refused(path, "outside the archive")


def test_a_weight_cannot_be_read_from_beside_the_snapshot(path):
    (path.parent / "beside.bin").write_bytes(bytes(2000))
    with zipfile.ZipFile(path) as opened:
        model = opened.read("model.onnx")
    assert b"weights/0.bin" in model
    rewrite(path, {"model.onnx": model.replace(b"weights/0.bin", b"./beside.bin/")})
    assert_refused(path, "no entry")


def with_first_type(**fields):
    def change(run):
        run["values"][0]["type"] |= fields
        return run

    return change


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"run.json": b" " * 40_000_000}, "would inflate"),
        ({f"x{n}": bytes(15_000_000) for n in range(8)}, "would inflate"),
        ({"run.json": b"[" * 1_000_000}, "nests past"),
        ({"run.json": b'{"a":' * 33 + b"0" + b"}" * 33}, "nests past"),
        ({"run.json": with_first_type(shape=[10**6, 10**6])}, "has not the size"),
        ({"run.json": with_first_type(shape=[-1])}, "no shape"),
        ({"run.json": with_first_type(dtype="object")}, "no dtype"),
        ({"run.json": b"[]"}, "damaged"),
        ({"run.json": None}, "no entry 'run.json'"),
        ({"report.json": lambda r: r | {"findings": [r["findings"][0] | {"cause": 5}]}}, "damaged"),
        ({"model.onnx": b"\xff\xff"}, "no ONNX model"),
        ({"manifest.json": None}, "not an onnxscope snapshot"),
    ],
    ids=range(12),
)
def test_what_is_past_a_limit_or_malformed_is_refused_in_little_memory(path, changes, words):
    rewrite(path, changes)
    assert_refused(path, words)


@pytest.mark.parametrize("limit", ["MOST_ENTRIES", "MOST_DIRECTORY_BYTES", "MOST_JSON_BYTES"])
def test_the_other_limits_hold(path, monkeypatch, limit):
    monkeypatch.setattr(archive, limit, 20 if limit == "MOST_ENTRIES" else 100)
    assert_refused(path, "limit")


def test_brackets_in_text_are_no_nesting(reopened, report):
    note = '\\"' + "[{" * 100 + "\\"
    assert reopened(report, note=note).note == note


def test_values_that_compress_very_well_are_saved_within_the_limits(reopened):
    steps = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(7))
    model = parse(f"(float[N] t0) => (float[N] t7) {{ {steps} }}")
    run = onnxscope.run(model, {"t0": np.zeros(3_000_000, "f")})
    assert not reopened(run).run["t7"].any()


@pytest.mark.parametrize(
    ("error", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space"), onnxscope.OnnxscopeError)],
)
def test_a_save_that_stops_leaves_the_earlier_file(path, report, monkeypatch, error, raised):
    before, add, calls = path.read_bytes(), values.ValueWriter.add, iter(range(5))

    def failing(*arguments):
        if next(calls, None) is None:
            raise error
        return add(*arguments)

    monkeypatch.setattr(values.ValueWriter, "add", failing)
    with pytest.raises(raised):
        onnxscope.save(report, path, note="new")
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
