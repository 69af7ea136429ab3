"""Four reports from importers' issue trackers, and their answers."""

import onnx
import pytest
import torch

import onnxscope
from onnxscope.cli import main
from tests.support.commands import onnxscope_json
from tests.support.downloads import full_size_path
from tests.support.models import export_path


def missing(result):
    return sorted(b.finding.op_type for b in result.blockers if b.rule == "operator")


@pytest.mark.network
def test_minilm_lacks_nine_operators_in_the_burn_of_2023():
    result = onnxscope.check(full_size_path("minilm"), target="burn-2023-08")

    assert missing(result) == "Erf Gather Pow ReduceMean Shape Slice Softmax Sqrt Unsqueeze".split()
    for finding in result.findings[:9]:
        assert (finding.kind, finding.severity) == ("unsupported", "error")
        assert "list" in finding.message and "2023-08-07" in finding.message
    assert [f.op_type for f in result.findings[9:] if f.severity == "error" and f.op_type] == []
    restricted = {b.finding.op_type for b in result.blockers if b.deferred}
    assert restricted == {"Cast", "Reshape", "Transpose", "Add", "Mul", "MatMul"}


def test_burn_cannot_work_out_the_shape_that_alberts_unsqueeze_needs():
    result = onnxscope.check(export_path("albert_unsqueeze"), target="burn-0.13.2")
    first = result.findings[0]

    assert (first.node, first.severity) == ("/albert/embeddings/Unsqueeze", "error")
    assert first.sources[0].name == "/albert/embeddings/Gather_1"
    assert "declaring shapes does not help" in first.cause
    assert result.blockers[0].prepared == "gone"


def test_declaring_alberts_shapes_does_not_help_burn_but_folding_does():
    declared = onnx.shape_inference.infer_shapes(onnx.load(export_path("albert_unsqueeze")))
    folded = onnxscope.infer_shapes(declared, dims={"batch_size": 1, "sequence": 8}).prepare()

    def blocked(model):
        blockers = onnxscope.check(model, target="burn-0.13.2").blockers
        return {node for blocker in blockers for node in blocker.nodes}

    assert "/albert/embeddings/Unsqueeze" in blocked(declared)
    assert "/albert/embeddings/Unsqueeze" not in blocked(folded.graph)


def test_wonnx_needs_sequence_bound_too():
    status, report = onnxscope_json(
        "check", export_path("bert_unbound_dim"), "--target", "wonnx", "--set", "batch_size=1"
    )
    first, findings = report["findings"][0], report["findings"]

    assert status == 1
    assert (first["kind"], first["severity"]) == ("unresolved_shape", "error")
    assert "`sequence` is still unbound" in first["message"]
    assert first["sources"] == [{"kind": "input_dim", "name": "input_ids", "axis": 1}]
    lacking = sorted(f["op_type"] for f in findings if f.get("rule") == "operator")
    assert lacking == ["Expand", "GatherElements", "Not", "Range", "Slice", "Where"]
    for words in ("ConstantOfShape only once it is folded", "bool is not", "`transB` is 0"):
        assert any(words in finding["message"] for finding in findings)


def test_folding_removes_the_mod_that_barracuda_lacks():
    result = onnxscope.check(export_path("transformer_encoder"), target="barracuda")

    assert missing(result) == ["Mod"]
    assert [blocker.prepared for blocker in result.blockers] == ["gone"]
    assert result.preparation.errors == 0


@pytest.mark.filterwarnings("ignore")
def test_chunk_leaves_a_reshape_without_a_rank_in_barracuda(tmp_path):
    class Heads(torch.nn.Module):
        def forward(self, x):
            query, key = x.chunk(2, dim=-1)
            return query.reshape(3, 2, 2) + key.reshape(3, 2, 2)

    path = tmp_path / "chunk.onnx"
    torch.onnx.export(Heads(), (torch.ones(3, 8),), path, opset_version=11, dynamo=False)
    result = onnxscope.check(path, target="barracuda")
    (blocker,) = (b for b in result.blockers if b.rule == "known_rank")

    assert (blocker.finding.op_type, blocker.finding.severity) == ("Reshape", "error")
    assert result.graph.node(blocker.finding.sources[0].name).op_type == "Slice"
    assert "computed bounds" in blocker.finding.cause
    assert result.preparation.errors == 0


@pytest.mark.parametrize(
    ("name", "target"),
    [("bert_unbound_dim", "wonnx"), ("lstm", "tract"), ("scripted_loop", "burn-0.13.2")],
)
def test_the_command_that_it_prints_leaves_what_it_says(name, target, tmp_path, monkeypatch):
    result = onnxscope.check(export_path(name), target=target)
    _, command, _, *flags = result.preparation.command.split()
    monkeypatch.chdir(tmp_path)

    assert main([command, str(export_path(name)), *flags]) == 0
    after = onnxscope.check("prepared.onnx", target=target)
    left = [b for b in after.blockers if b.finding.severity == "error" or b.deferred]
    assert len(left) == result.preparation.errors
    gone = {
        b.finding.op_type for b in result.blockers if (b.rule, b.prepared) == ("operator", "gone")
    }
    assert set(missing(after)) == set(missing(result)) - gone
