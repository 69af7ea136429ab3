"""The profile of the optimized session, against what onnxruntime really fuses."""

from collections import Counter

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.runtime import ExecutionError
from tests.support.commands import onnxscope_json
from tests.support.models import FIXTURES, case_files, export_inputs, export_path, parse
from tests.support.toolchains import decoding_steps, in_static_qdq

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def profile_of(name, **options):
    return onnxscope.run(export_path(name), export_inputs(name), **options).profile(optimized=True)


def ops(profile, ids):
    return [profile.graph.node(id).op_type for id in ids]


def assert_accounted_for(profile):
    """Each node is in one kernel or was removed, and no time is lost on the way back."""
    placed = Counter(id for kernel in profile.kernels for id in kernel.nodes)
    assert set(placed.values()) == {1}
    assert not placed.keys() & set(profile.removed)
    assert not set(ops(profile, profile.removed)) & set(PRODUCTS)
    assert sum(profile.seconds.values()) == pytest.approx(profile.total)


@pytest.mark.parametrize("name", ["bert_unbound_dim", "gpt2", "llama_dynamo", "unet", "lstm"])
def test_each_product_of_an_export_has_a_kernel_of_its_kind(name):
    profile = profile_of(name)

    assert_accounted_for(profile)
    kernels = {id: kernel for kernel in profile.kernels for id in kernel.nodes}
    for node in (node for node in profile.graph.nodes if node.op_type in PRODUCTS):
        assert any(op in kernels[node.id].op_type for op in (*PRODUCTS, "Attention")), node
        assert node.id in profile.seconds


def test_work_that_the_optimizer_removes_has_no_time():
    model = parse(
        """(float[8, 16] x) => (float[8, 16] y) {
            [copy] same = Identity(x)  [folded] turned = Transpose(w)
            [product] p = MatMul(same, turned)  [bias] sum = Add(p, b)  [relu] y = Relu(sum) }""",
        w=np.ones((16, 16), np.float32),
        b=np.ones(16, np.float32),
    )
    run = onnxscope.run(model, {"x": np.ones((8, 16), np.float32)})
    profile = run.profile(optimized=True)

    [kernel] = profile.kernels
    assert (kernel.op_type, kernel.nodes) == ("FusedGemm", ("product", "bias", "relu"))
    assert list(profile.seconds) == ["product"]
    assert profile.removed == ("copy", "folded")
    assert "optimized session (level all), median of 5 runs" in str(profile)
    assert "unoptimized" in str(run.profile())


def test_the_patterns_that_were_left_are_named():
    basic, full = profile_of("gpt2", optimization="basic"), profile_of("gpt2")
    layers = ops(basic, basic.seconds).count("Softmax")

    assert Counter(left.pattern for left in basic.unfused) == {"attention": layers, "Gelu": layers}
    assert set(ops(basic, [left.node for left in basic.unfused])) == {"Softmax", "Tanh"}
    fused_gelus = sum("Tanh" in ops(full, kernel.nodes) for kernel in full.fused)
    assert fused_gelus + sum(left.pattern == "Gelu" for left in full.unfused) == layers


@pytest.mark.parametrize(("divide", "is_fused"), [("Div(d, std)", True), ("Mul(d, scale)", False)])
def test_a_layer_norm_is_fused_or_said_not_to_be(divide, is_fused):
    model = parse(
        f"""(float[2, 8] x) => (float[2, 8] y) {{
            mean = ReduceMean<axes=[-1]>(x)  d = Sub(x, mean)  square = Pow(d, two)
            variance = ReduceMean<axes=[-1]>(square)  safe = Add(variance, tiny)
            [root] std = Sqrt(safe)  {"" if is_fused else "scale = Reciprocal(std)"}
            unit = {divide}  scaled = Mul(unit, g)  y = Add(scaled, g) }}""",
        opset=14,
        two=np.float32(2),
        tiny=np.float32(1e-5),
        g=np.full(8, 2, np.float32),
    )
    profile = onnxscope.run(model, {"x": np.eye(2, 8, dtype=np.float32)}).profile(optimized=True)

    assert [(u.pattern, u.node) for u in profile.unfused] == [("LayerNorm", "root")] * (
        not is_fused
    )
    assert [len(kernel.nodes) for kernel in profile.fused] == [9] * is_fused


def test_a_quantized_kernel_stands_for_the_float_op_between_its_quantizers():
    model = in_static_qdq(onnx.load(export_path("unet")), export_inputs("unet"))
    profile = onnxscope.run(model, export_inputs("unet")).profile(optimized=True)

    assert_accounted_for(profile)
    for kernel in (kernel for kernel in profile.kernels if "Conv" in kernel.op_type):
        assert sum("Conv" in op for op in ops(profile, kernel.nodes)) == 1


def test_a_loop_and_a_branch_are_timed_from_inside():
    looped = profile_of("scripted_loop")
    path = FIXTURES / "toolchains" / "t5_merged.onnx"
    feeds = decoding_steps(str(path), head_size=8)["cached step"]
    merged = onnxscope.run(path, feeds).profile(optimized=True)

    assert (looped.calls["/cell/Gemm"], looped.calls["/head/Gemm"]) == (7, 1)
    assert_accounted_for(merged)
    mentioned = [*merged.seconds, *merged.removed, *(left.node for left in merged.unfused)]
    assert merged.unfused
    assert not any("else_branch" in id for id in mentioned)


def test_a_forest_keeps_its_time_when_the_identity_after_it_goes():
    profile = profile_of("sklearn_zipmap")

    assert "TreeEnsembleClassifier" in profile.by_op()
    assert not profile.fused


def test_kernels_are_matched_by_name_where_the_optimized_graph_cannot_be_saved(monkeypatch):
    def refuse(graph, options):  # As onnxruntime does for over 2 GB, or for compiled nodes.
        raise ExecutionError("graph", "Unable to serialize model")

    whole = profile_of("unet")
    monkeypatch.setattr("onnxscope.runtime.optimized_profile.optimized_graph", refuse)
    by_name = profile_of("unet")

    assert (by_name.removed, by_name.unfused) == (None, None)
    assert len(by_name.kernels) == len(whole.kernels)
    assert by_name.by_module().keys() & whole.by_module().keys()
    assert "could not write the optimized graph" in str(by_name)


def test_the_command_falls_back_to_each_node_where_the_run_fails():
    _, working = onnxscope_json("debug", *case_files("cast_overflows"), "--profile")
    _, failing = onnxscope_json("debug", *case_files("batch_absorbed"), "--profile")

    assert working["profile"]["optimized"]["kernels"]
    assert failing["profile"]["optimized"] is None
    assert "failed" in failing["profile"]["why_not_optimized"]
