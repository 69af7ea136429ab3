"""The rules across calls, on loops around real sessions."""

import numpy as np
import pytest

import onnxscope
from tests.support.decoders import WIDTH, floats, group_query_decoder
from tests.support.models import parse
from tests.support.programs import (
    PASTS,
    decode,
    decoder,
    lstm,
    next_feeds,
    prompt_feeds,
    session_of,
)

PADDED = ((0, 0, 5, 7), (3, 9, 27, 17))


@pytest.fixture(scope="module")
def session():
    return session_of(decoder())


def findings_of(program, *arguments, **options):
    with onnxscope.record() as recording:
        program(*arguments, **options)
    return onnxscope.diagnose(recording).findings


def in_order(*order):
    return lambda feeds, _: {name: feeds[PASTS[at]] for name, at in zip(PASTS, order, strict=True)}


def without_caches(feeds, _):
    empty = {name: feeds[name][:, :, :0] for name in PASTS}
    return empty | {"attention_mask": feeds["attention_mask"][:, -1:]}


def stale_caches(feeds, before):
    if not before[PASTS[0]].size:
        return {}
    return {name: before[name] for name in (*PASTS, "attention_mask")}


def only_the_token_moves_on(feeds, before):
    return before | {"input_ids": feeds["input_ids"]} if before[PASTS[0]].size else {}


def one_cache_of_zeros(feeds, _):
    return {PASTS[3]: np.zeros_like(feeds[PASTS[3]])}


def mask_of(change):
    return lambda feeds, _: {"attention_mask": change(feeds["attention_mask"])}


@pytest.mark.parametrize(
    ("change", "step", "source"),
    [
        (lambda feeds, _: {"position_ids": feeds["position_ids"] * 0}, 1, "position_ids"),
        (lambda feeds, _: {"position_ids": feeds["position_ids"] + 1}, 1, "position_ids"),
        (lambda feeds, _: {"position_ids": feeds["position_ids"].clip(0, 5)}, 3, "position_ids"),
        (in_order(1, 0, 3, 2), 1, PASTS[0]),
        (in_order(2, 3, 0, 1), 1, PASTS[0]),
        (in_order(0, 1, 2, 2), 1, PASTS[3]),
        (one_cache_of_zeros, 1, PASTS[3]),
        (without_caches, 1, PASTS[0]),
        (stale_caches, 2, PASTS[0]),
        (only_the_token_moves_on, 2, PASTS[0]),
        (mask_of(np.ones_like), 1, "attention_mask"),
        (mask_of(lambda mask: mask[:, -1:]), 1, "attention_mask"),
    ],
)
def test_a_bug_of_the_loop_is_one_error_with_its_step_input_and_line(session, change, step, source):
    (finding,) = findings_of(decode, session, PADDED, change=change)

    assert (finding.severity, finding.step, finding.sources[0].name) == ("error", step, source)
    assert "session.run(None, feeds)" in finding.location.code


@pytest.mark.parametrize("positions_go_on", [False, True])
def test_the_whole_sequence_beside_its_cache_is_one_error(session, positions_go_on):
    def everything(feeds, before):
        ids = np.hstack([before["input_ids"], feeds["input_ids"]])
        length = ids.shape[1] + feeds[PASTS[0]].shape[2]
        mask = np.ones((1, length), np.int64)
        positions = np.arange(ids.shape[1])[None] + positions_go_on * (length - ids.shape[1])
        return {"input_ids": ids, "attention_mask": mask, "position_ids": positions}

    (finding,) = findings_of(decode, session, change=everything)

    assert (finding.step, finding.sources[0].name) == (1, "input_ids")
    assert "repeats the 3 tokens of step 0" in finding.message


def reordered(feeds, _):
    return {name: value[[1, 1, 0]] for name, value in feeds.items()}


def windowed(feeds, _):
    kept = {name: feeds[name][:, :, -3:] for name in PASTS}
    return kept | {"attention_mask": feeds["attention_mask"][:, -4:]}


def rolled_back(feeds, before):
    if feeds["position_ids"].max() != 6:
        return {}
    back = {name: feeds[name][:, :, :-2] for name in PASTS}
    mask, positions = feeds["attention_mask"][:, :-2], feeds["position_ids"] - 2
    return back | {"attention_mask": mask, "position_ids": positions}


def kept_in_float16(feeds, _):
    return {name: feeds[name].astype(np.float16).astype(np.float32) for name in PASTS}


def row_finishes(feeds, _):
    return {name: value[-2:] for name, value in feeds.items()}


@pytest.mark.parametrize(
    "change", [lambda *_: {}, reordered, windowed, rolled_back, kept_in_float16, row_finishes]
)
def test_what_healthy_loops_do_to_a_cache_is_no_fault(session, change):
    assert findings_of(decode, session, (*PADDED, (0, 1, 2, 4)), steps=8, change=change) == ()


def test_new_prompts_are_no_fault(session):
    def program():
        for prompt in ((3, 9, 27), (3, 9, 27), (4,), (5, 6), (3, 9, 27, 1)):
            decode(session, [prompt], steps=3)
            decode(session, [prompt], steps=1)

    assert findings_of(program) == ()


def test_conversations_may_interleave_and_share_a_prefix(session):
    def program():
        prefix = next_feeds(session, prompt_feeds([(3, 9, 27)]))
        talks = [prefix | {"input_ids": np.array([[token]])} for token in (1, 2)]
        talks.append(prompt_feeds([(7, 8)]))
        for _ in range(4):
            talks = [next_feeds(session, feeds) for feeds in talks]

    assert findings_of(program) == ()


def test_a_benchmark_may_repeat_one_step(session):
    def program():
        feeds = next_feeds(session, prompt_feeds(PADDED))
        for _ in range(5):
            session.run(None, feeds)

    assert findings_of(program) == ()


def test_a_loop_that_feeds_the_whole_text_again_is_no_fault(session):
    def program():
        tokens = [3]
        for _ in range(5):
            tokens.append(next_feeds(session, prompt_feeds([tokens]))["input_ids"].item() or 1)

    assert findings_of(program) == ()


def test_a_recording_may_start_in_the_middle_of_a_loop(session):
    def program(feeds):
        for _ in range(3):
            feeds = next_feeds(session, feeds)

    assert findings_of(program, next_feeds(session, prompt_feeds(PADDED))) == ()


def test_caches_that_follow_different_beams_are_found(session):
    def change(feeds, _):
        return {name: feeds[name][::-1].copy() for name in PASTS[:2]}

    (finding,) = findings_of(decode, session, ((1, 2, 3), (4, 5, 6)), change=change)

    assert finding.step == 1
    assert "different orders" in finding.message


def test_dropped_calls_raise_no_alarm_and_hide_no_early_bug(session):
    def stuck(feeds, _):
        return {"position_ids": feeds["position_ids"] * 0}

    for change, steps in ((lambda *_: {}, []), (stuck, [1])):
        with onnxscope.record(memory="150kB") as recording:
            decode(session, steps=50, change=change)

        assert recording.dropped
        assert [finding.step for finding in onnxscope.diagnose(recording).findings] == steps


@pytest.mark.parametrize(("advance", "steps"), [(1, []), (0, [1])])
def test_the_mask_says_how_full_a_shared_buffer_is(advance, steps):
    session = session_of(group_query_decoder())

    def program():
        key = value = np.zeros((1, 1, 16, WIDTH), np.float32)
        ids, length = np.array([[1, 2, 3]]), 3
        for token in range(4, 9):
            mask = np.ones((1, length), np.int64)
            feeds = {"input_ids": ids, "attention_mask": mask, "past_key": key, "past_value": value}
            _, key, value = session.run(None, feeds)
            ids, length = np.array([[token]]), length + advance

    assert [finding.step for finding in findings_of(program)] == steps


def merged():
    text = """(int64[batch, new] input_ids, float[batch, 1, past, 4] past_key,
        bool[1] use_cache_branch) => (float[batch, 4] logits, float[batch, 1, ?, 4] present_key) {
        token = Gather(table, input_ids)  key = Unsqueeze(token, one)
        present_key = If<
            then_branch = cached() => (float[?, ?, ?, ?] all) { all = Concat<axis=2>(past_key, key) },
            else_branch = first() => (float[?, ?, ?, ?] own) { own = Identity(key) }>(use_cache_branch)
        logits = ReduceSum<keepdims=0>(present_key, middle) }"""
    return parse(text, table=floats(10, 4), one=np.array([1]), middle=np.array([1, 2]))


@pytest.mark.parametrize(("later", "expected"), [(True, []), (False, [(1, "use_cache_branch")])])
def test_use_cache_branch_must_fit_the_caches(later, expected):
    session = session_of(merged())

    def program():
        ids, past, flag = np.array([[1, 2]]), np.zeros((1, 1, 0, 4), np.float32), False
        for token in range(3, 7):
            feeds = {"input_ids": ids, "past_key": past, "use_cache_branch": np.array([flag])}
            ids, past, flag = np.array([[token]]), session.run(None, feeds)[1], later

    assert [(f.step, f.sources[0].name) for f in findings_of(program)] == expected


def stream(session, carry, chunks=6, time=1):
    zeros = np.zeros((1, 1, 3), np.float32)
    a = b = zeros
    for chunk in range(chunks):
        _, p, q = session.run(None, {"x": floats(time, 1, 4, seed=chunk), "a": a, "b": b})
        a, b = carry(p, q, zeros, chunk)


@pytest.mark.parametrize(
    ("carry", "expected"),
    [
        (lambda p, q, zeros, chunk: (p, q), []),
        (lambda p, q, zeros, chunk: (zeros, zeros) if chunk % 2 else (p, q), []),
        (lambda p, q, zeros, chunk: (zeros, zeros), [(1, "a", "error")]),
        (lambda p, q, zeros, chunk: (q, p), [(1, "a", "error")]),
        (lambda p, q, zeros, chunk: (p, zeros), [(1, "b", "error")]),
    ],
)
def test_the_state_of_a_stream_must_be_carried_over_or_reset_whole(carry, expected):
    findings = findings_of(stream, session_of(lstm()), carry)

    assert [(f.step, f.sources[0].name, f.severity) for f in findings] == expected


@pytest.mark.parametrize(
    ("again", "severity"), [("Identity(once)", "error"), ("MatMul(once, u)", "warning")]
)
def test_a_dropped_state_is_certain_only_in_a_cell_of_one_time_step(again, severity):
    text = f"""(float[1, 4] x, float[1, 4] state) => (float[1, 4] y, float[1, 4] stateN) {{
        once = MatMul(state, u)  last = {again}  sum = Add(x, last)  stateN = Tanh(sum)
        y = Sigmoid(stateN) }}"""
    session = session_of(parse(text, u=floats(4, 4)))

    def program():
        for chunk in range(4):
            session.run(None, {"x": floats(1, 4, seed=chunk), "state": np.zeros((1, 4), "f")})

    assert [(f.step, f.severity) for f in findings_of(program)] == [(1, severity)]


def test_whole_sequences_of_several_lengths_may_each_start_from_zero():
    session = session_of(lstm())

    def program():
        for time in (5, 9, 7, 5):
            stream(session, lambda *_: (None, None), chunks=1, time=time)

    assert findings_of(program) == ()
