"""The search, against a runtime whose faults are known because they were planted."""

import numpy as np
import pytest
from onnxruntime.quantization import quantize_dynamic

import onnxscope
from onnxscope import OnnxscopeError
from tests.crosschecks.models import X, model_of, tower
from tests.support.models import export_inputs, export_path, parse

EFFECTS = {
    "refusal": ({"does": "refuse"}, "unsupported"),
    "crash": ({"does": "crash"}, "crash"),
    "hang": ({"does": "hang"}, "crash"),
    "wrong": ({"does": "Mul", "by": 1.5}, "mismatch"),
}
each_effect = pytest.mark.parametrize(("effect", "kind"), EFFECTS.values(), ids=EFFECTS)
GATHER, SIGMOID = "OUT = Gather<axis=1>(IN, picks)", "OUT = Sigmoid(IN)"


def blamed(result):
    return [(f.kind, f.node, *sorted(f.related)) for f in result.findings]


def test_a_sound_runtime_is_called_once(planted):
    result = planted(tower(5), X)
    assert result.ok and not result.findings and not result.notes
    assert result.runs == 1


@each_effect
def test_one_fault_among_a_thousand_nodes_takes_at_most_40_calls(planted, effect, kind, tmp_path):
    result = planted(tower(250, at171=GATHER), X, {"op": "Gather", **effect}, output=tmp_path)
    assert blamed(result) == [(kind, "odd171")]
    assert result.runs <= 40


@each_effect
def test_one_node_is_told_from_the_others_of_its_op(planted, effect, kind):
    result = planted(tower(12), X, {"name": "t7", **effect})
    assert blamed(result) == [(kind, "t7")]


@each_effect
def test_a_fault_of_two_fused_nodes_keeps_both(planted, effect, kind):
    model = tower(60, at9=SIGMOID, at20="e = Erf(IN) OUT = Sigmoid(e)", at41="OUT = Erf(IN)")
    result = planted(model, X, {"op": "Sigmoid", "after": ["Erf"], **effect})
    assert blamed(result) == [(kind, "odd20", "e")]
    assert "is gone when the tensor between them is an output" in result.findings[0].cause
    assert result.runs <= 40


@each_effect
def test_a_fused_pair_is_found_though_a_later_node_reads_the_tensor_between(planted, effect, kind):
    model = tower(6, at3="e = Erf(IN) s = Sigmoid(e) OUT = Mul(e, s)")
    result = planted(model, X, {"op": "Sigmoid", "after": ["Erf"], **effect})
    assert blamed(result) == [(kind, "s", "e")]


@each_effect
def test_a_fault_may_need_three_nodes(planted, effect, kind):
    model = tower(6, at3="e = Erf(IN) n = Neg(e) OUT = Sigmoid(n)")
    result = planted(model, X, {"op": "Sigmoid", "after": ["Erf", "Neg"], **effect})
    assert blamed(result) == [(kind, "odd3", "e", "n")]


def test_a_fault_may_need_two_nodes_that_are_far_apart(planted):
    model = tower(40, at3="OUT = Erf(IN)", at31=SIGMOID)
    result = planted(model, X, {"op": "Sigmoid", "beside": "Erf", "does": "crash"})
    assert blamed(result) == [("crash", "odd31", "odd3")]
    assert result.runs <= 40


@each_effect
def test_a_fault_keeps_the_dynamic_dims_that_it_needs(planted, effect, kind):
    result = planted(tower(6, at4=SIGMOID), X, {"op": "Sigmoid", "dynamic": True, **effect})
    assert blamed(result) == [(kind, "odd4")]
    assert "it needs dynamic dims" in result.findings[0].cause


@each_effect
def test_a_fault_keeps_the_constant_that_it_needs(planted, effect, kind):
    result = planted(tower(6, at4=GATHER), X, {"op": "Gather", "constant": 1, **effect})
    assert blamed(result) == [(kind, "odd4")]
    assert "a constant operand, indices (picks)" in result.findings[0].cause


def test_a_fault_keeps_the_computed_size_that_it_needs(planted):
    model = tower(4, at2="size = Shape(IN) OUT = Reshape(IN, size)")
    result = planted(model, X, {"op": "Reshape", "computed": 1, "does": "refuse"})
    assert blamed(result) == [("unsupported", "odd2")]
    assert "computed at run time" in result.findings[0].cause


def test_a_fault_that_needs_nothing_special_says_so_by_silence(planted):
    result = planted(tower(6, at4=GATHER), X, {"op": "Gather", "does": "refuse"})
    assert result.findings[0].cause is None


@each_effect
def test_nodes_with_the_same_fault_are_one_finding(planted, effect, kind):
    result = planted(tower(50), X, {"op": "Tanh", **effect})
    assert blamed(result) == [(kind, "t1", *sorted(f"t{at}" for at in range(2, 51)))]
    assert result.runs <= 40


@each_effect
def test_only_the_nodes_with_the_faulty_attribute_are_listed(planted, effect, kind):
    lines = {f"at{at}": f"OUT = Softmax<axis={int(at % 4 > 0)}>(IN)" for at in range(1, 13)}
    lines = {at: f"s{at} = {line[6:]} OUT = Add(s{at}, IN)" for at, line in lines.items()}
    result = planted(tower(12, **lines), X, {"op": "Softmax", "attributes": {"axis": 0}, **effect})
    assert blamed(result) == [(kind, "sat4", "sat12", "sat8")]


def test_one_call_lists_faults_of_every_kind(planted):
    model = tower(9, at1="OUT = Erf(IN)", at3=GATHER, at5="OUT = Neg(IN)", at7=SIGMOID)
    result = planted(
        model,
        X,
        {"op": "Erf", "does": "Add", "by": 0.25},
        {"op": "Gather", "does": "crash"},
        {"op": "Neg", "does": "hang"},
        {"op": "Sigmoid", "does": "refuse"},
    )
    assert blamed(result) == [
        ("mismatch", "odd1"),
        ("crash", "odd3"),
        ("crash", "odd5"),
        ("unsupported", "odd7"),
    ]


def test_a_message_that_names_the_node_saves_calls(planted):
    model, fault = tower(60, at41=GATHER), {"op": "Gather", "does": "refuse"}
    named = planted(model, X, {**fault, "says": "node {name} is unsupported"})
    assert blamed(named) == [("unsupported", "odd41")]
    assert named.runs < planted(model, X, fault).runs - 4


def test_a_message_that_names_another_node_is_not_believed(planted):
    fault = {"op": "Gather", "does": "refuse", "says": "bad input for Tanh t2"}
    assert blamed(planted(tower(6, at4=GATHER), X, fault)) == [("unsupported", "odd4")]


def test_a_message_about_a_consequence_does_not_hide_the_first_fault(planted):
    result = planted(
        tower(9, at3=GATHER, at7=SIGMOID),
        X,
        {"op": "Gather", "beside": "Sigmoid", "does": "refuse", "says": "unknown type"},
        {"op": "Gather", "does": "refuse"},
    )
    assert blamed(result) == [("unsupported", "odd3")]


def test_a_wrong_index_is_blamed_on_its_maker_and_not_on_the_gather_that_fails(planted):
    model = tower(4, at2="i = Abs(picks) j = Identity(i) OUT = Gather<axis=1>(IN, j)")
    result = planted(model, X, {"op": "Abs", "does": "Add", "by": 9, "in": "int64"})
    assert blamed(result) == [("mismatch", "i")]


def test_a_refusal_that_only_our_cut_causes_is_not_reported(planted):
    masks = {f"at{n}": f"c{n} = Less(IN, b) OUT = Where(c{n}, IN, b)" for n in range(1, 8)}
    result = planted(
        tower(9, **masks, at8=GATHER),
        X,
        {"returns": "BOOL", "says": "an output may not be bool"},
        {"op": "Gather", "does": "refuse"},
    )
    assert blamed(result) == [("unsupported", "odd8")]


def test_a_tensor_that_cannot_leave_the_runtime_does_not_condemn_its_maker(planted):
    model = tower(4, at2="c = Less(IN, b) OUT = Where(c, IN, b)")
    faults = {"returns": "BOOL", "says": "no bool output"}, {"op": "Where", "does": "crash"}
    result = planted(model, X, *faults)
    assert blamed(result) == [("crash", "odd2")]
    assert result.notes[0].startswith("c could not be tried")


LOOP = """trips = Constant<value_int=3>() y = Loop(trips, , x) <body = body (int64 i, bool go,
    float[N, 8] h) => (bool on, float[N, 8] next) {
    on = Identity(go) m = MatMul(h, w) s = Sigmoid(m) next = Add(s, h) }>"""


@each_effect
def test_a_fault_inside_a_loop_is_found_there(planted, effect, kind):
    (finding,) = planted(model_of([LOOP]), X, {"op": "Sigmoid", **effect}).findings
    assert (finding.kind, finding.op_type, finding.frames[0].node) == (kind, "Sigmoid", "y")


BRANCH = """go = Constant<value=bool {1}>() y = If(go) <
    then_branch = yes () => (float[N, 8] a) { m = MatMul(x, w) s = Sigmoid(m) a = Add(s, x) },
    else_branch = no () => (float[N, 8] c) { c = Neg(x) }>"""


SCAN = """last, y = Scan<num_scan_inputs=1, body = body (float[8] h, float[8] row)
    => (float[8] next, float[8] out) { m = Add(h, row) next = Sigmoid(m) out = Sub(next, row) }>(b, x)"""


@each_effect
@pytest.mark.parametrize(
    ("text", "op"), [(LOOP, "Loop"), (BRANCH, "If"), (SCAN, "Scan")], ids=["Loop", "If", "Scan"]
)
def test_a_fault_that_needs_its_subgraph_is_found_there(planted, effect, kind, text, op, tmp_path):
    fault = {"op": "Sigmoid", "nested": True, **effect}
    result = planted(model_of([text]), X, fault, output=tmp_path / "out")
    (finding,) = result.findings
    assert (finding.kind, finding.op_type) == (kind, "Sigmoid") and result.runs <= 40
    assert f"in the subgraph of its {op}" in finding.cause
    assert result.reproductions[0].verified


@pytest.mark.parametrize("nested", [{}, {"nested": True}])
def test_a_refusal_in_the_branch_that_is_not_taken_is_found_there(planted, nested, tmp_path):
    fault = {"op": "Neg", "does": "refuse", **nested}
    result = planted(model_of([BRANCH]), X, fault, output=tmp_path / "out")
    assert [f.op_type for f in result.findings] == ["Neg"] and result.reproductions[0].verified
    for name in ("a.html", "a.onnxscope"):
        onnxscope.save(result, tmp_path / name)
    assert onnxscope.load_snapshot(tmp_path / "a.onnxscope").findings[0].op_type == "Neg"


def test_a_node_that_is_wrong_only_in_a_middle_iteration_is_found(planted):
    text = SCAN.replace("m = Add(h, row) next = Sigmoid(m)", "m = Abs(row) next = Add(h, m)")
    x = {"x": np.abs(X["x"]) * np.float32([[1], [-1], [1]])}
    result = planted(model_of([text]), x, {"op": "Abs", "does": "become", "other": "Relu"})
    assert [f.op_type for f in result.findings] == ["Abs"]


def test_a_loop_that_is_itself_wrong_has_no_inner_node_blamed(planted):
    model = model_of([LOOP])
    result = planted(model, X, {"op": "Loop", "does": "Mul", "by": 2})
    assert blamed(result) == [("mismatch", "y")]


def test_a_runtime_without_loop_has_the_loop_blamed(planted):
    result = planted(model_of([LOOP]), X, {"op": "Loop", "does": "refuse"})
    assert blamed(result) == [("unsupported", "y")]


def test_a_wrong_result_after_a_random_op_is_found(planted):
    model = tower(3, at1="noise = RandomNormalLike(IN) OUT = Add(IN, noise)", at2=SIGMOID)
    assert planted(model, X).ok
    assert blamed(planted(model, X, {"op": "Sigmoid", "does": "Mul", "by": 2})) == [
        ("mismatch", "odd2")
    ]


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"newest_opset": 15}, "stand-in refuses opset 18"),
        ({"newest_ir": 8}, "stand-in refuses IR version 10"),
        ({"static_only": True}, "stand-in refuses any model whose inputs have dynamic dims"),
    ],
)
def test_a_limit_of_the_runtime_blames_no_node_and_hides_none(planted, limit, message):
    result = planted(tower(4, at2=GATHER), X, limit, {"op": "Gather", "does": "crash"})
    assert blamed(result) == [("unsupported", None), ("crash", "odd2")]
    assert result.findings[0].message == message


def test_a_file_that_is_refused_for_no_node_is_said_to_be(planted):
    model = model_of(["y = Tanh(x)"], domains=["unused"])
    (finding,) = planted(model, X, {"domain": "unused"}).findings
    assert finding.node is None and "refuses the file" in finding.message


def test_a_limit_on_size_ends_in_one_finding_that_admits_it_is_not_reduced(planted):
    result = planted(tower(30), X, {"most_nodes": 60})
    (finding,) = result.findings
    assert "fewer may show it" in dict(finding.details)["caution"]
    assert result.runs < 100


def test_a_runtime_that_runs_nothing_is_no_fault_of_the_model(planted):
    with pytest.raises(OnnxscopeError, match=r"cannot run even a model of one Add.*no device"):
        planted(tower(2), X, {"always": True, "says": "no device"})


def test_a_program_that_writes_nothing_is_judged_on_its_status(planted):
    model, silent = tower(4, at2=GATHER), {"writes_nothing": True}
    result = planted(model, X, silent, {"op": "Gather", "does": "Mul", "by": 2})
    assert result.ok and "exit status alone" in result.notes[0]
    result = planted(model, X, silent, {"op": "Gather", "does": "refuse"})
    assert blamed(result) == [("unsupported", "odd2")]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_lower_precision_is_no_fault_and_hides_none(planted, dtype):
    model, lower = tower(8, at4=SIGMOID), {"computes_in": dtype}
    result = planted(model, X, lower)
    assert result.ok and result.precision == dtype
    result = planted(model, X, lower, {"op": "Sigmoid", "does": "Mul", "by": 1.5})
    assert blamed(result) == [("mismatch", "odd4")]


@pytest.mark.parametrize("op", ["MatMul", "Tanh"])
def test_a_slight_fault_is_not_taken_for_a_lower_precision(planted, op):
    result = planted(tower(8), X, {"op": op, "does": "Mul", "by": 1.001})
    assert [(f.op_type, len(f.related)) for f in result.findings] == [(op, 7)]
    assert result.precision is None


def test_last_bits_that_quantizers_amplify_are_rounding(planted, tmp_path):
    quantize_dynamic(tower(12), tmp_path / "int8.onnx")
    x = {"x": np.random.default_rng(1).normal(size=(2000, 8)).astype(np.float32)}
    result = planted(tmp_path / "int8.onnx", x, {"op": "Tanh", "does": "Mul", "by": 1.0000003})
    assert result.ok and "that is rounding" in result.notes[0]
    result = planted(tmp_path / "int8.onnx", x, {"name": "t5", "does": "Mul", "by": 1.002})
    assert blamed(result) == [("mismatch", "t5")]


def test_a_wrong_result_gets_its_cause_from_the_table_and_a_second_opinion(planted):
    model = parse("(float[N, 8] x) => (float[N, 8] y) { y = Gelu(x) }", opset=20)
    fault = {"op": "Gelu", "does": "become", "with": {"approximate": "tanh"}}
    (finding,) = planted(model, X, fault).findings
    assert "tanh" in finding.cause and "the reference" not in finding.cause
    assert dict(finding.details)["evaluator"].endswith("agrees with onnxruntime")


def test_tensors_past_the_memory_budget_are_exposed_a_stretch_at_a_time(planted):
    x = {"x": np.random.default_rng(1).normal(size=(4000, 8)).astype(np.float32)}
    result = planted(tower(10), x, {"name": "t8", "does": "Mul", "by": 2}, memory="2MB")
    assert blamed(result) == [("mismatch", "t8")]


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("gpt2", {"op": "Softmax", "does": "Mul", "by": 1.01}),
        ("llama_dynamo", {"op": "Sqrt", "does": "crash"}),
        ("detector_nms", {"op": "NonMaxSuppression", "does": "refuse"}),
        ("unet", {"op": "Resize", "does": "Add", "by": float("nan")}),
        ("lstm", {"op": "LSTM", "does": "hang"}),
    ],
)
def test_a_fault_in_a_real_export_lists_every_node_of_its_op(planted, name, fault):
    result = planted(export_path(name), export_inputs(name), fault)
    (finding,) = result.findings
    expected = {node.id for node in result.graph.walk() if node.op_type == fault["op"]}
    assert {finding.node_id, *finding.related} == expected
    assert result.runs <= 40
