import re

import numpy as np
import pytest

import onnxscope
from onnxscope.runtime import Options
from onnxscope.transforms import apply_edits
from onnxscope.verification import seeded_outputs
from tests.diagnosis import public_reports as reports
from tests.support.models import parse

# The kind of the first source, the kind of the fix, and words of the cause or the fix.
ANSWERS = {
    reports.attention_length: ("constant", "repair", "froze it at 6"),
    reports.decoder_traced_on_one_token: ("constant", "workaround", "froze it at 1"),
    reports.pixel_shuffle: ("constant", "repair", "the export froze it"),
    reports.cumsum_of_bool: ("input", "repair", "cast kept"),
    reports.int32_reshape_target: ("constant", "repair", "as int64"),
    reports.mask_as_indices: ("node", "advice", "Compress"),
    reports.trilu_of_small_integers: ("node", "repair", "Cast on each side"),
    reports.atan2_of_zeros: ("node", "advice", "atan2"),
    reports.softmax_without_its_maximum: ("input", "advice", "subtract the maximum"),
    reports.expand_with_minus_one: ("constant", "repair", "1 in place of -1"),
    reports.split_by_traced_count: ("constant", "advice", "depends on the values"),
    reports.offsets_shorter_than_ids: ("input_dim", "workaround", "must be equal"),
    reports.length_mask_traced: ("constant", "repair", "froze it at 7"),
    reports.best_of_no_boxes: ("node", "advice", "found nothing"),
}


@pytest.mark.parametrize("rebuild", ANSWERS, ids=lambda rebuild: rebuild.__name__)
def test_a_public_report_gets_its_answer(rebuild):
    source, kind, words = ANSWERS[rebuild]

    (finding,) = onnxscope.diagnose(*rebuild()).findings

    assert (finding.sources[0].kind, finding.fix and finding.fix.kind) == (source, kind)
    assert re.search(words, f"{finding.cause} {finding.fix and finding.fix.text}")


def test_a_freed_pixel_shuffle_is_one_at_the_new_size():
    model, feeds = reports.pixel_shuffle()
    report = onnxscope.diagnose(model, feeds)

    graph, _ = apply_edits(report.graph, feeds, report.findings[0].fix.edits)

    expected = feeds["x"].reshape(3, 3, 14, 5).transpose(2, 0, 3, 1).reshape(1, 1, 42, 15)
    np.testing.assert_array_equal(seeded_outputs(graph, feeds, Options())["y"], expected)


def test_the_sum_of_two_masks_is_not_cast_into_a_count():
    model = parse(
        "(bool[2] a, bool[2] b) => (float[2] y) { both = Add(a, b) y = Cast<to = 1>(both) }"
    )

    fix = onnxscope.diagnose(model, dict.fromkeys("ab", np.ones(2, bool))).findings[0].fix

    assert (fix.kind, fix.edits, "use Or" in fix.text) == ("advice", (), True)
