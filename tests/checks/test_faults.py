"""What `check` finds with no target."""

import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.models import CASES, HEALTHY_EXPORTS, case_files, export_path, parse, plain_run

NAN, INF = np.nan, np.inf


def found(model):
    return [(finding.kind, finding.severity) for finding in onnxscope.check(model).findings]


def floats(values):
    return np.array(values, np.float32)


@pytest.mark.parametrize("name", HEALTHY_EXPORTS)
def test_a_healthy_export_has_no_error(name):
    assert onnxscope.check(export_path(name)).ok
    assert onnxscope.check(export_path(name), target="onnxruntime").blockers == ()


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("healthy")])
def test_a_model_that_only_looks_faulty_has_no_finding(name):
    assert found(case_files(name)[0]) == []


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("batch_absorbed", "frozen_dim"),
        ("dropout_left_on", "nondeterministic"),
        ("mask_only_measured", "unused_input"),
        ("opset_too_new", "unsupported"),
        ("stale_value_info", "invalid_model"),
    ],
)
def test_a_fault_that_needs_no_run_is_found(name, kind):
    assert found(case_files(name)[0]) == [(kind, "warning")]


def test_swapped_inputs_show_in_how_they_are_used():
    (finding,) = onnxscope.check(export_path("bert_swapped_inputs")).findings

    assert (finding.severity, finding.node) == ("error", "/embeddings/token_type_embeddings/Gather")
    assert [source.name for source in finding.sources] == ["attention_mask", "token_type_ids"]
    assert "token_type_ids masks attention" in finding.message


def two_tables(first, second):
    text = f"""(int64[N] {first}, int64[N] {second}) => (float[N, 2] y) {{
        a = Gather(word_embeddings, {first})
        b = Gather(position_embeddings, {second})
        y = Add(a, b) }}"""
    table = np.ones((9, 2), np.float32)
    return parse(text, word_embeddings=table, position_embeddings=table)


def test_a_swap_that_would_run_is_an_error_and_one_odd_name_a_warning():
    assert found(two_tables("input_ids", "position_ids")) == []
    assert found(two_tables("position_ids", "input_ids")) == [("bad_feed", "error")]
    assert found(two_tables("x", "token_type_ids")) == [("suspicious_value", "warning")]


def test_inputs_may_share_a_table():
    text = """(int64[N] input_ids, int64[N] token_type_ids) => (float[N, 2] y) {
        a = Gather(wte, input_ids)
        b = Gather(wte, token_type_ids)
        y = Add(a, b) }"""
    assert found(parse(text, wte=np.ones((9, 2), np.float32))) == []


def test_stray_inputs_are_warnings():
    model = parse(
        "(float[2] x, float[2] extra, float[2] w) => (float[2] y) { y = Sum(x, extra, w) }",
        w=floats([1, 2]),
    )
    model.producer_name = "pytorch"
    model.graph.input[1].name = model.graph.node[0].input[1] = "onnx::Add_1"

    assert [f.sources[0].name for f in onnxscope.check(model).findings] == ["onnx::Add_1", "w"]
    assert onnxscope.check(model).ok


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Add(x, n)", "must have one dtype"),
        ("y = Relu(x, x)", "2 inputs, and takes 1"),
        ("y = Relu<alpha=1.0>(x)", "does not define"),
        ("y = Concat(x, x)", "axis is missing"),
        ("y = Softmax<axis=1.0>(x)", "must be INT"),
        ("y = Gather(x, x)", "indices cannot be float32"),
        ('y = Add(x, "")', "B is omitted"),
        ("y = Gelu(x)", "after the model's opset"),
        ("y = mine.Op(x)", "imports no opset"),
        ("y = Relu(nothing)", "nothing"),
        ("a = Add(x, y)\ny = Relu(a)", "cycle"),
    ],
)
def test_a_broken_node_is_an_error_wherever_onnxruntime_refuses_it(body, words):
    model = parse(f"(float[2] x) => (float[?] y) {{ {body} }}", n=[1, 2])
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        plain_run(model, {"x": floats([0, 1])})

    for target in (None, "onnxruntime", "wonnx"):
        first = onnxscope.check(model, target=target).findings[0]
        assert (first.kind, first.severity) == ("invalid_model", "error")
        assert words in first.message


def test_nodes_out_of_order_and_custom_ops_are_warnings():
    unsorted = parse("(float[2] x) => (float[2] y) { y = Relu(a)\na = Neg(x) }")
    custom = parse("(float[2] x) => (float[2] y) { y = mine.Op(x) }", domains=["mine"])

    assert found(unsorted) == [("invalid_model", "warning")]
    assert found(custom) == [("unsupported", "warning")]


def test_sizes_that_cannot_work_are_an_error():
    (finding,) = onnxscope.check(export_path("gpt2"), dims={"sequence": 65}).findings
    assert (finding.kind, finding.node) == ("shape_mismatch", "/transformer/wpe/Gather")


@pytest.mark.parametrize(
    ("body", "weight", "severity"),
    [
        ("y = MatMul(x, w)", [[1, 2], [NAN, 3]], "error"),
        ("t = Transpose(w)\ny = MatMul(x, t)", [[1, 1], [-INF, 1]], "error"),
        ("y = Mul(x, w)", [[1, 1], [INF, 1]], "error"),
        ("y = Add(x, w)", [[0, 0], [INF, 0]], "error"),
        ("y = Add(x, w)", [[1, 2], [-INF, 3]], "warning"),
        ("y = Add(x, w)", [[0, 0], [-INF, 0]], None),
        ("y = Max(x, w)", -INF, None),
        ("c = IsInf(x)\ny = Where(c, w, x)", NAN, None),
        ("unused = MatMul(x, w)\ny = Neg(x)", [[1, 2], [NAN, 3]], None),
    ],
)
def test_non_finite_weights_are_told_from_masks(body, weight, severity):
    model = parse(f"(float[2, 2] x) => (float[2, 2] y) {{ {body} }}", w=floats(weight))
    findings = onnxscope.check(model).findings

    assert found(model) == ([("non_finite", severity)] if severity else [])
    assert all((f.sources[0].name, f.sources[0].index) == ("w", (1, 0)) for f in findings)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_nan_is_found_in_narrow_weights(dtype):
    text = "(float[2] x) => (float[2] y) { c = Cast<to=1>(w)\ny = Mul(x, c) }"
    assert found(parse(text, opset=21, w=floats([1, NAN]).astype(dtype))) == [
        ("non_finite", "error")
    ]


def test_training_mode_and_random_ops_are_warnings():
    text = """(float[4, 2] x) => (float[4, 2] y) {
        n, mean, var = BatchNormalization<training_mode=1>(x, w, w, w, w)
        r = RandomNormalLike(x)
        y = Add(n, r) }"""
    findings = onnxscope.check(parse(text, w=floats([1, 1]))).findings

    assert {f.op_type: f.kind for f in findings} == dict.fromkeys(
        ["RandomNormalLike", "BatchNormalization"], "nondeterministic"
    )


@pytest.mark.parametrize("target", [None, "onnxruntime", "barracuda"])
def test_missing_weights_are_one_finding(tmp_path, target):
    path = tmp_path / "a.onnx"
    onnx.save(onnx.load(export_path("unet")), path, save_as_external_data=True, location="a.data")
    (tmp_path / "a.data").unlink()

    (finding,) = onnxscope.check(path, target=target).faults
    assert "a.data" in finding.message


def test_the_inventory_counts_what_the_file_holds():
    model = onnx.load(export_path("bert_swapped_inputs"))
    inventory = onnxscope.check(model).inventory
    sizes = {weight.name: int(np.prod(weight.dims)) for weight in model.graph.initializer}

    assert inventory.parameters == sum(sizes.values())
    assert inventory.modules["pooler"] == sum(n for k, n in sizes.items() if k.startswith("pooler"))
    assert sum(n for k, n in inventory.modules.items() if "/" not in k) == inventory.parameters
    assert dict(inventory.opsets) == {"ai.onnx": 17}
    for use in inventory.operators:
        assert use.count == sum(node.op_type == use.op_type for node in model.graph.node)
    softmax = next(use for use in inventory.operators if use.op_type == "Softmax")
    assert (softmax.since, softmax.dtypes) == (13, ("float32",))
