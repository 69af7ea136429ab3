"""The onnxruntime target, with real sessions as its oracle."""

import numpy as np
import onnxruntime as ort
import pytest

import onnxscope
from tests.support.conformance import node_cases
from tests.support.models import case_files, export_path, parse


def loads(model, **settings):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    for name, value in settings.items():
        setattr(options, name, value)
    source = model.SerializeToString() if hasattr(model, "graph") else model
    try:
        ort.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception:
        return False
    return True


def test_the_verdict_is_onnxruntimes_own_on_every_node_test():
    wrong, refused = [], 0
    for case in node_cases():
        result = onnxscope.check(case.model, target="onnxruntime")
        refused += not result.ok
        if result.ok != loads(case.model) or any(f.severity == "error" for f in result.faults):
            wrong.append(case.name)

    assert wrong == []
    assert refused > 0


@pytest.mark.parametrize(
    ("dtype", "op"),
    [
        ("float16", "Erf"),
        ("bfloat16", "Erf"),
        ("float", "Mish"),
        ("int16", "Relu"),
        ("double", "Tan"),
    ],
)
def test_it_sees_past_the_list_of_kernels(dtype, op):
    model = parse(f"({dtype}[2] x) => ({dtype}[2] y) {{ y = {op}(x) }}")
    result = onnxscope.check(model, target="onnxruntime")

    assert result.ok == loads(model)
    assert all(finding.op_type == op for finding in result.findings)


def test_a_missing_kernel_names_the_dtypes_that_have_one():
    (finding,) = onnxscope.check(
        case_files("no_kernel_for_double")[0], target="onnxruntime"
    ).findings

    assert (finding.kind, finding.node) == ("unsupported", "Conv_9")
    assert "float64" in finding.message and "float32" in finding.cause


def test_every_refusal_is_listed_at_once_inside_branches_too():
    text = """(bfloat16[2] x, bool c) => (bfloat16[2] y) {
        a = If<then_branch = t() => (bfloat16[2] r) { r = Erf(x) },
               else_branch = e() => (bfloat16[2] s) { s = Erf(x) }>(c)
        y = mine.Op(a) }"""
    model = parse(text, opset=99, ir_version=99, domains=["mine"])
    findings = onnxscope.check(model, target="onnxruntime").findings

    assert [f.op_type or f.sources[0].name for f in findings] == [
        "ir_version",
        "opset",
        "Op",
        "Erf",
    ]
    assert len(findings[3].frames) == len(findings[3].related) == 1


def test_a_node_that_the_optimizer_removes_is_only_a_warning():
    text = """(bfloat16[2] x) => (bfloat16[2] y) {
        y = If<then_branch = t() => (bfloat16[2] r) { r = Identity(x) },
               else_branch = e() => (bfloat16[2] s) { s = Erf(x) }>(c) }"""
    model = parse(text, c=np.array(True))
    (finding,) = onnxscope.check(model, target="onnxruntime").findings

    assert loads(model)
    assert not loads(model, graph_optimization_level=ort.GraphOptimizationLevel.ORT_DISABLE_ALL)
    assert (finding.op_type, finding.severity) == ("Erf", "warning")


@pytest.mark.parametrize("name", ["bert_unbound_dim", "unet", "llama_dynamo"])
def test_a_model_that_onnxruntime_fused_has_no_error(name, tmp_path):
    fused = str(tmp_path / "fused.onnx")
    assert loads(str(export_path(name)), optimized_model_filepath=fused)

    assert onnxscope.check(fused).ok
    assert onnxscope.check(fused, target="onnxruntime").blockers == ()


def test_a_library_makes_its_ops_known():
    extensions = pytest.importorskip("onnxruntime_extensions")
    text = "(string[2] x) => (string[2] y) { y = ai.onnx.contrib.StringUpper(x) }"
    model = parse(text, domains=["ai.onnx.contrib"])

    assert not onnxscope.check(model, target="onnxruntime").ok
    assert onnxscope.check(model, target="onnxruntime", custom_ops=extensions.get_library_path()).ok
