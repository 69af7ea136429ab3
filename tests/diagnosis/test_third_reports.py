"""Each of these reports gets its answer, and so do other faults of its kind."""

import numpy as np
import pytest

import onnxscope
from tests.diagnosis import third_reports as reports
from tests.diagnosis.public_reports import noise
from tests.support.models import parse, plain_run

pytestmark = pytest.mark.usefixtures("seeded_weights")

# The kind of the first source, the kind of the fix, and words of the finding.
ANSWERS = {
    reports.zeros_for_a_batch_of_16: ("constant", "repair", "froze it at 16"),
    reports.gaussian_process_classifier: ("node", "advice", "onnxruntime's own domain"),
    reports.bias_of_another_layer: ("constant", None, "fails on any input"),
    reports.pads_for_two_of_three_axes: ("constant", "advice", "6 values"),
    reports.integer_clip_at_opset_11: ("declaration", "repair", "opset 12"),
    reports.branch_returns_an_outer_value: ("node", "repair", "outer graph"),
    reports.pad_as_large_as_the_kernel: ("node", "advice", "wholly in the padding"),
    reports.resize_of_the_channels: ("constant", "repair", "the batch and the channels"),
    reports.positions_that_start_at_two: ("input_dim", "workaround", "limits it to 32"),
    reports.mean_of_no_frames: ("input", "workaround", "0 / 0"),
    reports.norm_in_float16: ("node", "advice", "keep /Pow in float32"),
    reports.tokenizer_without_a_batch_axis: ("node", "workaround", "gives tokens rank 1"),
    reports.recording_too_short: ("input_dim", "workaround", "at least 3,120"),
    reports.stereo_as_a_batch: ("input_dim", "advice", "stereo"),
    reports.gemm_of_rank_three: ("node", "repair", "MatMul"),
    reports.scatter_of_a_scalar: ("node", "advice", "rank of updates"),
    reports.sentence_of_no_tokens: ("input_dim", "workaround", "is empty"),
    reports.two_open_sizes: ("constant", "workaround", "more than one -1"),
    reports.batch_freed_only_in_the_declaration: ("constant", "repair", "froze it at 1"),
    reports.noise_left_at_float32: ("node", "repair", "RandomNormalLike"),
    reports.scales_in_float16: ("constant", "repair", "as float32"),
    reports.empty_scales_behind_a_cast: ("node", "repair", "scales are empty"),
    reports.offset_fed_as_a_vector: ("input", "repair", "declared a scalar"),
    reports.range_from_a_vector: ("node", "repair", "asks for a scalar"),
    reports.slopes_on_the_last_axis: ("constant", "repair", "one slope for each channel"),
    reports.batch_norm_that_is_not_spatial: ("node", "repair", "spatial=0"),
}


def first_finding(model, feeds):
    return onnxscope.diagnose(model, feeds).findings[0]


def fixed_output(model, feeds, tmp_path):
    return plain_run(onnxscope.fix(model, feeds).save(tmp_path / "fixed.onnx"), feeds)["y"]


@pytest.mark.parametrize("rebuild", ANSWERS, ids=lambda rebuild: rebuild.__name__)
def test_a_report_gets_its_answer(rebuild):
    source, kind, words = ANSWERS[rebuild]

    finding = first_finding(*rebuild())

    assert (finding.sources[0].kind, finding.fix and finding.fix.kind) == (source, kind)
    assert words in f"{finding.message} {finding.cause} {finding.fix and finding.fix.text}"


@pytest.mark.parametrize(
    "body",
    [
        "size = Shape(x) last = Gather(size, three) scale = Cast<to=1>(last) y = Mul(x, scale)",
        "kept = Relu(x) y = Conv(kept, w)",
        "y = Pad(x, pads)",
    ],
    ids=["shape", "Conv", "Pad"],
)
def test_an_input_that_declares_no_shape_is_tried_with_a_batch_axis(body):
    constants = {"three": np.int64(3), "w": noise(2, 3, 1, 1), "pads": np.ones(8, np.int64)}
    model = parse(f"(float[] x) => (float[] y) {{ {body} }}", **constants)

    finding = first_finding(model, {"x": noise(3, 5, 5)})

    assert finding.sources[0].name == "x"
    assert [edit.arguments["shape"] for edit in finding.fix.edits] == [(1, 3, 5, 5)]


@pytest.mark.parametrize(
    ("declared", "rows", "meant"),
    [
        ("[2, 3, 5]", 4, lambda x: x),
        ("[2, 5]", 12, lambda x: x.reshape(2, 12)),
    ],
    ids=["last axis", "flattened"],
)
def test_a_gemm_of_three_axes_is_repaired_as_its_declaration_says(declared, rows, meant, tmp_path):
    w, b, feeds = noise(5, rows), noise(5), {"x": noise(2, 3, 4)}
    text = f"(float[2, 3, 4] x) => (float{declared} y) {{ y = Gemm<transB=1>(x, w, b) }}"

    got = fixed_output(parse(text, w=w, b=b), feeds, tmp_path)

    np.testing.assert_allclose(got, meant(feeds["x"]) @ w.T + b, atol=1e-5)


def test_each_branch_that_returns_an_outer_value_is_repaired(tmp_path):
    model = parse(
        """(float[3] x, bool keep) => (float[3] y) {
            kept = Relu(x)
            y = If(keep) <
                then_branch = a () => (float[3] kept) {}, else_branch = b () => (float[3] x) {}
            >
        }"""
    )
    x = np.float32([-1, 0, 1])

    assert fixed_output(model, {"x": x, "keep": np.array(False)}, tmp_path).tolist() == [-1, 0, 1]
    assert fixed_output(model, {"x": x, "keep": np.array(True)}, tmp_path).tolist() == [0, 0, 1]


def resizing(batch, *modes, sizes=(1, 3, 8, 8)):
    steps = (f'r{at} = Resize<mode="{mode}">(x, "", "", sizes)' for at, mode in enumerate(modes))
    total = ", ".join(f"r{at}" for at in range(len(modes)))
    text = f"(float[{batch}, 3, 4, 4] x) => (float[?, 3, 8, 8] y) {{ {' '.join(steps)} y = Sum({total}) }}"
    return parse(text, sizes=np.int64(sizes))


def test_the_resizes_that_do_not_fail_keep_the_batch_too(tmp_path):
    model, x = resizing("n", "linear", "nearest"), noise(2, 3, 4, 4)

    assert len(first_finding(model, {"x": x}).fix.edits) == 2
    rows = [plain_run(model, {"x": row[None]})["y"][0] for row in x]
    np.testing.assert_allclose(fixed_output(model, {"x": x}, tmp_path), rows, atol=1e-6)


def test_a_resize_that_keeps_one_sample_of_a_static_batch_is_a_warning():
    feeds = {"x": noise(4, 3, 4, 4)}

    finding = first_finding(resizing(4, "nearest"), feeds)

    assert (finding.severity, finding.sources[0].name) == ("warning", "sizes")
    assert not onnxscope.diagnose(resizing(4, "nearest", sizes=(8, 3, 8, 8)), feeds).findings


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_bias_of_the_wrong_length_is_blamed(op):
    text = f"(float[1, 2, 4] x) => (float[1, 2, 4] y) {{ y = {op}(x, w, b) }}"
    model = parse(text, w=noise(2, 2, 1), b=noise(3))

    assert first_finding(model, {"x": noise(1, 2, 4)}).sources[0].name == "b"


def test_many_samples_of_two_features_are_no_stereo_recording():
    model = parse("(float[1, 2] x) => (float[1, 2] y) { y = Relu(x) }")

    assert "stereo" not in str(first_finding(model, {"x": noise(500, 2)}).cause)


def test_all_operands_by_channel_are_repaired_also_those_that_run_by_chance(tmp_path):
    model = parse(
        """(float[1, 2, 4, 4] x) => (float[1, 2, 2, 2] y) {
            normal = BatchNormalization<spatial = 0, epsilon = 0.>(x, ones, zeros, zeros, ones)
            wide = PRelu(normal, slopes)
            square = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(wide)
            y = PRelu(square, slopes)
        }""",
        opset=8,
        ones=np.float32([1, 1]),
        zeros=np.float32([0, 0]),
        slopes=np.float32([2, 3]),
    )

    y = fixed_output(model, {"x": np.full((1, 2, 4, 4), -1, np.float32)}, tmp_path)

    assert y.reshape(2, 4).tolist() == [[-4] * 4, [-9] * 4]


def test_slopes_are_not_moved_for_an_input_in_the_wrong_layout():
    model = parse("(float[1, h, w, c] x) => (float[1, h, w, c] y) { y = PRelu(x, s) }", s=noise(3))

    assert first_finding(model, {"x": noise(1, 3, 8, 8)}).sources[0].name == "x"


def test_no_input_is_blamed_for_a_shape_error_that_has_no_known_cause():
    model = parse(
        "(float[n, 3, 4] x) => (float[n, 3, 4] y) { y = InstanceNormalization(x, s, s) }",
        s=noise(3, 1),
    )

    assert first_finding(model, {"x": noise(2, 3, 4)}).sources[0].kind != "input_dim"
