"""Real exports: every tensor is resolved, and the three stories get their answers."""

import json

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnxscope
from tests.shapes.judge import assert_resolved
from tests.support import downloads
from tests.support.models import FIXTURES, HEALTHY_EXPORTS, export_path, plain_run


def input_sets(name):
    return [dict(np.load(path)) for path in (FIXTURES / "models").glob(f"{name}.inputs*.npz")]


@pytest.mark.parametrize("name", HEALTHY_EXPORTS)
def test_every_tensor_is_resolved_and_nothing_is_an_error(name):
    shapes = assert_resolved(export_path(name), *input_sets(name))

    assert {finding.severity for finding in shapes.findings} <= {"warning"}
    assert "frozen_dim" not in {finding.kind for finding in shapes.findings}


@pytest.mark.network
@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "piper"])
def test_full_size_models_are_resolved(name):
    shapes = assert_resolved(downloads.full_size_path(name), downloads.full_size_inputs(name))

    if name == "piper":
        born = {shapes.graph.node(s.node).op_type for s in shapes.symbols.values() if s.node}
        assert born == {"NonZero", "Range"}
    else:
        limits = shapes.limits["sequence_length"]
        assert (limits.max, limits.max_node) == (512, "/embeddings/Add_1")


@pytest.mark.parametrize("name", ["gpt2", "llama_dynamo", "unet"])
def test_what_onnxruntime_fuses_is_resolved_too(name, tmp_path):
    settings = ort.SessionOptions()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    settings.optimized_model_filepath = str(tmp_path / "fused.onnx")
    ort.InferenceSession(export_path(name), settings)

    shapes = assert_resolved(tmp_path / "fused.onnx", *input_sets(name))

    assert "com.microsoft" in {node.domain for node in shapes.graph.nodes}


def test_symbols_are_born_only_where_sizes_come_from_values():
    shapes = onnxscope.infer_shapes(export_path("detector_nms"))

    born = [shapes.graph.node(s.node).op_type for s in shapes.symbols.values() if s.node]
    assert born == ["NonZero", "NonMaxSuppression", "Unique"]
    assert [cause.origin for cause in shapes.causes] == ["input"] * 2 + ["data"] * 3


def test_a_cache_is_added_to_and_may_be_empty():
    shapes = onnxscope.infer_shapes(export_path("decoder_with_past"))

    present = shapes[shapes.graph.outputs[1].id]
    assert present.shape == ("batch_size", 2, "past_sequence_length + sequence_length", 8)
    assert (shapes.limits["past_sequence_length"].min, shapes.limits["batch_size"].min) == (0, 1)


@pytest.mark.parametrize("name", ["bert_unbound_dim", "detector_nms", "sklearn_zipmap"])
def test_shapes_survive_json(name):
    shapes = onnxscope.infer_shapes(export_path(name))

    again = onnxscope.Shapes.from_dict(json.loads(json.dumps(shapes.to_dict())), shapes.graph)

    assert again.to_dict() == shapes.to_dict()
    assert (str(again), again.limits) == (str(shapes), shapes.limits)


def test_story_a_second_dim_is_still_unbound():
    shapes = onnxscope.infer_shapes(export_path("bert_unbound_dim"), dims={"batch_size": 1})

    [cause] = shapes.causes
    affected = sum("sequence" in str(found) for found in shapes.values())
    assert (
        str(cause)
        == f"`sequence` is unbound and affects {affected} tensors; add `--set sequence=N`"
    )
    limits = shapes.limits["sequence"]
    assert (limits.max, limits.max_node) == (64, "/bert/embeddings/Expand_1")
    [wrong] = [finding for finding in shapes.findings if finding.kind == "invalid_model"]
    assert (wrong.sources[0].name, wrong.node) == ("logits", "/classifier/Gemm")

    bound = onnxscope.infer_shapes(shapes.graph, dims={"batch_size": 1, "sequence": 16})
    assert bound.prepare().graph.tensor("logits").declared.shape == (1, 2)


def test_story_an_importer_wants_the_shape_of_every_unsqueeze_input():
    shapes = onnxscope.infer_shapes(export_path("albert_unsqueeze"))
    unsqueeze = shapes.graph.node("/albert/embeddings/Unsqueeze")
    assert shapes.graph.tensor(unsqueeze.inputs[0]).declared is None

    prepared = shapes.prepare().graph

    assert str(prepared.tensor(unsqueeze.inputs[0]).declared) == "int64 []"
    assert str(prepared.tensor(unsqueeze.outputs[0]).declared) == "int64 [1]"
    assert all(tensor.declared.shape is not None for tensor in prepared.tensors.values())


def test_story_a_reshape_target_computed_with_mod_is_constant(tmp_path):
    shapes = onnxscope.infer_shapes(export_path("transformer_encoder"))
    reshape = "/encoder/layers.0/self_attn/Reshape_2"
    assert shapes[f"{reshape}_output_0"].shape == (7, 1, 3, 32)

    path = shapes.prepare().save(tmp_path / "prepared.onnx")

    prepared, [feeds] = onnxscope.load(path), input_sets("transformer_encoder")
    assert prepared.tensor(prepared.node(reshape).inputs[1]).value().tolist() == [7, 1, 3, 32]
    assert not {"Mod", "Shape"} & {node.op_type for node in prepared.nodes}
    onnx.checker.check_model(path, full_check=True)
    expected = plain_run(export_path("transformer_encoder"), feeds)
    np.testing.assert_array_equal(plain_run(path, feeds)["y"], expected["y"])
