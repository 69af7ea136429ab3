"""A size that is also frozen where no shape objects. The freed model would run, and be wrong."""

import math

import numpy as np
import pytest
import torch
from torch.nn import functional

import onnxscope
from onnxscope.graph.io.writing import to_proto
from onnxscope.verification import takes_rows_alone
from tests.diagnosis.public_reports import export, noise
from tests.support.models import parse, plain_run

HIDDEN = {
    "variance": lambda x, n: x / ((x**2).sum(2, keepdim=True) / (n - 1)),
    "last two": lambda x, n: x[:, :, n - 2 :],
    "middle": lambda x, n: x[:, :, n // 2],
    "reversed": lambda x, n: x[:, :, list(range(n - 1, -1, -1))],
    "center crop": lambda x, n: x[:, :, n // 4 : 3 * n // 4],
    "best half": lambda x, n: x.topk(n // 2)[0],
    "global pool": lambda x, n: functional.max_pool1d(x, n),
    "adaptive pool": lambda x, n: functional.avg_pool1d(x, n // 2),
    "twice the size": lambda x, n: functional.interpolate(x, size=2 * n),
    "logarithm": lambda x, n: x * math.log(n),
    "row of an index": lambda x, n: x.flatten(1).argmax(1) // n,
    "clamp": lambda x, n: (x * 40).clamp(0, n - 1),
}


def frozen(hidden):
    def step(x):
        rows, channels, n = map(int, x.shape)
        return hidden(x.tanh().view(rows, channels, n), n)

    return step, export(step, {"x": noise(2, 3, 20)}, {"x": {0: "batch", 2: "n"}})


@pytest.mark.parametrize("name", HIDDEN)
def test_such_a_length_is_not_called_repaired(name):
    _, model = frozen(HIDDEN[name])
    feeds = {"x": noise(2, 3, 28)}

    fix = onnxscope.diagnose(model, feeds).findings[0].fix

    assert fix.kind == "workaround"
    assert "n=20 is also baked into" in fix.loses
    assert not onnxscope.fix(model, feeds).ok


def test_the_batch_is_freed_although_the_length_cannot_be():
    step, model = frozen(HIDDEN["middle"])
    x = noise(5, 3, 20)

    fixed = onnxscope.fix(model, {"x": x})

    got = plain_run(to_proto(fixed.graph), {"x": x})["y"]
    np.testing.assert_allclose(got, step(torch.from_numpy(x)), atol=1e-6)
    assert "It still needs n=20." in fixed.notes


def test_a_batch_of_two_whose_rows_come_out_wrong_is_not_called_repaired():
    def step(x):
        cut = functional.pad(x.view(28, 8).tanh().view(2, 14, 8), (0, 0, 0, 2)).view(2, -1, 4, 8)
        return (cut - cut.mean(2, keepdim=True)).view(2, -1, 8)[:, :14]

    model = export(step, {"x": noise(2, 14, 8)}, {"x": {0: "batch", 1: "n"}})
    x = noise(3, 14, 8)

    fixed = onnxscope.fix(model, {"x": x})

    assert not fixed.ok
    assert onnxscope.diagnose(model, {"x": x}).findings[0].fix.kind != "repair"


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("compute", "is_alone"),
    [
        (np.tanh, True),
        (lambda x: x - x.max(), False),
        (np.cumsum, False),
        (lambda x: x * (np.arange(10) != 4), False),
        (np.zeros_like, False),
    ],
)
def test_rows_are_taken_alone_only_if_none_sees_another(compute, is_alone, seed):
    feeds = {"x": np.random.default_rng(seed).normal(size=30)}

    assert takes_rows_alone(lambda f: {"y": compute(f["x"])}, feeds, {"x": 0}, 10) == is_alone


@pytest.mark.parametrize("last", ["GatherND(turned, at)", "ScatterND(turned, at, row)"])
def test_the_last_position_is_seen_in_the_indices_of_an_nd_op(last):
    model = parse(
        "(float[2, n] x) => (y)"
        f"{{ same = Reshape(x, target) turned = Transpose(same) y = {last} }}",
        target=[2, 10],
        at=[[9]],
        row=noise(1, 2),
    )

    assert "n=10 is also baked into" in onnxscope.fix(model, {"x": noise(2, 14)}).summary


def test_a_guessed_split_that_no_rows_confirm_is_not_written():
    model = parse(
        "(float[n, 3] x) => (y) { cut = Reshape(x, blocks) y = Softmax<axis = 0>(cut) }",
        blocks=[2, 4, 3],
    )

    fixed = onnxscope.fix(model, {"x": noise(12, 3)})

    assert not fixed.ok
    assert "guess" in fixed.summary
