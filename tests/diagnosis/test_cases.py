"""The model-labelled cases in fixtures/cases, and the exports that are healthy."""

import json

import pytest

import onnxscope
from benchmarks.cases import grade, has_accepted_source
from onnxscope import Finding
from tests.support.downloads import full_size_inputs, full_size_path
from tests.support.models import (
    CASES,
    FIXTURES,
    HEALTHY_EXPORTS,
    case_files,
    export_inputs,
    export_path,
)


@pytest.mark.parametrize("name", CASES)
def test_a_case_gets_its_kind_node_and_source(name):
    model, inputs = case_files(name)
    expected = json.loads(model.with_name("expected.json").read_text(encoding="utf-8"))

    findings = onnxscope.diagnose(model, inputs).to_dict()["findings"]

    if expected["kind"] is None:
        assert findings == []
        return
    first = next(finding for finding in findings if finding["severity"] == expected["severity"])
    errors = [finding for finding in findings if finding["severity"] == "error"]
    named = {source["name"] for finding in findings for source in finding["sources"]}
    assert (first["kind"], first["node"]) in [
        (expected["kind"], node) for node in expected["nodes"]
    ]
    assert not expected["sources"] or has_accepted_source(first, expected)
    assert len(errors) <= (len(expected["must_name"]) or expected["severity"] == "error")
    assert all(named.intersection(names) for names in expected["must_name"])
    assert not expected["verified_fix"] or first["fix"]["verified"]
    assert Finding.from_dict(first).to_dict() == first


@pytest.mark.parametrize("case", sorted(FIXTURES.glob("more_cases/*")), ids=lambda case: case.name)
def test_a_case_that_needs_another_command_or_a_repair_is_solved(case):
    assert grade(case) is None


@pytest.mark.parametrize("name", HEALTHY_EXPORTS)
@pytest.mark.parametrize("given", [True, False], ids=["given", "generated"])
def test_a_healthy_export_raises_nothing_but_its_wrong_declaration(name, given):
    report = onnxscope.diagnose(export_path(name), export_inputs(name) if given else None)
    found = [(finding.severity, finding.sources[0].name) for finding in report.findings]

    assert found == (
        [("warning", "logits")] if name in ("albert_unsqueeze", "bert_unbound_dim") else []
    )
    assert report.generated != given


@pytest.mark.network
@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "piper", "kokoro"])
def test_a_full_size_model_raises_no_error(name):
    assert onnxscope.diagnose(full_size_path(name), full_size_inputs(name)).ok
