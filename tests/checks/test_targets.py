"""The target format: each rule, the built-in files, and what is wrong with a bad one."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import onnxscope
from onnxscope.checks import Check
from onnxscope.checks.importers import profiles
from onnxscope.cli import main
from tests.support.models import case_files, export_path, parse

WEIGHT = np.ones((1, 1, 2), np.float32)
RELU = "(float[N, 4] x) => (float[N, 4] y) { y = Relu(x) }"
CHAIN = "(float[2, 4] x) => (float[2, 4] y) { a = Neg(x)\ny = Relu(a) }"
DECLARED = "(float[2, 4] x) => (float[2, 4] y) <float[2, 4] a> { a = Neg(x)\ny = Relu(a) }"
RENAMED = "(float[N] x) => (float[N] y) <float[M] a> { a = Neg(x)\ny = Relu(a) }"
CONV = "(float[1, 1, 8] x) => (float[1, 1, 8] y) { y = Conv<pads=[1, 0]>(x, w) }"
SOFTMAX = "(float[2, 4] x) => (float[2, 4] y) { y = Softmax(x) }"
LEAKY = "(float[2] x) => (float[2] y) { y = LeakyRelu<alpha=0.1>(x) }"
SHAPED = "(float[N] x) => (float[N] y) { s = Shape(x)\ny = Reshape(x, s) }"
STORED = "(float[2] x) => (float[2] y) { s = Constant<value_ints=[2]>()\ny = Reshape(x, s) }"
JOINED = "(float[N, 1] x, float[M, 1] z) => (float[N, 2] y) { y = Concat<axis=1>(x, z) }"
SPLIT = "(float[2] x) => (float[1] y, float[1] z) { y, z = Split<num_outputs=2>(x) }"
OUTPUTS = "(float[2] x) => (float[2] y, float[2] z) { y = Neg(x)\nz = Relu(y) }"
UNNAMED = "(float[?] x) => (float[?] y) { y = Relu(x) }"
FOUND = "(float[4] x) => (int64[1, ?] y) { y = NonZero(x) }"
NO_RULE = {"infers_shape_through": ["Relu"]}

# The model, one operator's entry, the general rules, and the rule that must object, if any.
RULES = [
    (RELU, {}, {}, None),
    (RELU, {"Relu": {"opset": [None, 13]}}, {}, "opset"),
    (RELU, {"Relu": {"dtypes": ["float16"]}}, {}, "dtype"),
    (RELU, {"Relu": {"dtypes": ["float16"]}}, {"converts": {"float32": "float16"}}, None),
    (RELU, {}, {"dtypes": ["int32"]}, "dtype"),
    (RELU, {"Relu": {"input_rank": [3, None]}}, {}, "rank"),
    (RELU, {}, {"max_rank": 1}, "rank"),
    (RELU, {}, {"static_shapes": True}, "static_shape"),
    (FOUND, {}, {"static_shapes": True}, "static_shape"),
    (RELU, {"Relu": {"static_axes": [0]}}, {}, "dynamic_dim"),
    (RELU, {"Relu": {"static_axes": [-1], "max_dynamic_dims": 1}}, {}, None),
    (RELU, {"Relu": {"max_dynamic_dims": 0}}, {}, "dynamic_dim"),
    (RELU, {"Relu": {"only_when_constant": True}}, {}, "constant_input"),
    (RELU, {"Relu": {"cases": [{"when": {"input_rank": [2, 2]}, "dropped": True}]}}, {}, "operand"),
    (RELU, {"Relu": {"cases": [{"when": {"opset": [1, 12]}, "dropped": True}]}}, {}, None),
    (RELU, {}, {"named_input_dims": True}, None),
    (UNNAMED, {}, {"named_input_dims": True}, "dynamic_dim"),
    (JOINED, {"Concat": {"proves_equal_dims": True}}, {}, "dynamic_dim"),
    (CHAIN, {"Relu": {"known_shape_inputs": [0]}}, NO_RULE, "known_shape"),
    (DECLARED, {"Relu": {"known_shape_inputs": [0]}}, NO_RULE, "known_shape"),
    (DECLARED, {"Relu": {"known_shape_inputs": [0]}}, {**NO_RULE, "reads_value_info": True}, None),
    (CHAIN, {}, {**NO_RULE, "static_shapes": True}, "known_shape"),
    (DECLARED, {}, {"enforces_value_info": True}, None),
    (RENAMED, {}, {"enforces_value_info": True}, "declaration"),
    (CONV, {"Conv": {"symmetric_pads": True}}, {}, "attribute"),
    (CONV, {"Conv": {"required_attributes": ["kernel_shape"]}}, {}, "attribute"),
    (CONV, {"Conv": {"attributes": {"pads": []}}}, {}, "attribute"),
    (CONV, {"Conv": {"attributes": {"group": [2]}}}, {}, "attribute"),
    (CONV, {"Conv": {"attributes": {"pads": [[1, 0]], "group": []}}}, {}, None),
    (CONV, {"Conv": {"non_initializer_inputs": [1]}}, {}, "operand"),
    (CONV, {"Conv": {"absent_inputs": [1]}}, {}, "operand"),
    (CONV, {"Conv": {"constant_inputs": [1, 2], "absent_inputs": [2]}}, {}, None),
    (SOFTMAX, {"Softmax": {"attributes": {"axis": [1]}}}, {}, None),
    (LEAKY, {"LeakyRelu": {"attributes": {"alpha": [0.1]}}}, {}, None),
    (SHAPED, {"Reshape": {"constant_inputs": [1]}}, {}, "constant_input"),
    (
        SHAPED,
        {"Reshape": {"constant_inputs": [1]}},
        {"constant_means": "computable_from_shapes"},
        None,
    ),
    (
        STORED,
        {"Reshape": {"constant_inputs": [1]}},
        {"constant_means": "initializer"},
        "constant_input",
    ),
    (STORED, {"Reshape": {"constant_inputs": [1]}}, {}, None),
    (SPLIT, {"Split": {"max_outputs": 1}}, {}, "operand"),
    (OUTPUTS, {}, {"graph_output_may_feed_node": False}, "structure"),
]


@pytest.mark.parametrize(("text", "entries", "rules", "expected"), RULES)
def test_each_rule_objects_to_what_it_describes(text, entries, rules, expected):
    model = parse(text, w=WEIGHT)
    operators = {node.op_type: {} for node in model.graph.node} | entries
    target = {"name": "mine", "rules": rules, "operators": {"ai.onnx": operators}}

    blockers = onnxscope.check(model, target=target).blockers
    assert [blocker.rule for blocker in blockers] == ([expected] if expected else [])


def test_one_cause_is_one_blocker_inside_subgraphs_too():
    result = onnxscope.check(export_path("scripted_loop"), target={"name": "a", "operators": {}})
    nodes = list(result.graph.walk())

    assert len(result.blockers) == len({node.op_type for node in nodes})
    assert sorted(id for b in result.blockers for id in b.nodes) == sorted(n.id for n in nodes)
    assert any(finding.frames for finding in result.findings)


def test_a_target_that_falls_back_gives_only_warnings():
    result = onnxscope.check(export_path("detector_nms"), target="ort-web-webgpu")
    assert result.ok and "NonMaxSuppression" in {finding.op_type for finding in result.findings}


@pytest.mark.parametrize(
    ("path", "node"),
    [
        (export_path("gpt2"), "/transformer/Flatten"),
        (export_path("lstm"), "/lstm/LSTM"),
        (export_path("swin"), "/embeddings/patch_embeddings/Reshape_4"),
        (export_path("unet"), "/Concat_1"),
        (case_files("bad_constant_in_a_function")[0], "Update_13"),
        (case_files("dropout_left_on")[0], "/Dropout"),
        (case_files("stale_value_info")[0], "Concat_5"),
        (case_files("zero_step_in_a_branch")[0], "If_17"),
    ],
)
def test_the_node_at_which_real_tract_stops_is_blocked(path, node):
    blockers = onnxscope.check(path, target="tract").blockers
    assert node in {id for blocker in blockers for id in blocker.nodes}


@pytest.mark.parametrize("target", profiles.target_names())
def test_every_target_says_its_basis_and_survives_json(target):
    result = onnxscope.check(export_path("sklearn_zipmap"), target=target)
    data = json.loads(json.dumps(result.to_dict()))
    again = Check.from_dict(data, result.graph)

    assert (again.findings, again.to_dict(), str(again)) == (result.findings, data, str(result))
    assert result.target.version
    if target != "onnxruntime":
        assert result.target.sources
        assert "predicted" in str(result) and result.target.date in result.checklist()


def test_the_format_page_names_every_field():
    page = (Path(__file__).parents[2] / "docs" / "targets.md").read_text(encoding="utf-8")
    validators = Path(profiles.__file__).read_text(encoding="utf-8").partition("_RESTRICTIONS")[2]
    names = re.findall(r'^    "?(\w+)"?[:=]', validators, re.MULTILINE)

    assert len(names) > 40
    assert [name for name in names if f"`{name}`" not in page] == []


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        ("{", "truncated"),
        ("", "it is empty"),
        ("{'name': 'mine'}", "JSON takes double quotes"),
        ("[]", "must be an object"),
        ('{"name": "a"}', "no 'operators'"),
        ('{"schema": 2}', "schema is 2"),
        ('{"rules": {"static_shape": true}}', "Did you mean 'static_shapes'"),
        ('{"rules": {"dtypes": ["float"]}}', "rules.dtypes[0] must be a dtype"),
        ('{"operators": {"ai.onnx": {"Add": {"opset": 7}}}}', "ai.onnx.Add.opset must be"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, contents, words):
    (tmp_path / "mine.json").write_text(contents)
    with pytest.raises(onnxscope.OnnxscopeError, match=re.escape(words)):
        onnxscope.check(parse(RELU), target=tmp_path / "mine.json")


def test_the_command_takes_a_file_and_writes_a_checklist(tmp_path, capsys):
    target, checklist = tmp_path / "mine.json", tmp_path / "list.md"
    target.write_text(json.dumps({"name": "mine", "operators": {"ai.onnx": {"Conv": {}}}}))
    model = str(export_path("unet"))

    assert main(["check", model, "--target", str(target), "--output", str(checklist)]) == 1
    assert "- [ ] `ConvTranspose`: 1 node; opset 17; float32" in checklist.read_text()
    assert main(["check", model]) == 0
    assert main(["check", model, "--output", model]) == 2
    assert main(["check", model, "--target", "brun"]) == 2
    assert "Did you mean 'burn'" in capsys.readouterr().err


def test_a_name_stays_text_in_the_checklist():
    markdown = pytest.importorskip("markdown_it").MarkdownIt()
    model = parse(RELU)
    model.graph.node[0].name = "`` <img src=x>\n# [a](b)"
    model.graph.node[0].domain = "<b>*x*`"
    target = {"name": "<i>[a](b)", "operators": {}}

    page = markdown.render(onnxscope.check(model, target=target).checklist())
    assert set(re.findall(r"<(\w+)", page)) <= {"h2", "h3", "p", "ul", "li", "code"}
