"""What the real toolchains write gets no error and no warning. benchmarks/healthy.py is full-size."""

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support import toolchains
from tests.support.findings import blamed, only_finding
from tests.support.models import FIXTURES, export_inputs, export_path, parse

DECODERS = {"t5_merged": 8, "llama_fp32": 32, "llama_int4": 32}  # With their head sizes.


def assert_no_alarm(model, *input_sets):
    for feeds in (*input_sets, None):
        assert not onnxscope.diagnose(model, feeds).findings
    assert not onnxscope.check(model, target="onnxruntime").findings
    shapes = onnxscope.infer_shapes(model)
    assert {finding.kind for finding in shapes.findings} <= {"unresolved_shape"}
    assert not shapes.unknown


def decoder(name):
    path = FIXTURES / "toolchains" / f"{name}.onnx"
    return path, toolchains.decoding_steps(path, DECODERS[name])


@pytest.mark.parametrize("name", DECODERS)
def test_an_exported_decoder(name):
    path, steps = decoder(name)
    assert_no_alarm(path, *steps.values())


def test_generated_inputs_take_both_branches_of_a_merged_decoder():
    report = onnxscope.diagnose(decoder("t5_merged")[0])
    assert "use_cache_branch = false, true" in report.notes[0].lower()
    assert report.to_dict()["nodes_ran"] == report.to_dict()["nodes"]


@pytest.mark.parametrize("name", ["llama_fp32", "llama_int4"])
def test_a_short_mask_is_found_in_the_builders_own_wiring(name):
    path, steps = decoder(name)
    feeds = steps["cached step"] | {"attention_mask": np.ones((1, 1), np.int64)}
    assert blamed(only_finding(path, feeds)) == ("input_dim", "attention_mask", 1)


@pytest.mark.parametrize(
    "convert",
    [
        lambda model: toolchains.optimized_bert(model, heads=0, width=0),
        toolchains.in_float16,
        toolchains.in_four_bit_qdq,
    ],
    ids=["optimized", "float16", "4-bit"],
)
def test_a_converted_bert(convert):
    model = onnx.load(export_path("bert_unbound_dim"))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 2  # It is misdeclared.
    assert_no_alarm(convert(model), export_inputs("bert_unbound_dim"))


def test_a_convolutional_model_in_static_qdq():
    feeds = export_inputs("unet")
    assert_no_alarm(toolchains.in_static_qdq(onnx.load(export_path("unet")), feeds), feeds)


@pytest.mark.parametrize("make", [toolchains.table_pipeline, toolchains.text_pipeline])
def test_a_scikit_learn_pipeline(make):
    assert_no_alarm(*make())


def test_a_model_that_amplifies_rounding_gets_a_note_and_no_warning():
    # The optimizer folds the scale into the weights, which rounds differently.
    text = """(float[1, 8, 16] x) => (float[1, 8, 16] y) {
        c = Conv(x, w)  phase = Mul(c, scale)  y = Sin(phase) }"""
    rng = np.random.default_rng(0)
    w, x = (rng.normal(size=shape).astype(np.float32) for shape in [(8, 8, 1), (1, 8, 16)])
    report = onnxscope.diagnose(parse(text, w=w, scale=np.float32(1e6 / 3)), {"x": x})
    assert not report.findings
    assert "amplifies rounding" in report.notes[0]
