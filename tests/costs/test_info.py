"""What `info` says, above all where it cannot count."""

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope.cli.entry import main
from onnxscope.inspector.outline import module_tree
from tests.support.commands import onnxscope_json
from tests.support.models import CASES, EXPORTS, FIXTURES, case_files, export_path, parse
from tests.support.toolchains import table_pipeline

SQUARE = np.ones((4, 4), np.float32)


@pytest.mark.parametrize("op", ["mine.MatMul", "com.microsoft.MatMulPacked", "com.microsoft.Later"])
def test_an_op_without_a_rule_is_unknown_and_never_free(op):
    text = f"(float[2, 4] x) => (float[2, 4] y) {{ t = MatMul(x, w)  [odd] y = {op}(t, w) }}"
    result = onnxscope.info(parse(text, domains=["mine", "com.microsoft"], w=SQUARE))

    assert result.macs == "32 + unknown"
    assert "'odd'" in result.notes[0]
    assert "32 + unknown" in str(result)


def test_an_unknown_op_does_not_hide_in_the_cheaper_branch():
    model = parse(
        """(float[2, 4] x, bool flag) => (float[2, 4] y) { y = If(flag) <
            then_branch = a () => (float[2, 4] one) { one = MatMul(x, w) },
            else_branch = b () => (float[2, 4] other) { other = mine.Layer(x) }> }""",
        domains=["mine"],
        w=SQUARE,
    )

    assert onnxscope.info(model).macs == "unknown"


def test_what_follows_an_if_has_the_shapes_of_the_branch_that_is_counted():
    model = parse(
        """(float[2, 4] x, bool flag) => (float[n, 4] y) { [choice] t = If(flag) <
            then_branch = a () => (float[2, 4] one) { one = Relu(x) },
            else_branch = b () => (float[4, 4] other) { both = Concat<axis=0>(x, x)
                other = MatMul(both, w) }>
        y = MatMul(t, w) }""",
        w=SQUARE,
    )
    result = onnxscope.info(model)

    assert result.macs == 64 + 64
    assert result.notes == ("'choice' is counted by its costlier branch, else_branch.",)


def test_a_loop_that_only_its_condition_ends_has_a_dim_that_can_be_bound():
    model = parse(
        """(float[2, 4] x, bool go) => (float[2, 4] y) { y = Loop("", go, x) <
            body = step (int64 i, bool more, float[2, 4] state) => (bool again, float[2, 4] next) {
                next = MatMul(state, w)  again = Not(more) }> }""",
        w=SQUARE,
    )

    assert onnxscope.info(model).macs == "32 * iterations"
    assert onnxscope.info(model, dims={"iterations": 5}).macs == 160


def test_a_size_that_depends_on_values_is_named_and_can_be_bound():
    model = parse(
        """(float[8, 4] x, bool[8] keep) => (float[n, 4] y) {
            rows = Compress<axis=0>(x, keep)  y = MatMul(rows, w) }""",
        w=SQUARE,
    )
    result = onnxscope.info(model)

    assert (result.macs, result.unbound_dims) == ("16 * n_compress", ("n_compress",))
    assert "depends on values" in result.notes[0]
    assert onnxscope.info(model, dims={"n_compress": 3}).macs == 48
    with pytest.raises(onnxscope.OnnxscopeError, match="Did you mean 'n_compress'"):
        onnxscope.info(model, dims={"n_compres": 3})


def test_sizes_that_cannot_run_are_a_finding(capsys):
    words = ["info", str(export_path("bert_unbound_dim")), "--set", "input_ids=1,100000"]

    assert main(words) == 1
    assert "100000" in capsys.readouterr().out.partition("By module")[2]


def test_the_report_has_integers_once_the_dims_are_bound(tmp_path):
    model = onnx.load(export_path("bert_unbound_dim"))
    model.metadata_props.add(key="license", value="MIT")
    onnx.save(model, path := tmp_path / "model.onnx")
    sizes = [word for i in model.graph.input for word in ("--set", f"{i.name}=2,8")]

    status, report = onnxscope_json("info", path, *sizes)

    assert (status, report["findings"], report["metadata"]) == (0, [], {"license": "MIT"})
    stored = sum(onnx.numpy_helper.to_array(t).nbytes for t in model.graph.initializer)
    assert report["weight_bytes"] == pytest.approx(stored, rel=0.01)
    assert type(report["macs"]) is type(report["peak_activation_bytes"]) is int
    outermost = [cost for name, cost in report["modules"].items() if "/" not in name]
    assert sum(cost["macs"] for cost in outermost) == report["macs"]


def test_the_weights_are_not_read(tmp_path):
    model, path = onnx.load(export_path("unet")), tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data")
    (tmp_path / "data").unlink()

    without, whole = onnxscope.info(path), onnxscope.info(export_path("unet"))

    assert (without.macs, without.weight_bytes) == (whole.macs, whole.weight_bytes)


def test_a_forest_has_parameters_and_no_multiply_adds():
    model, columns = table_pipeline()
    result = onnxscope.info(model, dims={name: value.shape for name, value in columns.items()})

    assert result.macs == 0
    assert result.ops["TreeEnsembleClassifier"].parameters > 0.99 * result.parameters
    assert any("tree has no multiply-adds" in note for note in result.notes)


def test_a_decoder_fits_on_one_screen():
    lines = str(onnxscope.info(FIXTURES / "toolchains" / "llama_int4.onnx")).splitlines()

    assert len(lines) < 45
    assert any("for each token" in line for line in lines)


@pytest.mark.parametrize("name", EXPORTS)
def test_every_real_export_is_counted_in_full(name):
    result = onnxscope.info(export_path(name))

    assert result.ok
    assert "unknown" not in f"{result.macs} {result.peak_activation_bytes}"


def test_a_broken_model_still_gets_an_answer():
    for name in CASES:
        result = onnxscope.info(case_files(name)[0])

        assert "multiply-adds" in str(result)
        assert all(finding.kind != "incomplete" for finding in result.findings)


@pytest.mark.parametrize("has_scopes", [True, False])
def test_info_check_and_the_inspector_put_a_node_in_the_same_module(has_scopes):
    model = onnx.load(export_path("gpt2"))
    for at, node in enumerate(() if has_scopes else model.graph.node):
        node.name = f"{node.op_type}_{at}"
        del node.metadata_props[:]
    graph = onnxscope.load(model)
    result, boxes = onnxscope.info(graph, dims={"input_ids": (1, 4)}), module_tree(graph)
    for box in boxes:
        boxes += box.children
    layers = [box for box in boxes if box.scope and box.scope[-1] in ("h.0", "h.1")]

    assert len(layers) == 2
    for box in layers:
        path, drawn = "/".join(box.scope), [n.id for n in box.nodes() if n.id in result.nodes]
        assert result.modules[path].macs == sum(result.nodes[id].macs for id in drawn) > 0
        assert result.modules[path].parameters == onnxscope.check(graph).inventory.modules[path]
