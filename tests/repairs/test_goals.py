"""Mixed precision on many samples, to a goal of SNR, agreement or KL."""

import json

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.cli.entry import main
from tests.comparison import conversions
from tests.comparison.quantized_models import detector, floats, snr_db
from tests.support.models import parse, plain_run

SAMPLES = [{"x": floats(16, 32, seed=seed)} for seed in range(10, 14)]


@pytest.fixture(scope="module")
def classifier():
    """An outlier in the first weight spoils the logits, and one in the last spoils the cache."""
    a, c = floats(32, 32) / 6, floats(32, 32, seed=3)
    a[0, 0], c[0, 0] = 40, 300
    model = parse(
        """(float[16, 32] x) => (float[16, 10] logits, float[16, 32] present) {
        [first] h = MatMul(x, a) t = Tanh(h) [head] logits = MatMul(t, b)
        [cache] k = MatMul(x, c) present = Tanh(k) }""",
        a=a,
        b=floats(32, 10, seed=2),
        c=c,
    )
    return conversions.dynamic_int8(model), model


def logits_of(model, tmp_path):
    model = model.save(tmp_path / "mixed.onnx") if hasattr(model, "save") else model
    return np.concatenate([plain_run(model, feeds)["logits"] for feeds in SAMPLES])


def test_agreement_is_reached_over_all_samples(classifier, tmp_path):
    int8, fp32 = classifier
    mixed = onnxscope.fix(int8, SAMPLES, reference=fp32, agreement=0.95, outputs="logits")
    same = logits_of(mixed, tmp_path).argmax(1) == logits_of(fp32, tmp_path).argmax(1)
    assert mixed.stages[0].agreement < 0.95 <= mixed.agreement <= same.mean()
    assert mixed.nodes == ("first",) and "on 4 samples" in mixed.verification[0]
    assert mixed.plot().layout.yaxis.title.text == "top-1 agreement"


def test_the_command_takes_a_folder_and_a_kl(classifier, tmp_path, capsys):
    paths = [tmp_path / name for name in ("int8.onnx", "fp32.onnx", "samples")]
    onnx.save(classifier[0], paths[0]), onnx.save(classifier[1], paths[1]), paths[2].mkdir()
    for number, feeds in enumerate(SAMPLES):
        np.savez(paths[2] / str(number), **feeds)
    for samples in ([paths[2]], sorted(paths[2].iterdir())):
        words = ["fix", paths[0], *samples, "--reference", paths[1], "--kl", 0.01, "--json"]
        assert main(list(map(str, words))) == 0
        report = json.loads(capsys.readouterr().out)
        assert report["samples"] == 4 and report["kl"] <= 0.01 < report["stages"][0]["kl"]


def test_outputs_leave_a_cache_out_and_the_worst_sample_counts(classifier, tmp_path):
    int8, fp32 = classifier
    assert "cache" in onnxscope.fix(int8, SAMPLES[0], reference=fp32, snr=25).nodes
    mixed = onnxscope.fix(int8, iter(SAMPLES), reference=fp32, snr=15, outputs=["logits"])
    got, expected = (logits_of(model, tmp_path).reshape(4, -1) for model in (mixed, fp32))
    assert mixed.nodes == ("first",)
    assert mixed.snr_db == pytest.approx(min(map(snr_db, got, expected)), abs=0.01)


@pytest.mark.parametrize("axis", [1, 2])
def test_a_dead_slice_is_not_verified(axis, tmp_path):
    model, feeds = detector(axis)
    mixed = onnxscope.fix(conversions.static_int8(model, feeds), feeds, reference=model, snr=35)
    got, expected = (plain_run(m, feeds)["y"] for m in (mixed.save(tmp_path / "m.onnx"), model))
    assert "join" in mixed.nodes
    assert all(snr_db(got.take(at, axis), expected.take(at, axis)) >= 35 for at in (4, 5, 6))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"agreement": 99}, "share above 0 and up to 1"),
        ({"kl": -1}, "number above 0"),
        ({"snr": 30, "outputs": "logit"}, "Did you mean 'logits'"),
        ({"outputs": "logits"}, "named for a goal"),
        ({"snr": 30, "inputs": [SAMPLES[0], {"x": floats(3)}]}, "does not run on sample 1"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused(classifier, arguments, words):
    with pytest.raises(onnxscope.OnnxscopeError, match=words):
        onnxscope.fix(classifier[0], **{"inputs": SAMPLES, **arguments}, reference=classifier[1])


def test_agreement_needs_an_output_with_classes():
    model, feeds = detector(1)
    with pytest.raises(onnxscope.OnnxscopeError, match="y does not look like one"):
        onnxscope.fix(conversions.static_int8(model, feeds), feeds, reference=model, agreement=1)
