"""More faults from public bug reports. Each docstring is the model-labelled answer.

Where the report's exporter is not installed, or has been mended since, its fault is put into
PyTorch's export by hand.
"""

import warnings

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn
from torch.nn import functional

from tests.diagnosis.public_reports import Traced, export, noise
from tests.support.models import parse


def node_of(model, op_type):
    return next(node for node in model.graph.node if node.op_type == op_type)


def store(model, node, position, array):
    name = f"{node.op_type.lower()}_operand"
    model.graph.initializer.append(numpy_helper.from_array(array, name))
    node.input[position] = name


def dynamo_export(step, x, **parts):
    with warnings.catch_warnings(action="ignore"):
        return torch.onnx.export(
            Traced(step, **parts).eval(),
            (torch.from_numpy(x),),
            input_names=["x"],
            output_names=["y"],
            verbose=False,
        ).model_proto


def zeros_for_a_batch_of_16():
    """onnxruntime#1511. A block of zeros was stored for a batch of 16. One row is legal."""

    def step(x, table, head):
        words = table(x)
        left = torch.cat([torch.from_numpy(np.zeros((16, 1, 8), np.float32)), words[:, :-1]], 1)
        return head(torch.cat([left, words], 2).amax(1)).argmax(1)

    ids = np.random.default_rng(0).integers(0, 50, (16, 36))
    parts = {"table": nn.Embedding(50, 8), "head": nn.Linear(16, 3)}
    return export(step, {"x": ids}, {"x": {0: "batch"}}, **parts), {"x": ids[:1]}


def gaussian_process_classifier():
    """onnxruntime#24267. skl2onnx writes com.microsoft's Solve, which no onnxruntime has."""
    from skl2onnx import to_onnx
    from sklearn.gaussian_process import GaussianProcessClassifier

    x = noise(20, 2)
    return to_onnx(GaussianProcessClassifier().fit(x, x.sum(1) > 0), x), {"X": x}


def bias_of_another_layer():
    """pytorch#166797. The export gave a Conv a bias of the wrong length. The input is right."""
    x = noise(1, 3, 8, 8)
    layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Conv2d(4, 8, 1))
    model = dynamo_export(lambda x, layers: layers(x), x, layers=layers)
    first, second = (node for node in model.graph.node if node.op_type == "Conv")
    second.input[2] = first.input[2]
    return model, {"x": x}


def pads_for_two_of_three_axes():
    """pytorch#107922. The Pad's constant has 4 values, and rank 3 needs 6. The input is right."""
    x = noise(1, 1, 64)
    model = dynamo_export(lambda x: functional.pad(x, (8, 8), mode="reflect") * 2, x)
    store(model, node_of(model, "Pad"), 1, np.int64([0, 8, 0, 8]))
    return model, {"x": x}


def integer_clip_at_opset_11():
    """onnxruntime#20674. Clip takes integers only from opset 12. Raise the opset."""
    model = parse(
        """(float[n, 4] x, int64[n] at) => (float[n, n] y) <int64 low = {0}, int64 high = {3}> {
            inside = Clip(at, low, high)
            y = Gather<axis = 1>(x, inside)
        }"""
    )
    model.opset_import[0].version = 11
    return model, {"x": noise(3, 4), "at": np.int64([0, 7, 2])}


def branch_returns_an_outer_value():
    """onnxruntime#11536. A branch returns a value of the outer graph. Put an Identity between."""
    model = parse(
        """(float[3] x, bool keep) => (float[3] y) {
            one = Constant<value = float[3] {1, 1, 1}>()
            y = If(keep) <
                then_branch = kept () => (float[3] a) { a = Relu(x) },
                else_branch = ones () => (float[3] one) {}
            >
        }"""
    )
    return model, {"x": noise(3), "keep": np.array(False)}


def pad_as_large_as_the_kernel():
    """mxnet#20727. The exporter's pads are as large as the pool's kernel, which is refused."""
    feeds = {"x": noise(1, 1, 10, 10)}
    model = export(lambda x, c: functional.max_pool2d(c(x), 2), feeds, c=nn.Conv2d(1, 2, 3))
    pads = next(a for a in node_of(model, "MaxPool").attribute if a.name == "pads")
    pads.ints[:] = [0, 0, 2, 2]
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model, feeds


def resize_of_the_channels():
    """onnxruntime#6279. The sizes hold 1 for the batch and channels, as if they were scales."""
    feeds = {"x": noise(2, 3, 8, 8)}

    def step(x, conv):
        return functional.interpolate(conv(x), (12, 12), mode="bilinear", align_corners=True)

    model = export(step, feeds, opset=11, conv=nn.Conv2d(3, 4, 1))
    store(model, node_of(model, "Resize"), 3, np.int64([1, 1, 12, 12]))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    return model, feeds


def positions_that_start_at_two():
    """infinity#330. Positions start at 2, so a table of 34 serves 32 tokens. 34 are fed."""
    from transformers import XLMRobertaConfig, XLMRobertaModel

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = XLMRobertaConfig(
        vocab_size=99, num_hidden_layers=1, max_position_embeddings=34, type_vocab_size=1, **sizes
    )

    def step(ids, mask, encoder):
        return encoder(ids, mask, token_type_ids=torch.zeros_like(ids)).last_hidden_state

    def tokens(count):
        ids = np.random.default_rng(0).integers(4, 99, (1, count))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}

    dynamic = {name: {0: "batch", 1: "length"} for name in tokens(8)}
    return export(step, tokens(8), dynamic, encoder=XLMRobertaModel(config)), tokens(34)


def mean_of_no_frames():
    """onnx-asr#119. A segment shorter than one hop has 0 frames, and its mean is 0 / 0."""

    def step(features, lengths):
        frames = (lengths // 160)[:, None, None]
        is_real = torch.arange(features.shape[2]) < frames
        mean = torch.where(is_real, features, 0).sum(2, keepdim=True) / frames
        return features - mean

    feeds = {"features": noise(2, 4, 10), "lengths": np.int64([1600, 90])}
    return export(step, feeds), feeds


def norm_in_float16():
    """onnxruntime#21345. A norm's squares overflow in float16. Keep those nodes in float32."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    def step(x, wide, head):
        h = wide(x) * 400
        return head(h / h.pow(2).sum(-1, keepdim=True).sqrt() * h.pow(2).mean(-1, True).sqrt())

    feeds = {"x": noise(2, 8)}
    model = export(step, feeds, wide=nn.Linear(8, 64), head=nn.Linear(64, 4))
    return convert_float_to_float16(model, keep_io_types=True), feeds


def tokenizer_without_a_batch_axis():
    """onnxruntime-extensions#953. The merged tokenizer gives ids of rank 1. Unsqueeze them."""

    def step(ids, words, places):
        return words(ids) + places(torch.arange(ids.shape[1]))

    parts = {"words": nn.Embedding(50, 8), "places": nn.Embedding(16, 8)}
    dynamic = {"ids": {0: "batch", 1: "length"}}
    encoder = export(step, {"ids": np.int64([[1, 2, 3]])}, dynamic, **parts)
    # As a tokenizer's, the rank of this graph's result is known only once it has run.
    tokenizer = parse(
        """(uint8[1, n] text, int64[m] axes) => (int64[?] tokens) {
            codes = Cast<to = 7>(text)
            tokens = Squeeze(codes, axes)
        }"""
    )
    tokenizer.ir_version, tokenizer.opset_import[0].version = encoder.ir_version, 17
    del tokenizer.opset_import[1:]
    model = onnx.compose.merge_models(tokenizer, encoder, [("tokens", "ids")])
    del model.graph.value_info[:]
    return model, {"text": np.uint8([[7, 3, 9, 4]]), "axes": np.int64([0])}


def recording_too_short():
    """local-wake#3. The recording is shorter than the convolutions' reach. Pad it."""
    layers = nn.Sequential(
        nn.Conv2d(1, 4, 3), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3), nn.MaxPool2d(2), nn.Conv2d(4, 4, 3)
    )

    def step(x, frames, layers):
        return layers(frames(x[:, None]).abs().transpose(1, 2)[:, None])

    parts = {"frames": nn.Conv1d(1, 32, 400, 160), "layers": layers}
    model = export(step, {"x": noise(1, 16000)}, {"x": {1: "samples"}}, **parts)
    return model, {"x": noise(1, 2600)}


def stereo_as_a_batch():
    """wav2vec2-service#6. A stereo recording, [samples, 2], is fed as [1, samples]. Mix it down."""
    dynamic = {"x": {1: "samples"}}
    conv = nn.Conv1d(1, 4, 10, 5)
    model = export(lambda x, conv: conv(x[:, None]), {"x": noise(1, 400)}, dynamic, conv=conv)
    return model, {"x": noise(1960, 2)}


def gemm_of_rank_three():
    """onnx#3423. Gemm takes matrices, and gets [1, 20, 36]. It should be a MatMul and an Add."""
    text = "(float[1, 20, 36] x) => (float[1, 20, 36] y) { y = Gemm(x, w, b) }"
    return parse(text, w=noise(36, 36), b=noise(36)), {"x": noise(1, 20, 36)}


def scatter_of_a_scalar():
    """onnxruntime#7038. One index into a vector needs a scalar update, and it has shape [1]."""
    model = parse(
        """(float[n, 4] x) => (float[?, ?, ?] y) <int64[3] state = {2, 0, 8}, int64[1] at = {1}> {
            batch = Shape<end = 1>(x)
            shape = ScatterND(state, at, batch)
            y = ConstantOfShape(shape)
        }"""
    )
    return model, {"x": noise(3, 4)}


def sentence_of_no_tokens():
    """onnxruntime#9940. The ids are empty, so a Reshape's -1 has no solution. Feed a token."""

    def step(ids, words):
        return words(ids.view(-1, ids.shape[-1]))

    dynamic = {"ids": {0: "batch", 1: "length"}}
    model = export(step, {"ids": np.int64([[1, 2]])}, dynamic, opset=12, words=nn.Embedding(9, 4))
    return model, {"ids": np.zeros((1, 0), np.int64)}


def two_open_sizes():
    """onnxruntime#18969. A script wrote -1 for the batch beside another -1. It should be 0."""
    model = parse(
        """(float[n, 4, 3, 3] x) => (float[n, 2] y) <int64[2] flat = {-1, -1}> {
            rows = Reshape(x, flat)
            y = MatMul(rows, w)
        }""",
        w=noise(36, 2),
    )
    return model, {"x": noise(2, 4, 3, 3)}


def batch_freed_only_in_the_declaration():
    """onnxruntime#6424. The batch was declared dynamic by hand, and a Reshape still holds 1."""
    parts = {"conv": nn.Conv2d(1, 4, 3), "head": nn.Linear(64, 10)}
    model = export(
        lambda x, conv, head: head(conv(x).view(1, 64)), {"x": noise(1, 1, 6, 6)}, **parts
    )
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "n"
    return model, {"x": noise(2, 1, 6, 6)}


def noise_left_at_float32():
    """onnxconverter-common#287. The conversion left RandomNormalLike's dtype at float32."""
    model = parse(
        """(float16[n, 4] x) => (float16[n, 4] y) <float16[n, 4] drawn> {
            drawn = RandomNormalLike<dtype = 1>(x)
            y = Add(x, drawn)
        }"""
    )
    return model, {"x": noise(2, 4).astype(np.float16)}


def scales_in_float16():
    """onnxruntime#8327. The conversion narrowed a Resize's scales, which must stay float32."""
    text = """(float16[1, 2, 4, 4] x) => (float16[1, 2, 8, 8] y) { y = Resize(x, "", scales) }"""
    model = parse(text, scales=np.float16([1, 1, 2, 2]))
    return model, {"x": noise(1, 2, 4, 4).astype(np.float16)}


def empty_scales_behind_a_cast():
    """onnxruntime#17206. A Cast hides that the scales are empty, so both operands seem given."""
    model = parse(
        """(float[1, 2, 4, 4] x) => (float[1, 2, 8, 8] y) <int64[4] sizes = {1, 2, 8, 8}> {
            scales = Cast<to = 1>(nothing)
            y = Resize(x, "", scales, sizes)
        }""",
        opset=13,
        nothing=np.float16([]),
    )
    return model, {"x": noise(1, 2, 4, 4)}


def offset_fed_as_a_vector():
    """onnxruntime#11257. A scalar offset is fed as [1], so a Slice's starts get rank 2."""
    feeds = {"x": noise(1, 4, 8), "offset": np.array(2)}

    def step(x, offset, places):
        return x + places.weight[offset : offset + x.shape[1]]

    model = export(step, feeds, {"x": {1: "t"}}, places=nn.Embedding(20, 8))
    return model, {**feeds, "offset": np.int64([2])}


def range_from_a_vector():
    """onnxruntime#26788. A Range's start is [0] and no scalar. The optimizer's Slice then fails."""
    model = parse(
        """(float[n, t] x) => (float[n, ?] y)
        <int64[1] start = {0}, int64 one = {1}, int64[1] ones = {1}> {
            shape = Shape(x)
            length = Gather(shape, ones)
            limit = Sub(length, ones)
            steps = Range(start, limit, one)
            y = Gather<axis = 1>(x, steps)
        }""",
        opset=11,
    )
    return model, {"x": noise(2, 5)}


def slopes_on_the_last_axis():
    """onnxruntime#3205. MXNet's slopes are [C], which meets the width. They should be [C, 1, 1]."""
    parts = {"conv": nn.Conv2d(3, 4, 3), "act": nn.PReLU(4)}
    model = export(lambda x, conv, act: act(conv(x)), {"x": noise(1, 3, 8, 8)}, **parts)
    store(model, node_of(model, "PRelu"), 1, noise(4))
    return model, {"x": noise(1, 3, 8, 8)}


def batch_norm_that_is_not_spatial():
    """onnx/models#242. MXNet wrote spatial=0 with one value for each channel. It should be 1."""
    text = """(float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y) {
        y = BatchNormalization<spatial = 0>(x, scale, bias, mean, var)
    }"""
    stored = {"scale": noise(3), "bias": noise(3), "mean": noise(3), "var": np.ones(3, np.float32)}
    return parse(text, opset=8, **stored), {"x": noise(1, 3, 4, 4)}
