"""A sweep against a reference: its figures over the dataset, and its one example of each cause."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import onnxscope
from tests.support.models import parse, plain_run

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(6, 10)).astype(np.float32)
SAMPLES = [{"x": RNG.normal(size=(1, 6)).astype(np.float32)} for _ in range(41)]
ENDS = "(float[1,6] x) => (float[1,10] logits)"
FLOAT = parse(f"{ENDS} {{ logits = MatMul(x, w) }}", w=WEIGHTS)
COARSE = parse(
    f"{ENDS} {{ q = QuantizeLinear(x, s, z)\n d = DequantizeLinear(q, s, z)\n logits = MatMul(d, w) }}",
    w=WEIGHTS,
    s=np.float32(0.7),
    z=np.int8(0),
)


def product(x):
    return x @ WEIGHTS


def linear():
    module = torch.nn.Linear(6, 10, bias=False).eval()
    module.weight.data = torch.tensor(WEIGHTS.T)
    return module


@pytest.mark.parametrize("in_workers", [False, True])
@pytest.mark.parametrize(
    "reference", [FLOAT, product, linear()], ids=["model", "function", "module"]
)
def test_the_figures_are_those_of_a_plain_loop(reference, in_workers):
    ours, theirs = (
        np.vstack([plain_run(m, s)["logits"] for s in SAMPLES]) for m in (COARSE, FLOAT)
    )
    flipped = np.flatnonzero(ours.argmax(1) != theirs.argmax(1)).tolist()
    levels = 10 * np.log10((theirs**2).sum(1) / ((ours - theirs) ** 2).sum(1))

    with ThreadPoolExecutor(2) as pool:
        results = onnxscope.sweep(
            COARSE, SAMPLES, reference=reference, executor=pool if in_workers else None
        )

    accuracy = results.accuracy["logits"]
    assert flipped and list(accuracy.flipped) == flipped
    assert accuracy.task.top1 == pytest.approx(1 - len(flipped) / len(SAMPLES))
    assert accuracy.task.first_flip.sample == f"#{flipped[0]}"
    assert [accuracy.snr_db[at] for at in (0, 50)] == pytest.approx(
        [levels.min(), np.median(levels)], abs=1e-3
    )
    assert results.to_dict()["accuracy"]["logits"]["flipped"] == flipped
    assert f"flipped  {len(flipped)} samples" in str(results)


def test_one_example_of_a_cause_is_diagnosed_and_the_rest_are_said_not_to_be():
    calls = []

    def counted(x):
        calls.append(x)
        return product(x)

    results = onnxscope.sweep(COARSE, SAMPLES, reference=counted)

    assert (results.failed, len(results.groups), len(calls)) == (41, 1, 42)
    assert "40 samples joined a group without a diagnosis" in results.notes[0]


def test_faults_that_look_alike_are_still_told_apart():
    text = "(int64[1] i, int64[1] j) => (float[1] y) { a = Gather(p, i)\n b = Gather(q, j)\n y = Add(a, b) }"
    good, bad = (
        parse(text, p=np.float32([1, last]), q=np.float32([2, last + 1])) for last in (5, 6)
    )
    samples = [{"i": np.array([i]), "j": np.array([1 - i])} for i in (0, 1) * 4]

    groups = onnxscope.sweep(bad, samples, reference=good).groups

    assert [group.samples for group in groups] == [(0, 2, 4, 6), (1, 3, 5, 7)]


def test_a_function_that_fails_on_one_sample_costs_only_that_sample():
    def picky(x):
        if np.array_equal(x, SAMPLES[2]["x"]):
            raise KeyError("no such row")
        return product(x)

    [group] = onnxscope.sweep(FLOAT, SAMPLES[:5], reference=picky).groups
    assert group.samples == (2,) and "no such row" in group.finding.cause
    with ThreadPoolExecutor(1) as pool, pytest.raises(onnxscope.OnnxscopeError, match="top level"):
        onnxscope.sweep(FLOAT, SAMPLES, reference=picky, executor=pool)
