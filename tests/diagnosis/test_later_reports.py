"""Each later report gets its answer, and its nearest healthy or different neighbor does not."""

import numpy as np
import pytest
import torch

import onnxscope
from tests.diagnosis import later_reports as reports
from tests.diagnosis.public_reports import noise
from tests.support.models import parse, plain_run

pytestmark = pytest.mark.usefixtures("seeded_weights")

# The kind of the first source, the kind of the fix, and words of the cause.
ANSWERS = {
    reports.mask_as_token_types: ("input", "advice", "gave that name to another argument"),
    reports.squeeze_that_pytorch_skips: ("node", "repair", "PyTorch skips"),
    reports.input_without_a_type: ("declaration", "workaround", "needs a type"),
    reports.mask_over_the_diagonal: ("constant", "advice", "hides the diagonal"),
    reports.epsilon_lost_in_float16: ("constant", "advice", "is itself 0"),
    reports.constant_channel: ("input", "advice", "has no epsilon"),
    reports.scales_without_their_axis: ("node", "repair", "channels of axis 0"),
}


@pytest.mark.parametrize("rebuild", ANSWERS, ids=lambda rebuild: rebuild.__name__)
def test_a_later_report_gets_its_answer(rebuild):
    source, kind, words = ANSWERS[rebuild]

    (finding,) = onnxscope.diagnose(*rebuild()).findings

    assert (finding.sources[0].kind, finding.fix.kind) == (source, kind)
    assert words in finding.cause


def test_fix_removes_a_needless_squeeze(tmp_path):
    model, feeds = reports.squeeze_that_pytorch_skips()

    path = onnxscope.fix(model, feeds).save(tmp_path / "fixed.onnx")

    expected = feeds["x"] / np.abs(feeds["x"]).max(-1, keepdims=True)
    np.testing.assert_allclose(plain_run(path, feeds)["y"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    "rebuild", [reports.input_without_a_type, reports.scales_without_their_axis]
)
def test_fix_writes_a_model_that_runs(rebuild, tmp_path):
    model, feeds = rebuild()

    path = onnxscope.fix(model, feeds).save(tmp_path / "fixed.onnx")

    assert np.isfinite(plain_run(path, feeds)["y"]).all()


def test_fix_does_not_blame_a_sound_mask():
    assert "only a new export" in onnxscope.fix(*reports.mask_as_token_types()).summary


def test_a_squeeze_that_the_declared_rank_needs_blames_the_input():
    model = parse("(float[B, C, 4] x) => (float[B, 4] y) { y = Squeeze<axes=[1]>(x) }", opset=11)

    (finding,) = onnxscope.diagnose(model, {"x": noise(1, 2, 4)}).findings

    assert (finding.sources[0].kind, finding.sources[0].axis) == ("input_dim", 1)


def test_a_squeeze_that_may_or_may_not_be_meant_gets_both_readings():
    nodes = "s = Squeeze<axes=[1]>(x) y = ReduceSum<keepdims=0>(s)"
    model = parse(f"(float[B, C, 4] x) => (float y) {{ {nodes} }}", opset=11)

    (finding,) = onnxscope.diagnose(model, {"x": noise(1, 2, 4)}).findings

    assert (finding.cause.split()[0], finding.fix.kind) == ("either", "advice")


def test_a_square_weight_keeps_a_new_axis_from_being_called_a_repair():
    (finding,) = onnxscope.diagnose(*reports.scales_without_their_axis(second=(6, 6))).findings

    assert finding.fix.kind == "workaround"
    assert "several axes" in finding.fix.loses


def test_the_clamp_in_pytorchs_normalize_is_an_epsilon_too():
    model, feeds = reports.epsilon_lost_in_float16(torch.nn.functional.normalize)

    assert "is itself 0" in onnxscope.diagnose(model, feeds).findings[0].cause


def test_a_clamp_that_is_a_relu_is_no_epsilon():
    model, feeds = reports.epsilon_lost_in_float16(lambda x: x / x.clamp(min=0))

    assert onnxscope.diagnose(model, feeds).findings[0].sources[0].kind == "input"


@pytest.mark.parametrize(("positions", "is_noted"), [("cache", True), ("mask", False)])
def test_left_padding_is_noted_only_where_it_shifts_the_positions(positions, is_noted):
    report = onnxscope.diagnose(*reports.padded_prompt(positions))

    assert report.findings == ()
    assert any("takes no positions" in note for note in report.notes) == is_noted


@pytest.mark.parametrize(
    ("order", "swapped"),
    [
        (("input_ids", "token_type_ids", "attention_mask"), 2),
        (("attention_mask", "token_type_ids", "input_ids"), 3),
        (("token_type_ids", "input_ids", "attention_mask"), 3),
    ],
)
def test_input_names_in_the_wrong_order_are_found_against_the_module(order, swapped):
    (finding,) = onnxscope.compare(*reports.names_in_the_tokenizers_order(order)).findings

    assert (len(finding.sources), finding.fix.kind) == (swapped, "repair")
    assert "are swapped" in finding.message


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (("el niño está aquí", "una canción más", "come pan", "la casa"), "outside ASCII"),
        (("what a day", "such a song", "eat bread", "the house"), "words of one letter"),
    ],
)
def test_a_tokenizer_that_splits_otherwise_than_scikit_learn_is_blamed(texts, words):
    (finding,) = onnxscope.compare(*reports.words_with_accents(texts)).findings

    assert (finding.op_type, finding.fix.kind) == ("Tokenizer", "repair")
    assert words in finding.cause


def test_an_unexplained_difference_is_shown_where_it_is_seen():
    nodes = "[product] a = MatMul(x, w) [wave] b = Sin(a) [last] y = Exp(b)"
    model = parse(f"(float[2, 4] x) => (y) {{ {nodes} }}", w=noise(4, 4))

    (finding,) = onnxscope.compare(model, {"y": noise(4, 2).T}, {"x": noise(2, 4)}).findings

    assert (finding.node, finding.sources, finding.cause) == ("last", (), None)
