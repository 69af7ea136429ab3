"""Tiny decoders with a cache, wired as optimum and onnxruntime-genai's builder wire them."""

import numpy as np

from tests.support.models import parse

WIDTH = 64


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def named_by_outputs(model):
    """The model, with each node at every depth named after its first output."""
    graphs = [model.graph]
    for graph in graphs:
        for node in graph.node:
            node.name = node.output[0]
            graphs += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return model


def merged_decoder(first_step="first = Identity(sum)"):
    """One If on `use_cache_branch`. `first_step` makes `first` from `sum`."""
    text = f"""(int64[batch, new] input_ids, float[batch, frames, 4] encoder_hidden_states,
        float[batch, 1, frames, 4] past_encoder_key, bool[1] use_cache_branch)
        => (float[batch, new, 4] logits) {{
        logits = If<
            then_branch = with_past() => (float[?, ?, ?] later) {{
                token = Gather(table, input_ids)
                cached = ReduceSum<keepdims=0>(past_encoder_key)
                later = Add(token, cached) }},
            else_branch = first_step() => (float[?, ?, ?] first) {{
                prompt = Gather(table, input_ids)
                encoded = ReduceSum<keepdims=0>(encoder_hidden_states)
                sum = Add(prompt, encoded)
                {first_step} }}>(use_cache_branch) }}"""
    return named_by_outputs(parse(text, table=np.ones((10, 4), np.float32)))


# The first step is fed an empty cache, which its branch never reads.
FIRST_STEP = {
    "input_ids": np.array([[1, 2]]),
    "encoder_hidden_states": np.ones((1, 15, 4), np.float32),
    "past_encoder_key": np.zeros((1, 1, 0, 4), np.float32),
    "use_cache_branch": np.array([False]),
}


def _decoder(body, *, mask="total", extra=None, width="64", **stored):
    given = extra or f'int64[batch, "{mask}"] attention_mask'
    text = f"""(int64[batch, new] input_ids, {given},
        float[batch, 1, past, {width}] past_key, float[batch, 1, past, {width}] past_value)
        => (float[batch, new, 64] y, float[batch, 1, ?, 64] present_key,
            float[batch, 1, ?, 64] present_value) {{ {body} }}"""
    return named_by_outputs(parse(text, domains=["com.microsoft"], **stored))


def group_query_decoder(positions=40, *, fed_lengths=False):
    """GroupQueryAttention with rotary tables. Its lengths come from the mask, or are fed."""
    from_mask = """count = ReduceSum<keepdims=0>(attention_mask, axis)
        last = Sub(count, axis)  seqlens_k = Cast<to=6>(last)
        shape = Shape(attention_mask)  length = Gather(shape, one)  total_length = Cast<to=6>(length)"""
    angles = np.arange(positions, dtype=np.float32)[:, None] / np.arange(1, 33, dtype=np.float32)
    return _decoder(
        f"""qkv = Gather(table, input_ids)  {"" if fed_lengths else from_mask}
        y, present_key, present_value = com.microsoft.GroupQueryAttention
            <num_heads=1, kv_num_heads=1, do_rotary=1>
            (qkv, "", "", past_key, past_value, seqlens_k, total_length, cos_cache, sin_cache)""",
        extra="int32[batch] seqlens_k, int32 total_length" if fed_lengths else None,
        width="head_size",
        table=floats(10, 3 * WIDTH) / 4,
        axis=np.array([1]),
        one=np.array(1),
        cos_cache=np.cos(angles),
        sin_cache=np.sin(angles),
    )


def multi_head_decoder():
    return _decoder(
        """x = Gather(table, input_ids)  keep = Cast<to=6>(attention_mask)
        y, present_key, present_value = com.microsoft.MultiHeadAttention<num_heads=1>
            (x, x, x, "", keep, "", past_key, past_value)""",
        table=floats(10, WIDTH) / 4,
    )


def unfused_decoder(mask="total", *, counts_positions=False):
    """Attention from plain ops. It may take the position from the mask, as many exports do."""
    shift = "position = ReduceSum<keepdims=0>(keep)" if counts_positions else "position = Neg(zero)"
    return _decoder(
        f"""keep = Cast<to=1>(attention_mask)  {shift}
        embedded = Gather(table, input_ids)  x = Unsqueeze(embedded, one)
        present_key = Concat<axis=2>(past_key, x)  present_value = Concat<axis=2>(past_value, x)
        keys = Transpose<perm=[0, 1, 3, 2]>(present_key)  scores = MatMul(x, keys)
        wide = Unsqueeze(keep, middle)  hidden = Sub(wide, unit)  bias = Mul(hidden, large)
        masked = Add(scores, bias)  weights = Softmax(masked)
        mixed = MatMul(weights, present_value)  flat = Squeeze(mixed, one)  y = Add(flat, position)""",
        mask=mask,
        table=floats(10, WIDTH) / 4,
        one=np.array([1]),
        middle=np.array([1, 2]),
        zero=np.float32(0),
        unit=np.float32(1),
        large=np.float32(1e4),
    )


def step(past, mask, tokens=(3,)):
    """Inputs with `past` cached tokens, and a mask of `mask` ones."""
    return {
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, mask), np.int64),
        "past_key": floats(1, 1, past, WIDTH),
        "past_value": floats(1, 1, past, WIDTH, seed=1),
    }
