"""Kinds of fault from public reports that were first answered badly. Answers are model-labelled."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

import onnxscope
from tests.diagnosis.public_reports import export, noise
from tests.support.findings import only_finding
from tests.support.models import parse, plain_run

pytestmark = pytest.mark.usefixtures("seeded_weights")

BATCH = {"x": {0: "batch"}, "y": {0: "batch"}}
IMAGE = {"x": {0: "batch", 2: "h", 3: "w"}, "y": {0: "batch"}}


def assert_fixed_like(step, model, x, tmp_path):
    path = onnxscope.fix(model, {"x": x}).save(tmp_path / "fixed.onnx")
    expected = step(torch.from_numpy(x)).detach().numpy()
    np.testing.assert_allclose(plain_run(path, {"x": x})["y"], expected, atol=1e-5)


def test_features_stored_for_one_sample_are_not_dealt_out_among_the_batch(tmp_path):
    text = torch.from_numpy(noise(1, 10, 8))

    def step(x):
        rows = text if len(x) == 1 else text.repeat(len(x), 1, 1)
        return (rows.view(x.shape[0], -1, 8) @ x[..., None]).amax(1)

    model = export(step, {"x": noise(1, 8)}, BATCH)

    assert only_finding(model, {"x": noise(3, 8)}).sources[0].kind == "constant"
    # A batch of 2 divides the ten rows, so it runs, and each sample sees five of them.
    assert only_finding(model, {"x": noise(2, 8)}).kind == "frozen_dim"
    assert_fixed_like(step, model, noise(3, 8), tmp_path)


def test_the_divisors_of_a_size_are_not_called_multiples():
    model = parse(
        "(float[20] x, float[3, n] like) => (float[n, ?] y) <int64[1] rest = {-1}>"
        "{ n = Shape<start=1>(like) target = Concat<axis=0>(n, rest) y = Reshape(x, target) }"
    )

    assert onnxscope.infer_shapes(model).limits["n"].multiple_of is None


def test_a_mask_stored_for_the_windows_of_one_size_is_not_laid_on_the_batch():
    mask = torch.from_numpy(noise(1, 3, 4, 4) > 0) * -100.0

    def step(x):
        windows = x.view(x.shape[0] * (x.shape[1] // 4), 4, 4)
        return (windows.view(windows.shape[0] // 3, 3, 4, 4) + mask).softmax(-1)

    model = export(step, {"x": noise(1, 12, 4)}, {"x": {0: "batch", 1: "t"}})
    finding = only_finding(model, {"x": noise(1, 16, 4)})

    assert (finding.sources[0].kind, finding.sources[1].axis) == ("constant", 1)
    assert finding.fix.kind == "advice"
    assert only_finding(model, {"x": noise(1, 24, 4)}).kind == "frozen_dim"
    assert not onnxscope.diagnose(model, {"x": noise(2, 12, 4)}).findings


def interpolated_positions(resize):
    first, learned = torch.from_numpy(noise(1, 3, 1)), nn.Embedding(3, 16)

    def step(x, learned=learned):
        table = learned.weight.view(1, 3, 4, 4)
        positions = functional.interpolate(table, mode="bicubic", **resize(x)).flatten(2)
        tokens = torch.cat([x.mean((2, 3))[..., None], x.flatten(2)], 2)
        return tokens + torch.cat([first, positions], 2)

    return step, export(step, {"x": noise(1, 3, 6, 6)}, IMAGE, learned=learned)


def test_the_size_that_positions_are_interpolated_to_is_freed_on_both_axes(tmp_path):
    step, model = interpolated_positions(lambda x: {"size": [int(n) for n in x.shape[2:]]})

    assert only_finding(model, {"x": noise(1, 3, 8, 7)}).fix.kind == "repair"
    assert_fixed_like(step, model, noise(1, 3, 8, 7), tmp_path)


def test_frozen_scales_are_blamed_before_the_learned_table_that_they_resize():
    _, model = interpolated_positions(lambda x: {"scale_factor": int(x.shape[2]) / 4})
    (resize,) = (node for node in model.graph.node if node.op_type == "Resize")

    assert only_finding(model, {"x": noise(1, 3, 8, 8)}).sources[0].name == resize.input[2]


def test_a_batch_as_large_as_another_axis_is_still_seen_in_a_reshape():
    model = parse(
        "(float[5, batch, 48] x) => (float[5, ?, 3, 16] y)"
        "<int64[4] target = {5, 1, 3, 16}> { y = Reshape(x, target) }"
    )

    assert only_finding(model, {"x": noise(5, 3, 48)}).fix.kind == "repair"


@pytest.mark.parametrize(
    ("step", "dynamic", "shape"),
    [
        (lambda x: torch.stack([x[0] * 2, x[1] * 3]), BATCH, (4, 1, 12, 12)),
        (lambda x: x[:, :, :12] * 2, {"x": {2: "h"}, "y": {2: "h"}}, (2, 1, 20, 12)),
    ],
    ids=["unrolled loop", "crop"],
)
def test_fix_does_not_declare_away_what_the_model_drops(step, dynamic, shape):
    model, feeds = export(step, {"x": noise(2, 1, 12, 12)}, dynamic), {"x": noise(*shape)}

    fixed = onnxscope.fix(model, feeds)

    assert [finding.kind for finding in fixed.findings] == ["unused_input"]
    assert (fixed.ok, fixed.graph) == (False, None)


def test_rows_that_a_weight_needs_are_designed_also_behind_an_unpadded_convolution():
    def step(x, conv, head):
        return head(functional.max_pool2d(conv(x), 2).view(-1, 50))

    parts = {"conv": nn.Conv2d(1, 2, 3), "head": nn.Linear(50, 3)}
    model = export(step, {"x": noise(1, 1, 12, 12)}, IMAGE, **parts)
    silent = only_finding(model, {"x": noise(1, 1, 22, 22)})

    assert (silent.kind, silent.sources[0].kind, silent.sources[0].axis) == (
        "frozen_dim",
        "input_dim",
        2,
    )
    assert "[1, 1, 12, 12]" in only_finding(model, {"x": noise(1, 1, 16, 16)}).fix.text
    assert not onnxscope.diagnose(model, {"x": noise(3, 1, 12, 12)}).findings


def scaled_by_its_length(x):
    length = int(x.shape[1])
    return (x.view(1, length, 2, 4) * length**-0.5).sum(1)


def warped(x):
    length = int(x.shape[1])
    places = 2 * (torch.arange(length) + x[..., 0]) / (length - 1) - 1
    grid = torch.stack([places * 0, places], -1)[:, None]
    return functional.grid_sample(x[:, None], grid, align_corners=True)


@pytest.mark.parametrize("step", [scaled_by_its_length, warped])
def test_a_size_that_is_also_in_a_scale_is_not_freed(step):
    model, feeds = export(step, {"x": noise(1, 11, 8)}, {"x": {1: "t"}}), {"x": noise(1, 14, 8)}

    assert only_finding(model, feeds).fix.kind == "workaround"
    assert onnxscope.fix(model, feeds).graph is None


def test_the_scale_of_a_head_is_not_taken_for_a_frozen_length(tmp_path):
    def step(x):
        heads = x.view(1, int(x.shape[1]), 16)
        return (heads @ heads.transpose(1, 2) / 4).softmax(-1)

    model = export(step, {"x": noise(1, 4, 2, 8)}, {"x": {1: "t"}})

    assert_fixed_like(step, model, noise(1, 7, 2, 8), tmp_path)


def test_a_side_that_patches_do_not_divide_is_told_its_multiple():
    def step(x):
        return x.view(x.shape[0], 3, x.shape[2] // 4, 4, x.shape[3] // 4, 4).sum((3, 5))

    model = export(step, {"x": noise(1, 3, 8, 8)}, IMAGE)

    assert "a multiple of 4" in only_finding(model, {"x": noise(1, 3, 8, 22)}).cause


def test_the_maximum_of_no_detections_is_followed_to_the_filter():
    model = export(lambda x: x[x[:, 0] > 0].amax(0), {"x": np.abs(noise(6, 4))})

    finding = only_finding(model, {"x": -np.abs(noise(6, 4))})

    assert (finding.kind, finding.sources[0].name) == ("non_finite", "/NonZero")


def test_a_length_past_the_steps_of_a_recurrent_op_is_followed_to_its_element():
    model = parse(
        "(float[t, n, 1] x, int32[n] lengths) => (float[t, 1, n, 1] y)"
        '<float[1, 1, 1] w = {1}> { y = RNN<hidden_size=1>(x, w, w, "", lengths) }'
    )

    finding = only_finding(model, {"x": noise(4, 2, 1), "lengths": np.array([4, 5], np.int32)})

    assert (finding.sources[0].name, finding.sources[0].index) == ("lengths", (1,))


@pytest.mark.parametrize(
    "node",
    [
        "Scaler<scale=[1., 2., 3.], offset=[0., 0., 0.]>",
        "LinearRegressor<coefficients=[1., 2., 3.], intercepts=[0.]>",
    ],
)
def test_too_many_features_for_a_classical_model_are_the_inputs_fault(node):
    model = parse(f"(float[n, f] x) => (float[n, ?] y) {{ y = ai.onnx.ml.{node}(x) }}")
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))

    finding = only_finding(model, {"x": noise(4, 5)})

    assert (finding.kind, finding.sources[0].axis) == ("shape_mismatch", 1)
    assert "only other inputs" in onnxscope.fix(model, {"x": noise(4, 5)}).summary


def test_a_class_past_the_depth_of_a_one_hot_is_a_warning():
    model = export(lambda x: functional.one_hot(x, 4), {"x": np.arange(3)})

    assert only_finding(model, {"x": np.array([0, 4, 3])}).sources[0].index == (1,)
    assert not onnxscope.diagnose(model, {"x": np.array([0, -1, 3])}).findings


def test_an_opset_that_is_too_new_does_not_hide_the_next_refusal():
    model = parse(
        "(float[2, 3] x) => (float[2, 1] y) { y = ReduceMean<axes=[1]>(x) }",
    )
    model.opset_import[0].version = onnx.defs.onnx_opset_version()
    model.ir_version = 99

    finding = only_finding(model, {"x": noise(2, 3)})

    assert (finding.kind, finding.fix.verified) == ("unsupported", True)
    assert onnxscope.fix(model, {"x": noise(2, 3)}).ok


def test_a_wrong_size_has_one_source_and_stacked_batches_are_named():
    model = parse("(float[1, 3] x) => (float[1, 3] y) { y = Relu(x) }")

    assert len(only_finding(model, {"x": noise(2, 3)}).sources) == 1
    assert only_finding(model, {"x": noise(2, 1, 3)}).facts["count"] == 2
