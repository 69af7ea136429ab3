"""A generation is a sequence of calls: it is saved as one, and obeys the same rules."""

import numpy as np
import pytest

import onnxscope
from tests.generation import exports
from tests.generation.exports import PROMPT, exported


@pytest.mark.parametrize("fault", [None, "baked_positions", "short_table"])
def test_a_snapshot_holds_every_step(fault, tmp_path):
    made = onnxscope.generate(exported(fault), PROMPT, 14, exported())
    snapshot = onnxscope.load_snapshot(onnxscope.save(made, tmp_path / "a.onnxscope"))
    assert snapshot.generation.to_dict() == made.to_dict()
    assert snapshot.findings == made.findings
    view = onnxscope.inspect(snapshot).subject
    assert view.features["timeline"].state()["open"] == (made.first_bad_step or 0)
    view.answer("calls", "open", {"index": 5})
    np.testing.assert_allclose(view.read("logits"), made.calls[5].outputs["logits"], atol=1e-5)


def test_a_snapshot_without_values_has_no_tokens(tmp_path):
    made = onnxscope.generate(exported("baked_positions"), PROMPT, 4)
    snapshot = onnxscope.load_snapshot(onnxscope.save(made, tmp_path / "a.onnxscope", values=False))
    assert snapshot.generation is None and snapshot.findings[0].step == 1


def test_the_bad_step_is_kept_when_memory_is_short():
    made = onnxscope.generate(exported("clamped_positions"), PROMPT, 40, exported(), memory="100kB")
    assert made.sequence.dropped and len(made.steps) == 40
    assert made.sequence.at(12).inputs["position_ids"].tolist() == [[16]]
    assert made.calls_report.focus.index == 12


@pytest.mark.parametrize(
    "interface", [exports.optimum, exports.stacked_by_layer, exports.recurrent]
)
def test_the_loop_obeys_the_rules_across_calls(interface):
    made = onnxscope.generate(exported(None, interface), PROMPT, 6)
    assert not onnxscope.diagnose(made.sequence).findings
