"""A finding's numbers are data, and stay private unless they are marked public."""

import ast
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import onnxscope
from onnxscope.findings import Finding, Fix
from onnxscope.phrases import phrase, public, without_values
from tests.support.models import parse

TEXT = phrase("{word} at {index} of {rows:,}", word="secret", index=np.int64(7), rows=public(1024))
FINDING = Finding(kind="suspicious_value", severity="warning", message=TEXT, fix=Fix("clip it"))


@pytest.mark.parametrize(
    "copy",
    [
        lambda finding: pickle.loads(pickle.dumps(finding)),
        lambda finding: Finding.from_dict(json.loads(json.dumps(finding.to_dict()))),
    ],
)
def test_facts_survive_a_round_trip(copy):
    finding = copy(FINDING)
    assert finding == FINDING and finding.message == "secret at 7 of 1,024"
    assert finding.facts == {"word": "secret", "index": 7, "rows": 1024}
    assert without_values(finding.message) == "… at … of 1,024"


@pytest.mark.parametrize("kind", ["non_finite", "unsupported", "shape_mismatch", "runtime_error"])
def test_a_value_that_nobody_marked_does_not_leak(kind, tmp_path):
    model = parse("(float[2] x) => (float[2] y) { [n] y = Neg(x) }")
    report = onnxscope.diagnose(model, {"x": np.ones(2, "f")})
    plain = "axis 9171 has size 9172, 9173 of 9174 (9175%), float32 [9176], 'word9177', 9178.5"
    cause = phrase("{unmarked}, {size}", unmarked=9179, size=public(55))
    finding = Finding(kind=kind, severity="error", node_id="n", message=plain, cause=cause)
    path = onnxscope.save(
        replace(report, findings=(finding,)), tmp_path / "a.onnxscope", values=False
    )

    saved = onnxscope.load_snapshot(path).findings[0]
    assert "917" not in json.dumps(saved.to_dict())
    assert (saved.cause, saved.facts) == ("…, 55", {"size": 55})


def test_every_template_is_a_literal():
    """A template's own words are always shown, so an f-string there would leak."""
    templates = [
        (path.name, call.args[0])
        for path in Path(onnxscope.__file__).parent.rglob("*.py")
        if "phrase(" in (source := path.read_text(encoding="utf-8"))
        for call in ast.walk(ast.parse(source))
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "phrase"
    ]
    assert templates
    assert [(name, t.lineno) for name, t in templates if not isinstance(t, ast.Constant)] == []


def test_a_private_snapshot_keeps_the_size_of_the_table_and_hides_the_index(tmp_path):
    model = parse("(int64[1] i) => (y) { y = Gather(table, i) }", table=np.ones((5, 2), "f"))
    report = onnxscope.diagnose(model, {"i": np.array([9171])})
    path = onnxscope.save(report, tmp_path / "a.onnxscope", values=False)
    saved = onnxscope.load_snapshot(path).findings[0]

    assert (report.findings[0].facts["index"], report.findings[0].facts["size"]) == (9171, 5)
    assert saved.message == "index … is outside a table of 5 rows"
    assert "index" not in saved.facts
