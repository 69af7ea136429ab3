"""Top-1, top-5, KL and the first flip."""

import numpy as np
import pytest
import torch
from onnx.parser import parse_model

import onnxscope
from onnxscope.verification import Task, TaskFigures, merged_figures, task_figures, task_of


def test_the_figures_are_those_that_torch_gives():
    rng = np.random.default_rng(0)
    reference = rng.normal(size=(3, 7, 50)).astype(np.float32)
    value = reference + rng.normal(size=reference.shape).astype(np.float32)
    figures = task_figures(value, reference, Task("logits"))

    ours, theirs = torch.tensor(value), torch.tensor(reference)
    same = ours.argmax(-1) == theirs.argmax(-1)
    within = (ours.topk(5).indices == theirs.argmax(-1, keepdim=True)).any(-1)
    kl = (theirs.softmax(-1) * (theirs.log_softmax(-1) - ours.log_softmax(-1))).sum(-1)
    assert figures.top1 == pytest.approx(same.float().mean().item())
    assert figures.top5 == pytest.approx(within.float().mean().item())
    assert figures.kl == pytest.approx(kl.mean().item(), rel=1e-5)
    assert figures.first_flip.index == tuple((~same).nonzero()[0].tolist())
    assert TaskFigures.from_dict(figures.to_dict()) == figures

    as_probabilities = ours.softmax(-1).numpy(), theirs.softmax(-1).numpy(), Task("probabilities")
    assert task_figures(*as_probabilities).kl == pytest.approx(figures.kl, rel=1e-5)
    merged = merged_figures(
        (n, task_figures(value[n], reference[n], Task("logits"))) for n in range(3)
    )
    assert (merged.flips, merged.kl) == (figures.flips, pytest.approx(figures.kl))
    assert (merged.first_flip.sample, *merged.first_flip.index) == figures.first_flip.index


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_dead_row_agrees_with_nothing(fill):
    reference = np.arange(10.0)[None]
    figures = task_figures(np.full((1, 10), fill), reference, Task("logits"))
    assert (figures.top1, figures.top5) == (0, 0)
    assert "argmax 9 -> 0" in figures.text()


def test_padding_and_masked_classes_do_not_count():
    reference = np.array([[0, 1, -np.inf], [5, 0, 0]])
    value = np.array([[0, 1, -np.inf], [0, 5, 0]])
    figures = task_figures(value, reference, Task("logits"), np.array([[True], [False]]))
    assert (figures.positions, figures.flips, figures.kl) == (1, 0, 0)


def test_labels_may_be_text():
    labels = np.array(["cat", "dog"], object), np.array(["cat", "fox"])
    figures = task_figures(*labels, Task("labels"))
    assert (figures.top1, figures.first_flip.reference, figures.kl) == (0.5, "fox", None)


def test_only_outputs_with_classes_have_a_task():
    model = parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[2, 8] x, float[8, 8] w)
            => (float[2, 8] a, float[2, 8] b, int64[2, 1] c, float[2, 8] embedding, float[2, 8] d) {
            a = MatMul(x, w)
            b = Softmax(a)
            c = ArgMax<axis = 1>(a)
            embedding = MatMul(x, w)
            d = Tanh(a)
        }""")
    run = onnxscope.run(model, {"x": np.eye(2, 8, dtype="f"), "w": -np.eye(8, dtype="f")})
    kinds = [getattr(task_of(run.graph, *pair), "kind", None) for pair in run.outputs.items()]
    assert kinds == ["logits", "probabilities", "labels", None, None]
