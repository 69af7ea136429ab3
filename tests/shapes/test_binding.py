"""Binding dims, from Python and from the command line, and the prepared model."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import onnxscope
from onnxscope.cli.entry import main
from onnxscope.shapes.folding import constant_tensors
from tests.shapes.judge import ones
from tests.support.commands import onnxscope_json
from tests.support.models import (
    FIXTURES,
    HEALTHY_EXPORTS,
    export_inputs,
    export_path,
    parse,
    plain_run,
)

BERT = export_path("bert_unbound_dim")


def with_inputs(**shapes):
    inputs = [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]
    nodes = [helper.make_node("Relu", [name], [f"{name}_out"]) for name in shapes]
    outputs = [helper.make_tensor_value_info(n.output[0], TensorProto.FLOAT, None) for n in nodes]
    graph = helper.make_graph(nodes, "inputs", inputs, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def test_any_spelling_becomes_an_identifier_of_its_own():
    spellings = [None, -1, "?", "?", "batch size", "batch_size", "max", "in", "3d", "höhe", "a.b()"]

    shapes = onnxscope.infer_shapes(with_inputs(x=spellings))

    names = shapes["x"].shape
    assert len(set(names)) == len(spellings)
    assert eval(f"max({', '.join(names)})", {}, dict.fromkeys(names, 2)) == 2
    assert (names[5], shapes.symbols[names[4]].declared) == ("batch_size", "batch size")
    assert '--set "batch size"=N' in "".join(map(str, shapes.causes))


@pytest.mark.parametrize(
    ("dims", "expected"),
    [
        ({"batch size": 2}, (2, "x_dim1", 3)),
        ({"batch_size": np.int64(2), "x_dim1": 5}, (2, 5, 3)),
        ({"x:1": 5}, ("batch_size", 5, 3)),
        ({"x": [2, 5, 3]}, (2, 5, 3)),
    ],
)
def test_a_dim_is_bound_by_its_spelling_its_symbol_its_axis_or_its_input(dims, expected):
    model = with_inputs(x=["batch size", -1, 3])

    assert onnxscope.infer_shapes(model, dims=dims)["x_out"].shape == expected


def test_sums_in_declarations_follow_their_parts():
    model = with_inputs(mask=["past + new"], next=["past + 1"], cache=["past"], ids=["new"])

    def sizes(**dims):
        shapes = onnxscope.infer_shapes(model, dims=dims)
        return [shapes[name].shape[0] for name in ("mask", "next", "cache")]

    assert sizes() == ["new + past", "past_plus_1", "past"]
    assert sizes(past=5, new=2) == sizes(**{"past + new": 7, "new": 2}) == [7, 6, 5]
    assert sizes(**{"past": 5, "new": 2, "past + 1": 7}) == [7, 7, 5]


def test_an_input_without_a_shape_is_a_cause_until_it_is_given_one():
    model = with_inputs(x=None)

    assert onnxscope.infer_shapes(model).causes[0].advice == "add `--set x=N,N,...`"
    assert onnxscope.infer_shapes(model, dims={"x": (4, 2)})["x_out"].shape == (4, 2)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (["sequnce=4"], "Did you mean 'sequence'"),
        (["input_id=1,4"], "Did you mean 'input_ids'"),
        (["input_ids=4"], "give its whole shape"),
        (["input_ids=1x2x3"], "so it cannot be [1, 2, 3]"),
        (["sequence=1,2"], "takes one size"),
        (["sequence=-1"], "not a possible size"),
        (["sequence=long"], "Write DIM=N"),
        (["sequence"], "Write DIM=N"),
        (["sequence=4", "sequence=5"], "set twice"),
        (["sequence=4", "attention_mask=[1,5]"], "sequence=4 makes sequence 4, not 5"),
    ],
)
def test_a_bad_setting_says_what_is_wrong(setting, message, capsys):
    assert main(["shapes", str(BERT), *(f"--set={words}" for words in setting)]) == 2
    assert message in capsys.readouterr().err


def test_a_size_past_the_limit_names_the_node_and_writes_nothing(tmp_path):
    output = tmp_path / "out.onnx"

    status, report = onnxscope_json("shapes", BERT, "--set", "sequence=600", "--output", output)

    [error] = [finding for finding in report["findings"] if finding["severity"] == "error"]
    assert (status, error["node"], output.exists()) == (1, "/bert/embeddings/Expand_1", False)
    assert error["cause"] == "`sequence` must be at most 64"
    with pytest.raises(onnxscope.OnnxscopeError, match="Expand_1"):
        onnxscope.infer_shapes(BERT, dims={"sequence": 600}).prepare()


def test_the_command_writes_a_model_verified_on_the_given_inputs(tmp_path):
    output, inputs = tmp_path / "out.onnx", FIXTURES / "models" / "bert_unbound_dim.inputs.npz"
    length = export_inputs("bert_unbound_dim")["input_ids"].shape[1]

    status, report = onnxscope_json(
        "shapes", BERT, inputs, f"--set=sequence={length}", "-o", output
    )

    assert (status, report["output"]["verified"]) == (0, True)
    assert report["symbols"]["batch_size"]["origin"] == "input"
    assert str(onnxscope.load(output).inputs[0].declared) == f"int64 [batch_size, {length}]"


def test_the_model_itself_is_never_overwritten(tmp_path, capsys):
    path = tmp_path / "model.onnx"
    path.write_bytes(BERT.read_bytes())

    assert main(["shapes", str(path), "--output", str(path)]) == 2
    assert path.read_bytes() == BERT.read_bytes()


@pytest.mark.parametrize("name", HEALTHY_EXPORTS)
def test_a_prepared_model_is_declared_folded_checked_and_gives_the_same_outputs(name, tmp_path):
    feeds = export_inputs(name)
    shapes = onnxscope.infer_shapes(export_path(name), dims={n: v.shape for n, v in feeds.items()})

    prepared = shapes.prepare()

    path = prepared.save(tmp_path / "prepared.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert prepared.verified
    assert all(prepared.graph.tensor(id).declared for id in prepared.graph.index.tensors)
    assert "Shape" not in {node.op_type for node in prepared.graph.walk()}
    np.testing.assert_equal(plain_run(path, feeds), plain_run(export_path(name), feeds))


def test_a_long_range_is_folded_but_a_random_tensor_is_not():
    model = parse(
        """(float[n] x) => (float[?] y, int64 size) {
        size = Size(x)
        steps = Range(zero, size, one)
        real = Cast<to = 1>(steps)
        noise = RandomUniformLike(real)
        y = Add(noise, x)
        }""",
        zero=0,
        one=1,
    )
    shapes = onnxscope.infer_shapes(model, dims={"n": 500})

    prepared = shapes.prepare()

    assert [node.op_type for node in prepared.graph.nodes] == [
        "Constant",
        "RandomUniformLike",
        "Add",
    ]
    assert prepared.verified
    assert constant_tensors(shapes.analysis) == {"zero", "one", "size", "steps", "real"}


def test_a_signal_of_rank_two_is_widened_so_that_the_check_passes():
    model = parse(
        '(float[batch, n] x) => (float[?, ?, ?, ?] y) { y = STFT(x, hop, "", frame) }',
        hop=2,
        frame=8,
    )

    prepared = onnxscope.infer_shapes(model).prepare(ones(x=(2, 40)))

    assert (prepared.check_error, prepared.verified) == (None, True)


def test_a_model_that_cannot_run_is_prepared_but_not_called_verified():
    model = parse("(float[n] x) => (float[n] y) { y = custom.Odd(x) }", domains=["custom"])

    prepared = onnxscope.infer_shapes(model, dims={"n": 3}).prepare()

    assert not prepared.verified
    assert "does not run" in prepared.verification
