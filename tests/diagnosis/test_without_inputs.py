"""Generated inputs reach as much of a model as they can, and are reported as they were fed."""

import numpy as np
import pytest

import onnxscope
from onnxscope.shapes import Analysis, generate_inputs, sizes_to_try
from tests.support.decoders import group_query_decoder, merged_decoder, unfused_decoder
from tests.support.models import parse


def generated(model):
    analysis = Analysis(onnxscope.load(model))
    return [generate_inputs(analysis, sizes) for sizes in sizes_to_try(analysis)]


def test_generated_inputs_reach_both_branches_of_a_fed_condition():
    broken = merged_decoder("negative = Neg(sum)  first = Sqrt(negative)")
    assert "first" in [finding.node for finding in onnxscope.diagnose(broken).findings]
    report = onnxscope.diagnose(merged_decoder())
    assert "all 8 nodes ran" in str(report)
    assert len(report.notes) == 1


def test_a_fed_number_is_tried_at_the_constant_that_it_is_compared_with():
    text = """(float[4] x, int64 rate) => (float[4] y) { is_wide = Equal(rate, wide)
        y = If<then_branch = a() => (float[4] t) { t = Neg(x) },
               else_branch = b() => (float[4] e) { e = Abs(x) }>(is_wide) }"""
    report = onnxscope.diagnose(parse(text, wide=np.array(16000)))
    assert "all 4 nodes ran" in str(report)
    assert "rate = 1, 16000" in report.notes[0].replace("16,000", "16000")


def test_a_branch_that_depends_on_the_data_is_named_if_it_never_ran():
    text = """(float[4] x) => (float[4] y) { s = ReduceSum<keepdims=0>(x)  c = Less(s, zero)
        y = If<then_branch = a() => (float[4] t) { n = Neg(x)  t = Relu(n) },
               else_branch = b() => (float[4] e) { e = Abs(x) }>(c) }"""
    report = onnxscope.diagnose(parse(text, zero=np.float32(0)))
    assert "4 of 6 nodes ran" in str(report)
    assert "then_branch" in report.notes[-1]
    assert "(2 nodes)" in report.notes[-1]


@pytest.mark.parametrize(
    "model", [group_query_decoder(20), unfused_decoder(), unfused_decoder("past + 1")]
)
def test_a_decoder_gets_a_first_step_and_a_cached_step(model):
    steps = [
        (feeds["past_key"].shape[2], feeds["input_ids"].shape[1], feeds["attention_mask"].shape[1])
        for feeds in generated(model)
    ]
    assert all(past + new == total for past, new, total in steps)
    assert steps[0][0] == 0
    assert all(past > 0 and new == 1 for past, new, _ in steps[1:])
    assert len(steps) > 1


def test_a_model_with_large_activations_gets_small_batches():
    text = "(float[n, 9000, 1] x) => (float[n, ?, ?] y) { t = Transpose<perm=[0, 2, 1]>(x)  y = Mul(x, t) }"
    assert [len(feeds["x"]) for feeds in generated(parse(text))] == [1, 2]


def test_each_column_gets_a_category_that_its_encoder_knows():
    text = """(string[n, 2] row) => (float[n, ?, ?] a, float[n, ?, ?] b) {
        city, size = Split<axis=1, num_outputs=2>(row)
        a = ai.onnx.ml.OneHotEncoder<cats_strings=["Oslo", "Pune"], zeros=0>(city)
        b = ai.onnx.ml.OneHotEncoder<cats_strings=["S", "M"], zeros=0>(size) }"""
    report = onnxscope.diagnose(parse(text, domains=["ai.onnx.ml"]))
    assert not report.findings
    assert report.run.inputs["row"].tolist() == [["Oslo", "S"], ["Pune", "M"]]
