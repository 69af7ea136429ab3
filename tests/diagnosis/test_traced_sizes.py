"""Sizes that tracing froze where they are easily laid on the input, or break nothing."""

import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import onnxscope
from tests.diagnosis.public_reports import export, noise
from tests.support.models import export_inputs, export_path

IMAGE = {"x": {2: "h", 3: "w"}}


def findings(model, *shape):
    return onnxscope.diagnose(model, {"x": noise(*shape)}).findings


@pytest.fixture(scope="module")
def pooled():
    def step(x, head):
        return head(functional.avg_pool2d(x, [int(size) for size in x.shape[2:]]).flatten(1))

    return export(step, {"x": noise(1, 3, 8, 8)}, IMAGE, head=nn.Linear(3, 2))


def test_a_window_that_covers_only_a_corner_is_a_warning(pooled):
    (finding,) = findings(pooled, 1, 3, 12, 12)

    assert (finding.severity, finding.op_type) == ("warning", "AveragePool")
    assert finding.facts["lost"] == pytest.approx(1 - 64 / 144)
    assert not findings(pooled, 1, 3, 8, 8)


def test_a_window_that_gives_too_many_values_is_named(pooled):
    (finding,) = findings(pooled, 1, 3, 16, 16)

    assert "fixed window of [8, 8]" in finding.cause


def test_a_larger_map_that_becomes_more_samples_is_a_warning():
    def step(x, head):
        return head(functional.max_pool2d(x, 2).view(-1, 48))

    model = export(step, {"x": noise(1, 3, 8, 8)}, IMAGE, head=nn.Linear(48, 2))

    assert [(f.kind, f.op_type) for f in findings(model, 1, 3, 16, 16)] == [
        ("frozen_dim", "Reshape")
    ]


def test_the_size_that_is_advised_for_patches_leaves_no_pixel_unread():
    positions = torch.from_numpy(noise(1, 8, 16))
    model = export(
        lambda x, patches: patches(x).flatten(2) + positions,
        {"x": noise(1, 3, 16, 16)},
        IMAGE,
        patches=nn.Conv2d(3, 8, 4, 4),
    )

    assert "[1, 3, 16, 16]" in findings(model, 1, 3, 24, 24)[0].fix.text


def test_a_frozen_resize_is_not_called_a_harmless_declaration():
    def step(x):
        return functional.interpolate(x[:, :, ::2], size=[int(size) for size in x.shape[2:]])

    model = export(step, {"x": noise(1, 3, 16, 16)}, {**IMAGE, "y": IMAGE["x"]})

    assert {finding.kind for finding in findings(model, 1, 3, 24, 40)} == {"frozen_dim"}


def test_a_sequence_too_short_for_an_unrolled_loop_is_not_padded():
    def step(x):
        return sum(x[:, t] * (t + 2) for t in range(x.shape[1]))

    (finding,) = findings(export(step, {"x": noise(1, 5, 3)}, {"x": {1: "t"}}), 1, 2, 3)

    assert ("unrolled" in finding.cause, finding.fix.kind) == (True, "advice")


def test_a_classifier_with_a_zipmap_that_was_declared_for_one_row_keeps_every_row():
    model = onnx.load(export_path("sklearn_zipmap"))
    for declared in model.graph.input:
        declared.type.tensor_type.shape.dim[0].dim_value = 1

    (finding,) = onnxscope.diagnose(model, export_inputs("sklearn_zipmap")).findings

    assert (finding.fix.kind, finding.fix.edits[0].action) == ("repair", "free_axis")
