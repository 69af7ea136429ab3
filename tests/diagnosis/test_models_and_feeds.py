import numpy as np
import onnx
import pytest

import onnxscope
from tests.support.findings import blamed, only_finding
from tests.support.models import export_inputs, export_path, parse

X = {"x": np.array([1, 2], "float32")}


def of_x(nodes, **options):
    return parse(f"(float[2] x) => (float[2] y) {{ {nodes} }}", **options)


def test_inputs_that_disagree_on_a_shared_dim_are_a_bad_feed():
    feeds = export_inputs("gpt2")
    finding = only_finding(
        export_path("gpt2"), {**feeds, "attention_mask": feeds["attention_mask"][:, :5]}
    )

    assert (finding.kind, blamed(finding)) == ("bad_feed", ("input_dim", "attention_mask", 1))
    assert finding.fix.verified


def test_a_mask_that_leaves_out_the_cache_is_a_bad_feed():
    feeds = export_inputs("decoder_with_past")
    finding = only_finding(
        export_path("decoder_with_past"), {**feeds, "attention_mask": np.ones((2, 3), "int64")}
    )

    assert "attention_mask has 3, but the other inputs make it 10" in finding.message


def test_an_only_feed_is_renamed_even_if_its_dtype_is_wrong_too():
    findings = onnxscope.diagnose(of_x("y = Neg(x)"), {"input": np.ones(2)}).findings

    assert [finding.fix.edits[0].action for finding in findings] == ["rename_input", "cast"]
    assert all(finding.fix.verified for finding in findings)


def test_one_habit_across_inputs_is_one_finding():
    finding = only_finding(
        export_path("gpt2"), {n: v.astype("int32") for n, v in export_inputs("gpt2").items()}
    )

    assert [source.name for source in finding.sources] == ["input_ids", "attention_mask"]
    assert finding.fix.verified


def test_channels_last_is_recognized_against_a_declared_shape():
    finding = only_finding(export_path("unet"), {"image": np.ones((1, 20, 28, 3), "float32")})

    assert (finding.kind, finding.cause, finding.fix.verified) == (
        "bad_feed",
        "it looks channels-last",
        True,
    )


@pytest.mark.parametrize(
    ("model", "kind", "source"),
    [
        (of_x("[n] t = my.Foo(x) y = my.Foo(x)", domains=["my"]), "unsupported", ("node", "n")),
        (of_x("[n] y = Gelu(x)"), "invalid_model", ("node", "n")),
        (of_x("y = Neg(x)", ir_version=99), "unsupported", ("declaration", "ir_version")),
        (of_x("[n] t = Add(x, gone) y = Add(t, gone)"), "invalid_model", ("node", "n")),
        (of_x("[n] t = Add(x, y) y = Neg(t)"), "invalid_model", ("node", "n")),
        (of_x("[n] t = Neg(x) [n] y = Neg(t)"), "invalid_model", ("node", "n")),
        (of_x("[n] y = Add(x, i)", i=[1, 2]), "invalid_model", ("constant", "i")),
        (
            parse("(float[2] x) => (int64[2] y) { y = Neg(x) }"),
            "invalid_model",
            ("declaration", "y"),
        ),
    ],
)
def test_a_model_that_does_not_load_is_one_error_in_the_files_own_names(model, kind, source):
    finding = only_finding(model, X)

    assert (finding.kind, finding.severity, blamed(finding)[:2]) == (kind, "error", source)
    assert "onnxscope_node" not in str(finding)


def test_an_unknown_op_in_the_branch_not_taken_is_found_by_the_untouched_run():
    branches = (
        "then_branch = a () => (float[2] r) { r = Neg(x) }, "
        "else_branch = b () => (float[2] s) { [n] s = my.Foo(x) }"
    )
    finding = only_finding(of_x(f"y = If(yes) <{branches}>", domains=["my"], yes=True), X)

    assert (finding.kind, finding.node) == ("unsupported", "n")


def test_missing_external_data_is_one_finding_that_names_the_file(tmp_path):
    onnx.save(
        onnx.load(export_path("unet")),
        tmp_path / "m.onnx",
        save_as_external_data=True,
        location="w.bin",
    )
    (tmp_path / "w.bin").unlink()

    finding = only_finding(tmp_path / "m.onnx", export_inputs("unet"))

    assert (finding.kind, finding.sources[0].kind) == ("invalid_model", "constant")
    assert "'w.bin' is missing" in finding.message


def test_a_stale_declaration_that_silently_changes_a_result_is_an_error():
    model = parse("(float[N] x) => (int64[1] y) <float[5] t> { t = Neg(x) y = Shape(t) }")
    finding = onnxscope.diagnose(model, X).findings[0]

    assert (finding.severity, blamed(finding)[:2]) == ("error", ("declaration", "t"))
    assert "wrong result" in finding.cause


def test_a_result_that_capturing_changes_is_reported_and_not_blamed_on_the_model():
    model = parse("(float16[1] x) => (float16[1] y) { e = Exp(x) y = Log(e) }")
    finding = only_finding(model, {"x": np.array([12], "float16")}, memory=0)

    assert (finding.kind, finding.severity) == ("mismatch", "warning")


def test_any_other_failure_gets_its_node_its_inputs_and_a_clean_message():
    model = parse("(string[1] s) => (float[1] y) { [parse] y = Cast<to=1>(s) }")
    finding = only_finding(model, {"s": ["abc"]})

    assert (finding.kind, finding.node) == ("runtime_error", "parse")
    assert finding.details == (("input", "s  string [1] = ['abc']"),)
    assert "ONNXRuntimeError" not in finding.message


def test_inputs_too_large_to_generate_are_refused():
    with pytest.raises(onnxscope.OnnxscopeError, match="the limit is"):
        onnxscope.diagnose(parse("(float[100000, 100000] x) => (y) { y = Neg(x) }"))


def test_an_explainer_that_breaks_leaves_the_failure_and_says_so(monkeypatch):
    monkeypatch.setattr("onnxscope.diagnosis.explainers.index_bounds.explain", lambda *_: 1 / 0)
    monkeypatch.delenv("ONNXSCOPE_RAISE_BUGS")
    report = onnxscope.diagnose(of_x("[g] y = Gather(x, i)", i=[0, 5]), X)

    failure, incomplete = report.findings
    assert (failure.kind, failure.node, incomplete.kind) == ("runtime_error", "g", "incomplete")
    assert "ZeroDivisionError" in incomplete.cause


def test_a_weight_that_is_too_short_is_a_broken_file():
    model = of_x("y = Add(x, w)", w=np.ones(2, "float32"))
    model.graph.initializer[0].raw_data = b"1234"
    finding = only_finding(model, X)

    assert (finding.kind, blamed(finding)[:2]) == ("invalid_model", ("constant", "w"))


def test_generated_lengths_fit_a_time_major_sequence():
    model = parse(
        "(float[T, B, 3] x, int32[B] lens) => (y) { y = LSTM<hidden_size=2>(x, w, r, , lens) }",
        w=np.ones((1, 8, 3), "float32"),
        r=np.ones((1, 8, 2), "float32"),
    )

    assert onnxscope.diagnose(model).findings == ()


def test_a_vector_of_the_wrong_length_is_one_bad_feed():
    finding = only_finding(of_x("y = Neg(x)"), {"x": np.arange(5, dtype="float32")})

    assert finding.kind == "bad_feed"
