"""Sizes that an export folded into stored tensors, behind constants that froze them too."""

import numpy as np
import torch
from torch import nn

import onnxscope
from onnxscope.graph.io.writing import to_proto
from tests.diagnosis.public_reports import export, noise
from tests.support.findings import only_finding
from tests.support.models import parse, plain_run

SEQUENCE = {"x": {0: "batch", 1: "length"}}


def test_a_length_that_is_frozen_before_a_rotary_table_is_not_blamed_on_the_input():
    angles = torch.arange(10.0)[:, None] * torch.tensor([1, 0.5, 0.2, 0.1])

    def step(x):
        return x.view(1, 10, -1, 4).transpose(1, 2) * angles.cos()

    model = export(step, {"x": noise(1, 10, 8)}, SEQUENCE)
    finding = only_finding(model, {"x": noise(1, 13, 8)})

    assert (finding.sources[0].kind, finding.fix.kind) == ("constant", "advice")


def test_the_table_that_holds_a_length_is_named_though_a_reshape_fails_first():
    model = parse(
        "(float[batch, length] x) => (y) { rows = Reshape(x, target) y = Add(rows, positions) }",
        target=[-1, 10],
        positions=noise(1, 10),
    )

    finding = only_finding(model, {"x": noise(1, 14)})

    assert finding.cause.endswith("it must be exactly 10, to fit the stored `positions`")
    assert "export again" in finding.fix.text


def test_a_batch_that_makes_a_width_that_the_model_has_elsewhere_is_still_seen():
    def step(x, fused, out):
        return out(fused(x).view(-1, 5, 3, 8).sum(2).reshape(1, 5, -1))

    parts = {"fused": nn.Linear(8, 24), "out": nn.Linear(8, 8)}
    model = export(step, {"x": noise(1, 5, 8)}, {"x": {0: "batch"}}, **parts)

    finding = only_finding(model, {"x": noise(3, 5, 8)})

    assert "froze" in finding.cause
    assert finding.fix.kind == "repair"


def test_a_buffer_that_was_expanded_to_one_row_is_expanded_to_the_batch():
    kinds = torch.arange(12)[None] % 3

    def step(x):
        return x + kinds.expand(int(x.shape[0]), -1).gather(1, (x > 0).cumsum(1))

    x = noise(3, 6)
    fixed = onnxscope.fix(export(step, {"x": noise(1, 6)}, {"x": {0: "batch"}}), {"x": x})

    got = plain_run(to_proto(fixed.graph), {"x": x})["y"]
    np.testing.assert_allclose(got, step(torch.from_numpy(x)))
