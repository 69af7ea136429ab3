"""Public bug reports that were answered badly at first, rebuilt small.

Each docstring is the model-labelled answer, which was written before onnxscope saw the model.
"""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16
from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

from tests.diagnosis.public_reports import export, noise
from tests.support.models import parse

IDS = np.array([[2, 7, 9, 11, 3, 21, 5, 3]])
TOKENS = {0: "batch", 1: "sequence"}
CACHES = ("past_key_values.0.key", "past_key_values.0.value")


class Encoder(nn.Module):
    def __init__(self, kinds=2):
        super().__init__()
        self.word, self.kind = nn.Embedding(50, 16), nn.Embedding(kinds, 16)
        self.qkv, self.head = nn.Linear(16, 48), nn.Linear(16, 2)

    def forward(self, input_ids, attention_mask, token_type_ids):
        hidden = self.word(input_ids) + self.kind(token_type_ids)
        query, key, value = self.qkv(hidden).split(16, -1)
        scores = query @ key.transpose(1, 2) + (1.0 - attention_mask[:, None].float()) * -1e4
        return self.head((hidden + scores.softmax(-1) @ value)[:, 0])


class Decoder(nn.Module):
    def __init__(self, positions):
        super().__init__()
        self.positions, self.wte, self.wpe = positions, nn.Embedding(50, 8), nn.Embedding(64, 8)
        self.qkv, self.head = nn.Linear(8, 24), nn.Linear(8, 50)

    def forward(self, ids, mask, keys, values):
        past, total = keys.shape[2], keys.shape[2] + ids.shape[1]
        places = torch.arange(past, total)
        counted = (mask.cumsum(1) - 1).clamp(min=0)[:, past:]
        hidden = self.wte(ids) + self.wpe(counted if self.positions == "mask" else places)
        query, key, value = self.qkv(hidden)[:, None].split(8, -1)
        keys, values = torch.cat([keys, key], 2), torch.cat([values, value], 2)
        seen = (torch.arange(total) <= places[:, None]) & (mask[:, None, None] > 0)
        weights = (query @ keys.transpose(2, 3)).masked_fill(~seen, -1e9).softmax(-1)
        return self.head(hidden + (weights @ values)[:, 0]), keys, values


def export_module(module, examples, outputs, dynamic):
    file, arguments = io.BytesIO(), tuple(map(torch.from_numpy, examples.values()))
    names = {"input_names": list(examples), "output_names": outputs, "dynamic_axes": dynamic}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module.eval(), arguments, file, opset_version=17, dynamo=False, **names)
    return onnx.load_from_string(file.getvalue())


def mask_as_token_types():
    """onnxruntime#4292. The export gave the token types the mask's name. The fed mask is right."""

    def step(ids, kinds, encoder):
        return encoder(ids, torch.ones_like(ids), kinds)

    model = export(step, {"input_ids": IDS, "attention_mask": IDS * 0}, encoder=Encoder(kinds=1))
    return model, {"input_ids": IDS, "attention_mask": IDS * 0 + 1}


def squeeze_that_pytorch_skips():
    """onnxruntime#3922. squeeze(1) did nothing in PyTorch. Remove it; the signal is right."""
    nodes = "s = Squeeze<axes=[1]>(x) a = Abs(s) peak = ReduceMax<axes=[-1]>(a) y = Div(s, peak)"
    model = parse(f"(float[B, T] x) => (float[B, T] y) {{ {nodes} }}", opset=11)
    return model, {"x": noise(16, 80)}


def input_without_a_type():
    """onnxruntime#1726. The exporter left the input's type out. Declare it."""
    feeds = {"data": np.ones((1, 3, 8, 8), np.uint8)}
    model = export(lambda x, conv: conv(x.float() / 255), feeds, conv=nn.Conv2d(3, 4, 3))
    model.graph.input[0].ClearField("type")
    return model, feeds


def mask_over_the_diagonal():
    """mmdeploy#735. triu lost its diagonal=1, so the first position attends to nothing."""

    def step(x):
        places = torch.arange(x.shape[1])
        hidden = places >= places[:, None]
        return (x @ x.transpose(1, 2)).masked_fill(hidden, -torch.inf).softmax(-1) @ x

    feeds = {"x": noise(1, 5, 8)}
    return export(step, feeds, {"x": TOKENS}), feeds


def epsilon_lost_in_float16(normalize=lambda x: x / ((x * x).sum(-1, True).sqrt() + 1e-12)):
    """onnxconverter-common#153. The epsilon was rounded to 0. A row of zeros is legal."""
    feeds = {"x": noise(3, 8) * np.float32([[1], [0], [1]])}
    model = export(normalize, feeds)
    for node in model.graph.node:  # Today's converter has a floor, so round as the old one did.
        if node.op_type == "Constant" and (held := node.attribute[0].t).data_type == 1:
            rounded = numpy_helper.to_array(held).astype(np.float16).astype(np.float32)
            held.CopyFrom(numpy_helper.from_array(rounded))
    return convert_float_to_float16(model, keep_io_types=True), feeds


def constant_channel():
    """onnxruntime#10228. MeanVarianceNormalization has no epsilon, and one channel is constant."""
    model = parse("(float[1, 3, 4, 4] x) => (y) { y = MeanVarianceNormalization(x) }", opset=13)
    return model, {"x": noise(1, 3, 4, 4) * np.float32([1, 0, 1])[:, None, None]}


def scales_without_their_axis(second=(3, 6)):
    """onnxruntime#17718. Per-channel weights lack axis=0, and the default is 1."""
    nodes = """v = DequantizeLinear(a, of_a) w = DequantizeLinear(b, of_b)
        h = Conv(x, v) y = Conv(h, w)"""
    stored = {
        "a": (noise(6, 4, 1, 1) * 30).astype(np.int8),
        "of_a": np.abs(noise(6)),
        "b": (noise(*second, 1, 1) * 30).astype(np.int8),
        "of_b": np.abs(noise(second[0])),
    }
    model = parse(f"(float[1, 4, 2, 2] x) => (float[1, ?, 2, 2] y) {{ {nodes} }}", **stored)
    return model, {"x": noise(1, 4, 2, 2)}


def padded_prompt(positions="cache"):
    """optimum#1381. With no position_ids, a row's left padding shifts its positions."""
    ids, empty = np.array([[4, 9, 12, 7, 8], [0, 0, 5, 6, 7]]), np.zeros((2, 1, 0, 8), np.float32)
    examples = {"input_ids": ids[:, 2:], "attention_mask": np.ones_like(ids)}
    examples |= {name: noise(2, 1, 2, 8) for name in CACHES}
    dynamic = {"input_ids": TOKENS, "attention_mask": {0: "batch", 1: "total"}}
    dynamic |= {name: {0: "batch", 2: "past"} for name in CACHES}
    outputs = ["logits", "present.0.key", "present.0.value"]
    feeds = {"input_ids": ids, "attention_mask": np.sign(ids), **dict.fromkeys(CACHES, empty)}
    return export_module(Decoder(positions), examples, outputs, dynamic), feeds


def names_in_the_tokenizers_order(order=("input_ids", "token_type_ids", "attention_mask")):
    """pytorch#52667. input_names are not in forward()'s order, so the inputs are swapped."""
    values = {"input_ids": IDS, "token_type_ids": IDS // 10 % 2, "attention_mask": IDS * 0 + 1}
    module, examples = Encoder(kinds=50), dict.fromkeys(order, IDS * 0 + 1)
    examples = {name: value.copy() for name, value in examples.items()}
    return export_module(module, examples, ["y"], None), module, values


def words_with_accents(texts=("el niño está aquí", "una canción más", "come pan", "la casa")):
    """sklearn-onnx#981. The Tokenizer's pattern splits words at accented letters."""
    words = CountVectorizer(lowercase=False, ngram_range=(1, 2))
    pipeline = make_pipeline(words, LogisticRegression()).fit(texts, [1, 1, 0, 0])
    types, options = [("text", StringTensorType([None]))], {id(pipeline[1]): {"zipmap": False}}
    model = to_onnx(pipeline, initial_types=types, options=options)
    return model, pipeline, {"text": np.array(texts, object)}
