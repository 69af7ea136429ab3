"""The figures of `info`, held against shapes from real runs and against PyTorch's own counter."""

import io

import onnx
import onnxruntime as ort
import pytest
import torch
from onnxruntime.quantization import quantize_dynamic
from torch.utils.flop_counter import FlopCounterMode

import onnxscope
from tests.support.costs import observed_macs
from tests.support.models import FIXTURES, export_inputs, export_path, parse, plain_run
from tests.support.toolchains import decoding_steps, in_four_bit_qdq, in_static_qdq, optimized_bert

TOOLCHAINS = FIXTURES / "toolchains"


def info_at(model, feeds):
    return onnxscope.info(model, dims={name: value.shape for name, value in feeds.items()})


@pytest.mark.parametrize("name", ["bert_unbound_dim", "decoder_with_past", "llama_dynamo", "swin"])
def test_multiply_adds_are_those_of_a_real_run_and_the_expression_gives_them_too(name):
    feeds = export_inputs(name, "inputs2")
    bound, free = info_at(export_path(name), feeds), onnxscope.info(export_path(name))

    assert bound.macs == observed_macs(onnxscope.run(export_path(name), feeds))
    assert bound.macs == sum(cost.macs for cost in bound.ops.values())
    for figure in ("macs", "activation_bytes", "peak_activation_bytes"):
        assert eval(getattr(free, figure), dict(bound.dims)) == getattr(bound, figure)


@pytest.mark.parametrize("name", ["unet", "bert_unbound_dim"])
def test_the_peak_is_that_of_the_tensors_in_a_real_run(name):
    model, feeds = onnx.load(export_path(name)), export_inputs(name)
    values = feeds | plain_run(model, feeds, expose=True)
    nodes, varying = list(model.graph.node), set(feeds)
    for node in nodes:
        varying.update(node.output if varying.intersection(node.input) else ())
    born = {out: at for at, node in enumerate(nodes) for out in node.output}
    dies = born | {read: at for at, node in enumerate(nodes) for read in node.input}
    dies |= {output.name: len(nodes) for output in model.graph.output}
    live = [
        sum(values[id].nbytes for id in varying if born.get(id, 0) <= at <= dies[id])
        for at in range(len(nodes))
    ]

    result = info_at(model, feeds)

    assert result.peak_activation_bytes == max(live)
    assert result.peak_node == nodes[live.index(max(live))].name
    assert result.activation_bytes == sum(values[id].nbytes for id in varying - set(feeds))


class Einsum(torch.nn.Module):
    def __init__(self, equation, *shape):
        super().__init__()
        self.equation, self.weight = equation, torch.nn.Parameter(torch.ones(shape))

    def forward(self, x):
        return torch.einsum(self.equation, x, self.weight)


LAYERS = {
    "grouped conv": (torch.nn.Conv2d(6, 9, 3, stride=2, groups=3), (2, 6, 11, 9)),
    "transposed conv": (torch.nn.ConvTranspose2d(6, 4, 4, stride=2, groups=2), (2, 6, 5, 7)),
    "transposed conv 1d": (torch.nn.ConvTranspose1d(3, 5, 8, stride=4), (1, 3, 10)),
    "einsum": (Einsum("bhid,hjd->bhij", 3, 7, 5), (2, 3, 4, 5)),
    "einsum with an ellipsis": (Einsum("...d,de", 5, 6), (2, 3, 4, 5)),
    "RNN": (torch.nn.RNN(5, 7), (4, 2, 5)),
    "GRU": (torch.nn.GRU(5, 7, num_layers=2), (4, 2, 5)),
    "LSTM": (torch.nn.LSTM(5, 7, bidirectional=True), (4, 2, 5)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_costs_what_pytorch_counts(name, monkeypatch):
    layer, shape = LAYERS[name]
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # It hides an LSTM's products.
    with FlopCounterMode(display=False) as counter:
        layer(torch.ones(shape))
    torch.onnx.export(layer, (torch.ones(shape),), file := io.BytesIO(), dynamo=False)

    result = onnxscope.info(file.getvalue())

    assert result.macs == counter.get_total_flops() // 2 > 0
    assert result.parameters == sum(weight.numel() for weight in layer.parameters())


@pytest.mark.parametrize("how", ["dynamic", "static", "four bits", "fused", "optimized"])
def test_a_converted_model_has_the_multiply_adds_of_its_source(how, tmp_path):
    source, feeds = export_path("bert_unbound_dim"), export_inputs("bert_unbound_dim")
    model = tmp_path / "model.onnx"
    if how in ("dynamic", "optimized"):
        quantize_dynamic(source, model)
    if how == "optimized":
        settings = ort.SessionOptions()
        settings.optimized_model_filepath, settings.log_severity_level = str(tmp_path / "o.onnx"), 4
        ort.InferenceSession(model, settings)
        model = settings.optimized_model_filepath
    elif how == "static":
        model = in_static_qdq(onnx.load(source), feeds)
    elif how == "four bits":
        model = in_four_bit_qdq(onnx.load(source))
    elif how == "fused":
        model = optimized_bert(onnx.load(source), 0, 0)

    assert info_at(model, feeds).macs == info_at(source, feeds).macs


@pytest.mark.parametrize(
    "attention",
    [
        "y = Attention<q_num_heads=2, kv_num_heads=2>(q, k, k)",
        "y = com.microsoft.MultiHeadAttention<num_heads=2>(q, k, k)",
        """keys = Transpose<perm=[0, 2, 1]>(k)  scores = MatMul(q, keys)
        shares = Softmax(scores)  y = MatMul(shares, k)""",
    ],
)
def test_fused_attention_costs_what_its_two_products_do(attention):
    text = f"(float[b, n, 8] q, float[b, m, 8] k) => (float[b, n, 8] y) {{ {attention} }}"
    model = parse(text, opset=23, domains=["com.microsoft"])

    assert onnxscope.info(model).macs == "16 * b * m * n"


@pytest.mark.parametrize(("name", "head_size"), [("llama_int4", 32), ("t5_merged", 8)])
def test_a_cache_grows_by_its_bytes_per_token(name, head_size):
    path = TOOLCHAINS / f"{name}.onnx"
    steps = decoding_steps(str(path), head_size=head_size)
    before, after = (
        sum(
            v.nbytes for n, v in plain_run(path, feeds).items() if "present" in n and "enc" not in n
        )
        for feeds in steps.values()
    )

    assert onnxscope.info(path).cache_bytes_per_token == after - before > 0


@pytest.mark.parametrize("step", ["first step", "cached step"])
def test_a_merged_decoder_is_counted_along_the_branch_that_its_cache_calls_for(step):
    path = TOOLCHAINS / "t5_merged.onnx"
    feeds = decoding_steps(str(path), head_size=8)[step]
    sizes = {name: value.shape for name, value in feeds.items() if "encoder.key" not in name}
    sizes = {name: shape for name, shape in sizes.items() if "encoder.value" not in name}

    result = onnxscope.info(path, dims=sizes)

    assert result.macs == observed_macs(onnxscope.run(path, feeds))
    assert isinstance(result.peak_activation_bytes, int)
    assert f"use_cache_branch {'false' if step == 'first step' else 'true'}" in result.notes[0]


def test_a_loop_is_counted_for_each_iteration():
    path, feeds = export_path("scripted_loop"), export_inputs("scripted_loop")
    batch, length = feeds["input_ids"].shape
    cell, head = 32 * 16, 16 * 5

    assert info_at(path, feeds).macs == batch * (length * cell + head)
