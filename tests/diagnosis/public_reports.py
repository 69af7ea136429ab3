"""Faults from public bug reports, rebuilt small. Each docstring is the model-labelled answer."""

import io
import warnings

import numpy as np
import onnx
import torch
from torch import nn

from tests.support.models import parse


class Traced(nn.Module):
    def __init__(self, step, **parts):
        super().__init__()
        self.step, self.parts = step, nn.ModuleDict(parts)

    def forward(self, *inputs):
        return self.step(*inputs, **self.parts)


def export(step, examples, dynamic=None, opset=17, **parts):
    file = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Traced(step, **parts).eval(),
            tuple(map(torch.from_numpy, examples.values())),
            file,
            input_names=list(examples),
            output_names=["y"],
            dynamic_axes=dynamic,
            opset_version=opset,
            dynamo=False,
        )
    return onnx.load_from_string(file.getvalue())


def noise(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def attention_length():
    """pytorch#120075. The export froze the length 6 in the attention's Reshapes. Free them."""

    def step(x, mask, attention):
        return attention(x, x, x, attn_mask=mask, need_weights=False)[0]

    examples = {"x": noise(6, 1, 16), "mask": np.eye(6, dtype=bool)}
    dynamic = {"x": {0: "n"}, "mask": {0: "n", 1: "n"}}
    model = export(step, examples, dynamic, attention=nn.MultiheadAttention(16, 4))
    return model, {"x": noise(9, 1, 16), "mask": np.eye(9, dtype=bool)}


def decoder_traced_on_one_token():
    """onnxruntime#21320. A length of 1 is frozen in the Reshapes. The inputs are right."""
    layer = nn.TransformerDecoderLayer(16, 4, 32, batch_first=True)
    examples = {"tokens": noise(1, 1, 16), "memory": noise(1, 7, 16)}
    dynamic = {"tokens": {1: "length"}}
    model = export(lambda t, m, layer: layer(t, m), examples, dynamic, layer=layer)
    return model, {**examples, "tokens": noise(1, 5, 16)}


def pixel_shuffle():
    """onnxruntime#2779. The height and width are frozen in two Reshapes. Free them."""
    model = parse(
        """(float[1, 9, height, width] x) => (float[1, 1, ?, ?] y) {
            blocks = Constant<value_ints = [-1, 1, 3, 3, 8, 5]>()
            whole = Constant<value_ints = [-1, 1, 24, 15]>()
            a = Reshape(x, blocks)
            b = Transpose<perm = [0, 1, 4, 2, 5, 3]>(a)
            y = Reshape(b, whole)
        }"""
    )
    return model, {"x": noise(1, 9, 14, 5)}


def cumsum_of_bool():
    """detr#264. CumSum takes no bool, which Not makes. Cast it to a number first."""
    model = parse(
        """(bool[1, 4, 4] mask) => (float[1, 4, 4] y) {
            kept = Not(mask)
            axis = Constant<value_int = 1>()
            sums = CumSum(kept, axis)
            y = Cast<to = 1>(sums)
        }"""
    )
    return model, {"mask": np.zeros((1, 4, 4), bool)}


def int32_reshape_target():
    """onnx-typecast#3. A converter made the target int32, and Reshape needs int64."""
    model = parse(
        """(float[1, 6, 2, 2] x) => (float[1, 6, 4] y) <int32[3] target = {1, 6, -1}> {
            y = Reshape(x, target)
        }"""
    )
    return model, {"x": noise(1, 6, 2, 2)}


def mask_as_indices():
    """onnxruntime#1807. Gather got a bool mask as indices. A Cast to int64 would be wrong."""
    model = parse(
        """(float[5] a, float[5] b) => (float[?] y) <float half = {0.5}> {
            chosen = Greater(a, half)
            y = Gather(b, chosen)
        }"""
    )
    return model, {"a": noise(5), "b": np.arange(5, dtype=np.float32)}


def trilu_of_small_integers():
    """onnxruntime#21400. The model is sound, and Trilu has no kernel for its dtype. Cast it."""
    model = parse("(int16[4, 4] x) => (int16[4, 4] y) { y = Trilu(x) }")
    return model, {"x": np.arange(16, dtype=np.int16).reshape(4, 4)}


def atan2_of_zeros():
    """pytorch#162570. The export's Div makes 0 / 0 at element 2. Zeros are legal for atan2."""
    feeds = {"a": np.float32([1, -2, 0, 3]), "b": np.float32([2, 1, 0, -1])}
    return export(torch.atan2, feeds), feeds


def softmax_without_its_maximum():
    """pytorch#34585. Exp overflows, since the Softmax was written without taking off the maximum."""

    def step(x):
        grown = torch.exp(-100 * x)
        return grown / grown.sum(-2, keepdim=True)

    feeds = {"x": noise(5, 5)}
    return export(step, feeds), feeds


def expand_with_minus_one():
    """onnxruntime#7072. Expand does not take -1 for "keep". The constant should hold 1."""
    model = parse(
        """(float[n, 1] x) => (float[n, 3] y) <int64[2] shape = {-1, 3}> { y = Expand(x, shape) }"""
    )
    return model, {"x": noise(4, 1)}


def split_by_traced_count():
    """Detic#107. The Split's sizes froze how many boxes the example had. The scores are legal."""

    def step(scores, boxes):
        kept = boxes[scores > 0]
        return kept.split([len(kept)])[0] * 2

    examples = {"scores": np.float32([1, 1, 1, 1, 1, -1]), "boxes": noise(6, 4)}
    return export(step, examples), {**examples, "scores": np.float32([1, -1, 1, -1, 1, -1])}


def offsets_shorter_than_ids():
    """onnxruntime#1708. Five ids are fed with four offsets, and both are declared `seq`."""
    ids = np.int64([[1, 3, 4, 7]])
    dynamic = {name: {0: "bs", 1: "seq"} for name in ("input_ids", "offsets")}
    model = export(
        lambda ids, offsets, words, places: words(ids) + places(offsets),
        {"input_ids": ids, "offsets": ids // 2},
        dynamic,
        words=nn.Embedding(10, 8),
        places=nn.Embedding(10, 8),
    )
    return model, {"input_ids": np.int64([[1, 3, 4, 7, 9]]), "offsets": np.int64([[0, 1, 2, 4]])}


def length_mask_traced():
    """onnxruntime#10657. A Range froze the example's length of 7 in the mask. Free it."""

    def step(ids, lengths, words):
        mask = torch.arange(int(lengths.max()))[None] < lengths[:, None]
        return words(ids) * mask[..., None]

    examples = {"ids": np.ones((1, 7), np.int64), "lengths": np.int64([7])}
    model = export(step, examples, {"ids": {1: "phonemes"}}, words=nn.Embedding(10, 8))
    return model, {"ids": np.arange(9)[None], "lengths": np.int64([9])}


def best_of_no_boxes():
    """vision#2251. No score passes, so NonZero finds nothing and TopK has nothing to choose."""

    def step(scores):
        return scores[scores > 0.9].topk(1).values

    return export(step, {"scores": np.float32([0.95, 0.1, 0.99])}), {
        "scores": np.float32([0.2, 0.1, 0])
    }
