"""An analysis that breaks is a finding, and never passes for a clean result."""

import json

import numpy as np
import pytest

import onnxscope
from onnxscope.cli.entry import main
from onnxscope.incomplete import RAISE_BUGS
from onnxscope.provenance.steps import element_rules
from onnxscope.shapes.step import RULES
from tests.support.models import parse

MODEL = parse("(float[2] x) => (float[2] y) { t = Log(x) y = Neg(t) }")
INPUTS = {"x": np.array([1, -1], "f")}


def bug(*_, **__):
    raise AttributeError("injected")


@pytest.fixture
def broken_explainer(monkeypatch):
    monkeypatch.setattr("onnxscope.diagnosis.explainers.non_finite._follow", bug)
    monkeypatch.delenv(RAISE_BUGS)


def test_a_broken_explainer_is_an_error_in_every_view(broken_explainer, tmp_path, capsys):
    report = onnxscope.diagnose(MODEL, INPUTS)
    path = onnxscope.save(report, tmp_path / "a.onnxscope", values=False)
    sweep = onnxscope.sweep(MODEL, [INPUTS])

    assert not report.ok and not sweep.ok
    assert "NaN and Inf" in str(report) and "no fault found" not in str(report)
    assert sweep.findings[0].kind == "incomplete"
    assert main(["debug", str(path), "--json"]) == 1
    assert (
        json.loads(capsys.readouterr().out)["findings"][0]["message"] == report.findings[0].message
    )


def test_the_tests_see_the_bug_itself(broken_explainer, monkeypatch):
    monkeypatch.setenv(RAISE_BUGS, "1")
    with pytest.raises(AttributeError, match="injected"):
        onnxscope.diagnose(MODEL, INPUTS)


@pytest.mark.parametrize("job", [onnxscope.check, onnxscope.infer_shapes, onnxscope.diagnose])
def test_a_broken_shape_rule_is_reported_although_onnx_stands_in(job, monkeypatch):
    monkeypatch.setitem(RULES, ("", "Neg"), bug)
    monkeypatch.delenv(RAISE_BUGS)
    finding = job(MODEL).findings[0]
    assert (finding.kind, finding.severity) == ("incomplete", "error")
    assert "Neg" in finding.message


def test_a_malformed_node_is_not_taken_for_a_bug():
    model = parse("(float[2,3] x) => (y) { y = Transpose<perm = [0, 5]>(x) }")
    assert "incomplete" not in [finding.kind for finding in onnxscope.infer_shapes(model).findings]


def test_a_broken_element_rule_warns_in_a_trace_and_fails_a_diagnosis(monkeypatch):
    monkeypatch.setattr(element_rules, "get", lambda *_: bug)
    monkeypatch.delenv(RAISE_BUGS)
    report = onnxscope.diagnose(MODEL, INPUTS)
    assert "incomplete" in [finding.kind for finding in report.findings]
    with pytest.warns(RuntimeWarning, match="Neg"):
        assert "bug" in onnxscope.trace(report, "y", 1).source.note
