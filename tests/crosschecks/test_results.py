"""Repairs, reproductions, snapshots and the inspector."""

import json

import numpy as np
import onnx
import pytest

import onnxscope
from onnxscope import OnnxscopeError
from onnxscope.inspector import Subject
from tests.crosschecks import stand_in
from tests.crosschecks.models import X, model_of, tower
from tests.support.models import plain_run

WRONG = {"op": "Sigmoid", "does": "Mul", "by": 1.5}
MODEL = tower(3, at2="OUT = Sigmoid(IN)")


@pytest.mark.parametrize(
    ("line", "fault", "words"),
    [
        ("OUT = Sigmoid(IN)", WRONG, "with other ops"),
        ("OUT = HardSwish(IN)", {"op": "HardSwish", "does": "crash"}, "ONNX defines it"),
        (
            "OUT_e = Erf(IN) OUT = Sigmoid(OUT_e)",
            {**WRONG, "after": ["Erf"]},
            "an output too",
        ),
        ("OUT = Erf(IN)", {"op": "Erf", "dynamic": True, "does": "refuse"}, "--set N=3"),
        (
            "OUT_c = Cos(b) OUT = Add(IN, OUT_c)",
            {"op": "Cos", "does": "refuse"},
            "model.onnx --output",
        ),
    ],
)
def test_a_repair_works_in_the_runtime_and_changes_no_output(planted, tmp_path, line, fault, words):
    model = tower(3, at1=line, at3=line)
    result = planted(model, X, fault, output=tmp_path)
    (finding,) = result.findings
    assert finding.fix.kind == "repair" and words in finding.fix.text
    assert planted(result.repaired_path, X, fault).ok
    expected = plain_run(model, X)["y"]
    np.testing.assert_allclose(plain_run(result.repaired_path, X)["y"], expected, atol=1e-5)


def test_a_change_that_the_runtime_also_gets_wrong_is_not_offered(planted):
    result = planted(MODEL, X, WRONG, {"op": "Exp", "does": "refuse"})
    assert result.findings[0].fix is None and result.repaired is None


def test_a_change_is_no_repair_while_the_model_still_fails(planted):
    model = tower(3, at1="OUT = Sigmoid(IN)", at2="OUT = Erf(IN)")
    result = planted(model, X, WRONG, {"op": "Erf", "does": "refuse"})
    assert result.findings[0].fix.kind == "advice" and result.repaired is None


def test_a_reproduction_is_one_valid_node_that_shows_the_fault(planted, tmp_path):
    (written,) = planted(MODEL, X, WRONG, output=tmp_path / "out").reproductions
    model, inputs = written.path / "model.onnx", written.path / "inputs.npz"
    onnx.checker.check_model(model, full_check=True)
    assert written.verified and [n.op_type for n in onnx.load(model).graph.node] == ["Sigmoid"]
    expected = np.load(written.path / "expected.npz")["odd2"]
    np.testing.assert_array_equal(plain_run(model, dict(np.load(inputs)))["odd2"], expected)
    stand_in.run(json.dumps([WRONG]), model, inputs, tmp_path / "again.npz")
    np.testing.assert_allclose(np.load(tmp_path / "again.npz")["odd2"], expected * 1.5)


def test_an_earlier_output_is_replaced_and_a_users_folder_is_not(planted, tmp_path):
    planted(MODEL, X, WRONG, output=tmp_path)
    planted(MODEL, X, {"op": "Tanh", "does": "crash"}, output=tmp_path)
    assert [path.name for path in tmp_path.glob("1_*")] == ["1_Tanh"]
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(OnnxscopeError, match="Choose a new folder"):
        planted(MODEL, X, WRONG, output=tmp_path)
    assert (tmp_path / "1_Tanh/model.onnx").exists()
    with pytest.raises(OnnxscopeError, match="no writable folder"):
        planted(MODEL, X, output=tmp_path / "notes.txt" / "out")


def test_a_snapshot_keeps_the_findings_and_both_sides_values(planted, tmp_path):
    result = planted(MODEL, X, WRONG)
    snapshot = onnxscope.load_snapshot(onnxscope.save(result, tmp_path / "a.onnxscope"))
    assert [f.to_dict() for f in snapshot.findings] == result.to_dict()["findings"]
    ours, theirs = snapshot.comparison.values("odd2")
    np.testing.assert_allclose(theirs, ours * 1.5)


def test_the_inspector_marks_the_node_and_has_its_difference(planted):
    result = planted(MODEL, X, WRONG)
    subject = Subject([result])
    assert [finding.node for finding in subject.findings] == ["odd2"] and not subject.errors
    np.testing.assert_allclose(subject.read("odd2", "difference"), -result.run["odd2"] / 2, 1e-5)
    assert len(onnxscope.heatmap(result, "odd2").data) >= 3


def test_a_page_without_values_has_none_of_them(planted, tmp_path):
    result = planted(model_of(["y = Sigmoid(x)"]), X, WRONG)
    worst = dict(result.findings[0].details)["worst"].split()[-1]
    path = onnxscope.save(result, tmp_path / "a.onnxscope", values=False)
    assert worst not in str(onnxscope.load_snapshot(path))
