"""A decoder's step must agree with itself: its mask, its cache and its new tokens."""

import numpy as np
import pytest

import onnxscope
from onnxscope.graph.analysis import decoder_of
from onnxscope.transforms import apply_edits
from tests.support.decoders import (
    FIRST_STEP,
    group_query_decoder,
    merged_decoder,
    multi_head_decoder,
    step,
    unfused_decoder,
)
from tests.support.findings import blamed, only_finding
from tests.support.models import parse, plain_run

DECODERS = [group_query_decoder, multi_head_decoder, unfused_decoder]


@pytest.mark.parametrize("build", DECODERS)
def test_each_cache_is_paired_with_its_present(build):
    decoder = decoder_of(onnxscope.load(build()))
    assert (decoder.tokens, decoder.mask) == ("input_ids", "attention_mask")
    assert [(cache.past, cache.present, cache.axis) for cache in decoder.growing] == [
        ("past_key", "present_key", 2),
        ("past_value", "present_value", 2),
    ]


@pytest.mark.parametrize("build", DECODERS)
def test_a_sound_decoder_gets_no_finding(build):
    for feeds in (step(0, 3, (1, 2, 3)), step(8, 9), None):
        assert not onnxscope.diagnose(build(), feeds).findings
    assert not onnxscope.check(build(), target="onnxruntime").findings


@pytest.mark.parametrize(
    ("build", "mask", "tokens"),
    [
        (group_query_decoder, 1, (3,)),
        (group_query_decoder, 8, (3,)),
        (multi_head_decoder, 1, (3,)),
        (multi_head_decoder, 8, (3,)),
        (unfused_decoder, 3, (1, 2, 3)),
        (unfused_decoder, 8, (3,)),
        (lambda: unfused_decoder("past + new"), 8, (3,)),
        (lambda: unfused_decoder(counts_positions=True), 1, (3,)),
    ],
)
def test_a_mask_that_has_not_grown_with_the_cache_is_an_error(build, mask, tokens):
    feeds = step(8, mask, tokens)
    finding = only_finding(build(), feeds)
    assert finding.severity == "error"
    assert blamed(finding) == ("input_dim", "attention_mask", 1)
    assert finding.fix.kind == "repair"
    _, repaired = apply_edits(onnxscope.load(build()), feeds, finding.fix.edits)
    np.testing.assert_equal(repaired, step(8, 8 + len(tokens), tokens))


def test_a_short_mask_that_changes_nothing_is_no_fault():
    model = unfused_decoder()
    np.testing.assert_equal(plain_run(model, step(8, 1)), plain_run(model, step(8, 9)))
    assert not onnxscope.diagnose(model, step(8, 1)).findings


def test_a_buffer_with_room_to_spare_is_no_fault():
    feeds = step(16, 6)
    feeds["past_key"][:, :, 5:] = feeds["past_value"][:, :, 5:] = 0
    assert not onnxscope.diagnose(group_query_decoder(), feeds).findings


@pytest.mark.parametrize("build", DECODERS)
def test_a_cache_that_was_not_carried_over_is_not_mended_by_cropping(build):
    finding = only_finding(build(), step(0, 9))
    assert "not carried over" in finding.cause
    assert finding.fix.kind == "advice"


@pytest.mark.parametrize("build", DECODERS)
def test_tokens_that_are_in_the_cache_already_are_blamed(build):
    prompt = plain_run(build(), step(0, 3, (1, 2, 3)))
    feeds = step(3, 4, (1, 2, 3, 4))
    feeds |= {"past_key": prompt["present_key"], "past_value": prompt["present_value"]}
    finding = only_finding(build(), feeds)
    assert blamed(finding) == ("input_dim", "input_ids", 1)
    assert "input_ids[:, 3:]" in finding.fix.text


def test_lengths_that_are_fed_directly_must_cover_the_cache():
    model, feeds = group_query_decoder(fed_lengths=True), step(8, 9)
    del feeds["attention_mask"]
    feeds |= {"seqlens_k": np.int32([0]), "total_length": np.array(1, np.int32)}
    finding = only_finding(model, feeds)
    assert [edit.arguments["value"] for edit in finding.fix.edits] == [8, 9]
    assert not onnxscope.diagnose(model).findings


def test_a_last_position_that_is_fed_as_a_length_is_one_too_large():
    model, feeds = group_query_decoder(fed_lengths=True), step(8, 9)
    del feeds["attention_mask"]
    feeds |= {"seqlens_k": np.int32([9]), "total_length": np.array(9, np.int32)}
    finding = only_finding(model, feeds)
    assert [(e.target, e.arguments["value"]) for e in finding.fix.edits] == [("seqlens_k", 8)]


def test_a_rotary_table_limits_the_total_length():
    model = group_query_decoder(positions=40)
    assert onnxscope.infer_shapes(model).limits["total"].max == 40
    assert onnxscope.diagnose(model, step(39, 40)).ok
    finding = only_finding(model, step(40, 41))
    assert "40 positions of the rotary table cos_cache" in finding.message
    assert finding.fix.kind == "advice"


def test_left_padding_is_suspicious_where_the_mask_is_only_counted():
    feeds = step(0, 3, (0, 2, 3))
    feeds["attention_mask"][0, 0] = 0
    model = group_query_decoder()
    alone = plain_run(model, step(0, 2, (2, 3)))["y"][0, -1]
    assert not np.allclose(plain_run(model, feeds)["y"][0, -1], alone, atol=1e-3)
    assert blamed(only_finding(model, feeds)) == ("input", "attention_mask", (0, 0))
    assert not onnxscope.diagnose(unfused_decoder(), feeds).findings


def test_the_first_step_of_a_merged_decoder_is_healthy():
    report = onnxscope.diagnose(merged_decoder(), FIRST_STEP)
    assert not report.findings
    assert report.notes == ("One branch never ran: then_branch of logits (3 nodes).",)
    assert "5 of 8 nodes ran" in str(report)
    assert onnxscope.sweep(merged_decoder(), [FIRST_STEP]).ok


def test_another_slip_in_a_first_step_is_the_only_finding():
    feeds = {**FIRST_STEP, "input_ids": np.int32([[1, 2]])}
    assert only_finding(merged_decoder(), feeds).fix.verified


def test_inputs_that_share_a_name_but_never_a_size_are_no_fault():
    text = (
        "(float[n, 4] q, float[n, 4] k) => (float[?, ?] y) { t = Transpose(k)  y = MatMul(q, t) }"
    )
    for rows in (1, 3):
        feeds = {"q": np.ones((rows, 4), np.float32), "k": np.ones((5, 4), np.float32)}
        assert not onnxscope.diagnose(parse(text), feeds).findings


@pytest.mark.parametrize("rows", [1, 3])
def test_inputs_whose_sizes_meet_must_agree(rows):
    model = parse("(float[n, 4] a, float[n, 4] b) => (float[?, 4] y) { y = Add(a, b) }")
    feeds = {"a": np.ones((5, 4), np.float32), "b": np.ones((rows, 4), np.float32)}
    assert only_finding(model, feeds).kind == "bad_feed"
