import os

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.findings import Edit
from onnxscope.graph.io.writing import to_proto
from onnxscope.transforms import apply_edits
from tests.support.commands import onnxscope_command, onnxscope_json
from tests.support.models import case_files, export_inputs, export_path, parse, plain_run

BERT = export_path("bert_swapped_inputs")
FEEDS = export_inputs("bert_swapped_inputs")
X = {"x": np.arange(12, dtype="float32").reshape(3, 4)}


def kinds(mended):
    return [change.kind for change in mended.changes]


def test_the_swapped_bert_runs_on_its_own_inputs_once_fixed(tmp_path):
    status, report = onnxscope_json(
        "fix", BERT, BERT.with_suffix(".inputs.npz"), "--output", tmp_path / "bert.onnx"
    )

    assert (status, report["verified"], report["findings"]) == (0, True, [])
    assert [change["kind"] for change in report["changes"]] == ["swapped_inputs"]
    swapped = FEEDS | {
        "attention_mask": FEEDS["token_type_ids"],
        "token_type_ids": FEEDS["attention_mask"],
    }
    np.testing.assert_equal(plain_run(report["output"], FEEDS), plain_run(BERT, swapped))
    names = [tensor.name for tensor in onnx.load(report["output"]).graph.input]
    assert names == ["input_ids", "attention_mask", "token_type_ids"]  # The order of forward().


@pytest.mark.parametrize("given", [lambda: BERT, lambda: onnxscope.diagnose(BERT, FEEDS)])
def test_it_takes_a_bare_model_or_a_report(given):
    assert kinds(onnxscope.fix(given())) == ["swapped_inputs"]


def test_feeds_that_the_user_swapped_leave_the_model_alone():
    sound = onnxscope.fix(BERT, FEEDS).graph
    swapped = FEEDS | {
        "attention_mask": FEEDS["token_type_ids"],
        "token_type_ids": FEEDS["attention_mask"],
    }

    again = onnxscope.fix(sound, swapped)

    assert (again.ok, again.graph, again.changes) == (False, None, ())
    assert "only other inputs" in again.summary


def test_swapped_names_are_exchanged_although_the_model_runs():
    text = """(int64[B, S] attention_mask, int64[B, S] token_type_ids) => (y) {
        e = Gather(token_type_embeddings, attention_mask) m = Cast<to = 1>(token_type_ids)
        scores = Add(e, m) y = Softmax(scores) }"""
    model = parse(text, token_type_embeddings=np.float32([3, 7]))
    mask, types = np.array([[1, 1, 0]]), np.array([[0, 1, 1]])

    mended = onnxscope.fix(model, feeds := {"attention_mask": mask, "token_type_ids": types})

    expected = plain_run(model, {"attention_mask": types, "token_type_ids": mask})
    np.testing.assert_equal(plain_run(to_proto(mended.graph), feeds), expected)


def test_feeds_that_make_up_for_swapped_names_do_not_hide_them():
    mask, types = FEEDS["token_type_ids"], FEEDS["attention_mask"]

    mended = onnxscope.fix(BERT, FEEDS | {"attention_mask": mask, "token_type_ids": types})

    assert plain_run(to_proto(mended.graph), FEEDS)


def test_inputs_are_exchanged_also_where_a_body_reads_them():
    text = """(float[1] a, float[1] b) => (float[1] y) {
        y = If(flag) <then_branch = t () => (float[1] p) { p = Sub(a, b) },
                      else_branch = e () => (float[1] q) { q = Neg(a) }> }"""

    edit = Edit("exchange_input_names", "a", {"other": "b"})
    exchanged, _ = apply_edits(onnxscope.load(parse(text, flag=True)), {}, [edit])

    assert plain_run(to_proto(exchanged), {"a": np.float32([1]), "b": np.float32([5])})["y"] == 4


def test_a_stale_declaration_no_longer_breaks_the_users_session():
    path, inputs = case_files("stale_value_info")
    feeds = dict(np.load(inputs))

    mended = to_proto(onnxscope.fix(path, inputs).graph)

    expected = plain_run(path, feeds, expose=True)
    for optimize in (False, True):
        for name, value in plain_run(mended, feeds, optimize=optimize).items():
            np.testing.assert_allclose(value, expected[name], atol=1e-5)


@pytest.mark.parametrize("length", [2, 5])  # At 2, the wrong declaration happens to hold.
def test_a_wrong_output_is_declared_as_inference_has_it(length):
    feeds = {name: value[:, :length] for name, value in export_inputs("bert_unbound_dim").items()}

    mended = onnxscope.fix(export_path("bert_unbound_dim"), feeds)

    assert mended.graph.tensor("logits").declared.shape == ("batch_size", 2)


def test_a_wrong_dtype_that_stops_the_model_from_loading_is_corrected():
    mended = onnxscope.fix(parse("(float[N, 4] x) => (int64[N, 4] y) { y = Relu(x) }"), X)

    assert (plain_run(to_proto(mended.graph), X)["y"] == X["x"]).all()


def test_dropout_is_turned_off_and_its_flag_is_not_left_behind():
    text = (
        "(float[N, 4] x) => (float[N, 4] y) { d = Dropout(x, half, on) y = Dropout(d, half, on) }"
    )

    mended = onnxscope.fix(parse(text, half=np.float32(0.5), on=True), X)

    assert (plain_run(to_proto(mended.graph), X)["y"] == X["x"]).all()
    assert [tensor.name for tensor in mended.graph.initializers] == ["half"]


def test_a_training_flag_that_is_fed_is_left_to_the_user():
    text = "(float[N, 4] x, bool on) => (float[N, 4] y) { y = Dropout(x, half, on) }"

    assert (
        onnxscope.fix(parse(text, half=np.float32(0.5)), X | {"on": np.array(True)}).changes == ()
    )


def test_faults_that_hide_each_other_are_all_mended():
    text = """(float[N, 4] x) => (float[2, 2, 2] y) {
        d = Dropout(x, half, on) r = Reshape(d, target) y = Neg(r) }"""

    mended = onnxscope.fix(parse(text, half=np.float32(0.5), on=True, target=[2, 2, 2]), X)

    assert sorted(kinds(mended)) == ["baked_size", "declaration", "dropout"]
    assert (plain_run(to_proto(mended.graph), X)["y"] == -X["x"].reshape(3, 2, 2)).all()
    assert mended.graph.tensor("y").declared.shape == ("N", 2, 2)


def test_a_dropout_without_a_name_is_found_again_behind_a_freed_reshape():
    text = """(float[N, 4] x) => (y) { r = Reshape(x, target) flag = Cast<to = 9>(one)
        a = Neg(r) y = Dropout(a, half, flag) }"""

    mended = onnxscope.fix(parse(text, half=np.float32(0.5), one=1, target=[2, 2, 2]), X)

    assert (plain_run(to_proto(mended.graph), X)["y"] == -X["x"].reshape(3, 2, 2)).all()


def test_an_opset_is_stamped_down_only_if_no_op_changed_since():
    newest = onnx.defs.onnx_opset_version()
    text = "(float[N, 4] x) => (float[N, 4] y) { y = Neg(x) }"

    known, unknown = (onnxscope.fix(parse(text, opset=n), X) for n in (newest, newest + 1))

    assert known.ok
    assert (plain_run(to_proto(known.graph or known.original), X)["y"] == -X["x"]).all()
    assert (unknown.ok, unknown.graph) == (False, None)


@pytest.mark.parametrize(
    ("case", "remedy"),
    [
        ("sequence_too_long", "only other inputs"),
        ("channels_last", "only other inputs"),
        ("fp16_overflow", "a new conversion"),
        ("bad_constant_in_a_function", "only a new export"),
    ],
)
def test_what_it_cannot_mend_exits_with_1_and_writes_nothing(case, remedy, tmp_path):
    done = onnxscope_command("fix", *case_files(case), "--output", tmp_path / "out.onnx")

    assert done.returncode == 1
    assert remedy in " ".join(done.stdout.split())
    assert list(tmp_path.iterdir()) == []


def test_a_sound_model_needs_nothing(tmp_path):
    mended = onnxscope.fix(export_path("unet"), export_inputs("unet"))

    assert (mended.ok, mended.changes) == (True, ())
    with pytest.raises(onnxscope.OnnxscopeError, match="nothing to repair"):
        mended.save(tmp_path / "out.onnx")


def test_a_missing_data_file_is_no_fault_of_the_export(tmp_path):
    onnx.save(onnx.load(BERT), tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    (tmp_path / "w.bin").unlink()

    with pytest.raises(onnxscope.OnnxscopeError, match="data file beside the model"):
        onnxscope.fix(tmp_path / "m.onnx", FEEDS)


def test_the_users_files_are_never_overwritten(tmp_path):
    path, data = tmp_path / "bert.onnx", tmp_path / "weights.bin"
    onnx.save(onnx.load(BERT), path, save_as_external_data=True, location=data.name)
    os.link(path, tmp_path / "alias.onnx")
    before = path.read_bytes(), data.read_bytes()
    mended = onnxscope.fix(path, FEEDS)

    for target in (path, data, tmp_path / "alias.onnx"):
        with pytest.raises(onnxscope.OnnxscopeError, match="never overwritten"):
            mended.save(target)

    assert (path.read_bytes(), data.read_bytes()) == before
    (tmp_path / "elsewhere").mkdir()
    assert plain_run(mended.save(tmp_path / "elsewhere" / "bert.onnx"), FEEDS)


def test_it_is_saved_under_a_name_that_starts_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("inputs", **FEEDS)

    onnxscope.fix(BERT, FEEDS).save("~by python.onnx")
    status, _ = onnxscope_json("fix", BERT, "inputs.npz", "--output", "~by command.onnx")

    assert status == 0
    assert all(plain_run(tmp_path / f"~by {way}.onnx", FEEDS) for way in ("python", "command"))
