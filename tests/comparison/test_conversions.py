"""Alignment across the casts, quantizers and fusions of real tools."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxscope
from tests.comparison import conversions
from tests.comparison.faults import change_weight, copy_of, renamed
from tests.support import downloads
from tests.support.models import export_inputs, export_path, plain_run

QUANTIZERS = ["dynamic_int8", "static_int8", "per_channel_int8", "operator_int8"]


def export(name):
    return onnx.load(export_path(name)), export_inputs(name)


def with_noisy_weight(model, name):
    model = copy_of(model)
    node = next(node for node in model.graph.node if node.name == name)
    assert change_weight(model, node, np.random.default_rng(0))
    return model


@pytest.mark.parametrize("name", ["bert_unbound_dim", "unet"])
@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_float16_model_matches_within_its_own_tolerance(name, keep_io_types):
    model, feeds = export(name)
    half = conversions.float16(model, keep_io_types=keep_io_types)
    diff = onnxscope.compare(half, renamed(model), feeds)
    assert diff.match and not diff.findings
    assert len(diff.unmatched) <= 1
    assert 45 < diff.worst.scaled_snr_db < 80
    assert not any(blame.significant for blame in diff.blame)
    assert not onnxscope.compare(half, model, feeds, rtol=1e-5, atol=1e-7).match


def test_rounding_neither_buries_a_fault_nor_puts_a_mean_on_top():
    model, feeds = export("bert_unbound_dim")
    name = "/bert/encoder/layer.1/intermediate/dense/MatMul"
    diff = onnxscope.compare(
        conversions.float16(with_noisy_weight(model, name)), renamed(model), feeds
    )
    assert [blame.node for blame in diff.blame if blame.significant] == [name]
    assert diff.first_divergence.node == name
    assert len(diff.blame) > 20
    assert "ReduceMean" not in [blame.op_type for blame in diff.blame[:10]]


@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_quantized_tensors_are_compared_dequantized(quantizer):
    model, feeds = export("unet")
    quantized = getattr(conversions, quantizer)(model, feeds)
    named, nameless = (onnxscope.compare(quantized, m, feeds) for m in (model, renamed(model)))
    encoded = [found for found in named.tensors.values() if found.dequantized]
    assert len(encoded) > 5 and all(found.snr_db > 12 for found in encoded)
    value, reference = named.values(encoded[0].tensor)
    assert value.dtype == np.float32 and named.run[encoded[0].tensor].dtype.itemsize == 1
    assert np.abs(value - reference).max() == pytest.approx(encoded[0].max_abs)
    # The quantizer drops each Relu, and that is no fault of the Conv before it.
    assert min(blame.own_snr_db for blame in named.blame) > 12
    assert named.findings[0].cause.startswith("quantization ")
    assert [b.node for b in named.blame] == [b.node for b in nameless.blame]
    assert all(change.rounding for change in named.changes if change.kind == "weight")


def test_a_fault_among_quantization_errors_is_the_finding():
    model, feeds = export("bert_unbound_dim")
    name = "/bert/encoder/layer.0/output/LayerNorm/Mul"
    diff = onnxscope.compare(conversions.dynamic_int8(with_noisy_weight(model, name)), model, feeds)
    assert diff.findings[0].node == name
    assert diff.findings[0].sources[0].name == "planted"


def test_own_error_is_that_of_the_node_on_the_references_inputs():
    model, feeds = export("transformer_encoder")
    quantized = conversions.dynamic_int8(model)
    diff = onnxscope.compare(quantized, model, feeds, effects=True)
    blame = next(b for b in diff.blame if b.reference_node == "/encoder/layers.0/linear2/MatMul")
    exact, operand = plain_run(model, feeds, expose=True), "/encoder/layers.0/Relu_output_0"
    own = diff.run.override({operand: exact[operand]})[blame.tensor]

    def snr(value, reference):
        return 10 * np.log10(np.sum(reference**2) / np.sum((value - reference) ** 2))

    assert blame.op_type == "MatMulInteger"
    assert blame.own_snr_db == pytest.approx(snr(own, exact[blame.tensor]), abs=0.01)
    assert blame.total_snr_db < blame.own_snr_db
    alone = onnxscope.run(model, feeds).override({blame.tensor: own})["y"]
    assert blame.effect_snr_db == pytest.approx(snr(alone, exact["y"]), abs=0.01)


@pytest.mark.parametrize("name", ["bert_unbound_dim", "llama_dynamo", "unet"])
def test_a_fused_model_matches_either_way_round(name):
    model, feeds = export(name)
    fused = conversions.fused(model)
    for ours, theirs in ((fused, renamed(model)), (model, renamed(fused))):
        diff = onnxscope.compare(ours, theirs, feeds)
        assert diff.match and not diff.findings and not diff.blame
        assert diff.compared > 0.7 * len(fused.graph.node)


@pytest.mark.parametrize(
    "name", ["/bert/encoder/layer.0/attention/self/value/MatMul", "/bert/embeddings/LayerNorm/Mul"]
)
def test_a_fault_is_found_against_a_fused_nameless_reference(name):
    model, feeds = export("bert_unbound_dim")
    reference = renamed(conversions.fused(model))
    diff = onnxscope.compare(with_noisy_weight(model, name), reference, feeds)
    assert name in diff.blame[0].nodes and len(diff.blame[0].nodes) <= 12
    assert [blame.significant for blame in diff.blame].count(True) == 1


def test_a_changed_scale_between_two_quantized_models_is_found():
    model, feeds = export("unet")
    reference = conversions.static_int8(model, feeds)
    faulty = copy_of(reference)
    conv = next(node for node in faulty.graph.node if node.name == "/middle/middle.0/Conv")
    node = next(node for node in faulty.graph.node if node.output[0] == conv.input[1])
    scale = next(tensor for tensor in faulty.graph.initializer if tensor.name == node.input[1])
    doubled = np.asarray(numpy_helper.to_array(scale) * 2, np.float32)
    scale.CopyFrom(numpy_helper.from_array(doubled, scale.name))
    diff = onnxscope.compare(faulty, reference, feeds)
    assert diff.blame[0].node == node.name
    assert diff.blame[0].pattern == "the reference scaled by 2.0"


def test_dynamic_quantization_leaks_between_rows_and_float_does_not():
    model, feeds = export("bert_unbound_dim")
    ids = np.random.default_rng(0).integers(1, 30, (3, 7))
    mask = (np.arange(7) < np.array([[7], [4], [5]])).astype(np.int64)
    feeds = {name: mask if "mask" in name else ids for name in feeds}
    plain = onnxscope.compare(model, "rows", feeds)
    assert plain.match and plain.compared > 80
    assert plain.tensors["/bert/embeddings/Add_output_0"].size == mask.sum() * 32

    diff = onnxscope.compare(conversions.dynamic_int8(model), "rows", feeds)
    assert not diff.match
    assert diff.findings[0].op_type == "DynamicQuantizeLinear"
    assert diff.findings[0].node == "/bert/embeddings/LayerNorm/Add_1_output_0_QuantizeLinear"


@pytest.mark.network
def test_int8_minilm_in_a_sentence():
    paths = map(downloads.full_size_path, ("minilm_int8", "minilm"))
    diff = onnxscope.compare(*paths, downloads.full_size_inputs("minilm"))
    assert diff.first_divergence.node == "/embeddings/word_embeddings/Gather"
    assert diff.first_divergence.snr_db == pytest.approx(28, abs=0.5)
    assert 10 < diff.outputs["last_hidden_state"].snr_db < 25  # It varies with the processor.
    assert diff.worst.snr_db < diff.outputs["last_hidden_state"].snr_db
    assert diff.worst.scaled_snr_db == pytest.approx(diff.worst.snr_db, abs=1)
    assert len(diff.blame) == 39
    assert len(str(diff).splitlines()) <= 50
