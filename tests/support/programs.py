"""Small models, and the loops that a program would write around them."""

import numpy as np
import onnx
import onnxruntime as ort

from tests.support.decoders import floats, named_by_outputs
from tests.support.models import parse

WORDS, WIDTH = 32, 8
PASTS = [f"past_key_values.{layer}.{part}" for layer in (0, 1) for part in ("key", "value")]
PRESENTS = [name.replace("past_key_values", "present") for name in PASTS]


def session_of(model, path=None):
    """A quiet session, made from bytes, or from a file if there is a `path`."""
    settings = ort.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    if path:
        onnx.save(model, path)
    source = str(path) if path else model.SerializeToString()
    return ort.InferenceSession(source, settings, ["CPUExecutionProvider"])


def lookup():
    """It fails for an id of 10 or more."""
    text = "(int64[n] ids) => (float[n, 4] rows) { rows = Gather(table, ids) }"
    return named_by_outputs(parse(text, table=floats(10, 4)))


def logarithm():
    """It gives NaN for a negative input."""
    return named_by_outputs(parse("(float[n, 4] x) => (float[n, 4] y) { y = Log(x) }"))


def decoder():
    """Two layers of attention over a cache, with learned positions."""
    layers = "".join(
        f"""k{n} = MatMul(x{n}, wk{n})  v{n} = MatMul(x{n}, wv{n})
        "{PRESENTS[2 * n]}" = Concat<axis=2>("{PASTS[2 * n]}", k{n})
        "{PRESENTS[2 * n + 1]}" = Concat<axis=2>("{PASTS[2 * n + 1]}", v{n})
        t{n} = Transpose<perm=[0, 1, 3, 2]>("{PRESENTS[2 * n]}")  s{n} = MatMul(x{n}, t{n})
        m{n} = Add(s{n}, bias)  p{n} = Softmax(m{n})  a{n} = MatMul(p{n}, "{PRESENTS[2 * n + 1]}")
        x{n + 1} = Add(x{n}, a{n})
        """
        for n in (0, 1)
    )
    pasts = ", ".join(f'float[batch, 1, past, {WIDTH}] "{name}"' for name in PASTS)
    presents = ", ".join(f'float[batch, 1, total, {WIDTH}] "{name}"' for name in PRESENTS)
    text = f"""(int64[batch, new] input_ids, int64[batch, total] attention_mask,
        int64[batch, new] position_ids, {pasts}) => (float[batch, new, {WORDS}] logits, {presents}) {{
        word = Gather(words, input_ids)  place = Gather(places, position_ids)
        sum = Add(word, place)  x0 = Unsqueeze(sum, one)
        keep = Cast<to=1>(attention_mask)  wide = Unsqueeze(keep, middle)
        hidden = Sub(wide, unit)  bias = Mul(hidden, large)
        {layers} flat = Squeeze(x2, one)  logits = MatMul(flat, head) }}"""
    weights = {
        name: floats(WIDTH, WIDTH, seed=seed) / 3
        for seed, name in enumerate(("wk0", "wv0", "wk1", "wv1"))
    }
    return named_by_outputs(
        parse(
            text,
            words=floats(WORDS, WIDTH, seed=5),
            places=floats(64, WIDTH, seed=6),
            head=floats(WIDTH, WORDS, seed=7),
            one=np.array([1]),
            middle=np.array([1, 2]),
            unit=np.float32(1),
            large=np.float32(1e4),
            **weights,
        )
    )


def prompt_feeds(prompts):
    """A zero in a prompt is padding."""
    ids = np.array(prompts)
    mask = (ids != 0).astype(np.int64)
    empty = np.zeros((len(ids), 1, 0, WIDTH), np.float32)
    positions = np.maximum(mask.cumsum(1) - 1, 0)
    feeds = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
    return feeds | dict.fromkeys(PASTS, empty)


def next_feeds(session, feeds):
    """Make the call, and return the inputs of the next one."""
    logits, *presents = session.run(None, feeds)
    return {
        "input_ids": logits[:, -1:].argmax(-1),
        "attention_mask": np.pad(feeds["attention_mask"], ((0, 0), (0, 1)), constant_values=1),
        "position_ids": feeds["position_ids"][:, -1:] + 1,
        **dict(zip(PASTS, presents, strict=True)),
    }


def decode(session, prompts=((3, 9, 27),), steps=6, change=lambda feeds, before: {}):
    """`change` gives what the loop feeds otherwise, from the right inputs and the last call's."""
    feeds = prompt_feeds(prompts)
    for _ in range(steps):
        right = next_feeds(session, feeds)
        feeds = right | change(right, feeds)


def lstm():
    text = """(float[time, 1, 4] x, float[1, 1, 3] a, float[1, 1, 3] b)
        => (float[time, 1, 1, 3] y, float[1, 1, 3] p, float[1, 1, 3] q) {
        y, p, q = LSTM<hidden_size=3>(x, w, r, "", "", a, b) }"""
    return named_by_outputs(parse(text, w=floats(1, 12, 4), r=floats(1, 12, 3, seed=1)))
