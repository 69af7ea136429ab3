"""The diagnosis of a run with overrides is about that run, and so is each trial of a fix."""

import numpy as np

import onnxscope
from onnxscope.inspector.subject import Subject
from tests.support.findings import only_finding
from tests.support.models import parse

MODEL = parse(
    """(int64[N] ids, int64[N] shift) => (float[N] y) {
        offset = Abs(shift)
        rows = Add(ids, offset)
        y = Gather(table, rows)
    }""",
    table=np.arange(8, dtype=np.float32),
)
FEEDS = {"ids": np.array([1, 2]), "shift": np.array([0, 0])}


def test_a_fault_that_an_override_causes_gets_no_fix_that_only_works_without_it():
    run = onnxscope.run(MODEL, FEEDS | {"ids": np.array([1, 30])})
    finding = only_finding(onnxscope.diagnose(run.override({"offset": np.array([20, 20])})))

    assert finding.kind == "index_out_of_bounds"
    assert not (finding.fix and finding.fix.verified)
    assert "note" not in dict(finding.details)  # That the user's own session runs.


def test_a_fix_is_tried_on_the_value_that_an_input_was_given():
    run = onnxscope.run(MODEL, FEEDS).override({"ids": np.array([1, 30])})
    [finding] = Subject([run]).findings

    assert (finding.sources[0].name, finding.sources[0].value) == ("ids", 30)
    expected = onnxscope.diagnose(MODEL, FEEDS | {"ids": np.array([1, 30])}).findings[0]
    assert finding.fix.to_dict() == expected.fix.to_dict()


def test_a_fix_that_needs_an_override_to_work_is_verified_with_it():
    model = parse(
        """(int64[N] ids, int64[N] others) => (float[N] y, float[N] z) {
            y = Gather(table, ids)
            rows = Abs(others)
            z = Gather(table, rows)
        }""",
        table=np.arange(8, dtype=np.float32),
    )
    run = onnxscope.run(model, {"ids": np.array([1, 30]), "others": np.array([50, 50])})
    finding = only_finding(onnxscope.diagnose(run.override({"rows": np.array([0, 0])})))

    assert finding.sources[0].name == "ids" and finding.fix.verified
