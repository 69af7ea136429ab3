"""Every command judges outputs by one rule, and only `verification` marks a fix verified."""

import ast
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import onnxscope
from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import whole_model_run
from onnxscope.runtime import Options
from onnxscope.shapes import Analysis
from onnxscope.shapes.verification import verify

# A tolerance that is scaled by the largest element would hide an error in all the others.
EXPECTED = np.float32([1000, *[1] * 9999])
FEEDS = {"x": np.ones(10_000, np.float32)}


def parse(text, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> g {text}')
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name)
        for name, value in initializers.items()
    )
    return model


def giving(error):
    values = EXPECTED * np.float32([1, *[1 + error] * 9999])
    return parse("(float[10000] x) => (float[10000] y) { y = Mul(x, w) }", w=values)


def agrees_for_shapes(error):
    analysis, prepared = Analysis(onnxscope.load(giving(0))), onnxscope.load(giving(error))
    try:
        return verify(analysis, prepared, FEEDS, Options.of())[0]
    except onnxscope.OnnxscopeError as refusal:
        assert "other values" in str(refusal)
        return False


def agrees_for_compare(error):
    return onnxscope.compare(giving(error), giving(0), FEEDS).match


def agrees_for_sweep(error):
    return onnxscope.sweep(giving(error), [FEEDS], reference=giving(0)).ok


@pytest.mark.parametrize("agrees", [agrees_for_shapes, agrees_for_compare, agrees_for_sweep])
def test_one_pair_of_outputs_gets_one_verdict(agrees):
    assert agrees(1e-6)
    assert not agrees(0.05)


def test_only_verification_marks_a_fix_verified():
    package, marks = Path(onnxscope.__file__).parent, set()
    for file in package.rglob("*.py"):
        for call in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            name = getattr(getattr(call, "func", None), "id", None)
            if name in ("Fix", "replace") and (
                any(keyword.arg == "verified" for keyword in call.keywords)
                or (name == "Fix" and len(call.args) > 1)
            ):
                marks.add(file.relative_to(package).as_posix())
    assert marks == {"verification/trials.py"}


@pytest.mark.parametrize("reader", ["Tanh", "Softmax"])
def test_large_negative_values_are_no_mask_in_a_graph_without_one(reader):
    model = parse(f"(float[4] x) => (float[4] y) {{ t = Neg(x) y = {reader}(t) }}")
    y = np.full(4, -1 if reader == "Tanh" else 0.25, np.float32)
    reference = {"t": np.full(4, -1e10, np.float32), "y": y}
    assert not onnxscope.compare(model, reference, {"x": np.full(4, 2e9, np.float32)}).match


@pytest.mark.parametrize("reader", ["Softmax", "Tanh"])
@pytest.mark.parametrize(
    "masking",
    ["s = Where(hidden, fill, x)", "f = Cast<to=1>(hidden) b = Mul(f, fill) s = Add(x, b)"],
)
def test_fills_count_as_the_same_only_on_their_way_to_a_softmax(masking, reader):
    text = f"(float[4] x, bool[4] hidden) => (float[4] y) {{ {masking} y = {reader}(s) }}"
    ours, theirs = (parse(text, fill=np.float32(fill)) for fill in (-2e9, -1e10))
    feeds = {"x": np.float32([1, 2, 3, 4]), "hidden": np.arange(4) == 3}
    comparison = onnxscope.compare(ours, theirs, feeds)
    assert comparison.tensors["s"].identical == (reader == "Softmax")
    assert comparison.error("s").any() == (reader != "Softmax")


@pytest.mark.parametrize(("error", "is_noted"), [(1e-6, False), (0.05, True)])
def test_diagnose_notes_what_the_others_call_a_mismatch(error, is_noted):
    context = Context(onnxscope.run(giving(0), FEEDS))
    context.untouched = onnxscope.run(giving(error), FEEDS).outputs
    assert not list(whole_model_run.explain(context, is_random=False))
    assert any("y differs by up to 0.05" in note for note in context.notes) == is_noted
