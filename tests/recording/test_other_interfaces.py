"""The rules across calls, on decoders with other names and layouts."""

import numpy as np
import pytest

import onnxscope
from tests.generation import exports
from tests.support.decoders import floats
from tests.support.models import parse
from tests.support.programs import session_of


def findings_of(interface, change):
    """Replays a right loop of five steps, in which `change` alters each later step's inputs."""
    model = exports.exported(None, interface)
    steps, session = onnxscope.generate(model, exports.PROMPT, 5), session_of(model)
    roles, names = steps.wiring, [output.name for output in session.get_outputs()]
    pasts = {past: present for past, present in roles.items() if present in names}
    del pasts["logits"]
    with onnxscope.record() as recording:
        outputs = {}
        for call in steps.calls:
            feeds = call.inputs
            if outputs:
                token = outputs[roles["logits"]].reshape(-1, exports.WORDS)[-1].argmax()
                feeds |= {
                    n: np.full_like(v, token) for n, v in feeds.items() if roles[n] == "tokens"
                }
                feeds |= {past: outputs[present] for past, present in pasts.items()}
                feeds |= change(feeds, roles, list(pasts))
            outputs = dict(zip(names, session.run(None, feeds), strict=True))
    return [(f.step, roles[f.sources[0].name]) for f in onnxscope.diagnose(recording).findings]


def positions(change):
    places = ("positions", "past_length")
    return lambda feeds, roles, _: {n: change(v) for n, v in feeds.items() if roles[n] in places}


@pytest.mark.parametrize(
    "interface", [i for i in exports.INTERFACES if i not in (exports.only_new, exports.words_first)]
)
def test_a_right_loop_is_quiet(interface):
    assert findings_of(interface, lambda *_: {}) == []


@pytest.mark.parametrize("change", [np.zeros_like, lambda at: at + 1], ids=["stuck", "skipping"])
@pytest.mark.parametrize(
    "interface", [exports.nameless, exports.stacked_by_layer, exports.static_cache, exports.counted]
)
def test_wrong_positions_are_found(interface, change):
    [(step, role)] = findings_of(interface, positions(change))
    assert step == 1 and role in ("positions", "past_length")


def test_a_nameless_mask_that_does_not_grow_is_found():
    def change(feeds, *_):
        return {"arg1": feeds["arg1"][:, -1:]}

    assert findings_of(exports.nameless, change) == [(1, "mask")]


@pytest.mark.parametrize(
    "interface", [exports.time_first, exports.shifting_cache, exports.static_cache]
)
def test_swapped_caches_are_found(interface):
    def change(feeds, _, pasts):
        return {pasts[0]: feeds[pasts[1]], pasts[1]: feeds[pasts[0]]}

    assert [step for step, _ in findings_of(interface, change)] == [1]


def test_one_cache_for_all_layers_that_stays_empty_is_found():
    found = findings_of(exports.one_cache, lambda feeds, *_: {"kv": feeds["kv"][:, :, :, :0]})
    assert found == [(1, "kv_next")]


def test_a_nameless_speaker_is_not_taken_for_positions():
    text = """(int64[n, t] a, int64[n, t] b, float[n, p, 4] c) => (float[n, t, 9] y, float[n, q, 4] z) {
        word = Gather(words, a)  who = Gather(speakers, b)  sum = Add(word, who)
        z = Concat<axis=1>(c, sum)  y = MatMul(sum, head) }"""
    session = session_of(parse(text, words=floats(9, 4), speakers=floats(5, 4), head=floats(4, 9)))
    with onnxscope.record() as recording:
        ids, past = np.array([[1, 2, 3]]), np.zeros((1, 0, 4), np.float32)
        for token in range(4, 9):
            _, past = session.run(None, {"a": ids, "b": np.full_like(ids, 3), "c": past})
            ids = np.array([[token]])
    assert not onnxscope.diagnose(recording).findings


@pytest.mark.parametrize(("is_carried", "steps"), [(True, []), (False, [1])])
def test_a_nameless_window_over_a_stream_must_be_carried_over(is_carried, steps):
    text = """(float[1, 1, 2] a, float[1, 1, 2] b) => (float[1, 1, 2] y, float[1, 1, 2] z) {
        both = Concat<axis=2>(b, a)  y = Conv(both, w)  z = Slice(both, two, four, two) }"""
    session = session_of(parse(text, w=floats(1, 1, 3), two=np.array([2]), four=np.array([4])))
    with onnxscope.record() as recording:
        state = np.zeros((1, 1, 2), np.float32)
        for chunk in range(4):
            _, made = session.run(None, {"a": floats(1, 1, 2, seed=chunk), "b": state})
            state = made if is_carried else state
    assert [finding.step for finding in onnxscope.diagnose(recording).findings] == steps
