"""A fix is a repair only if it keeps the user's data, and something shows that it is right."""

import numpy as np
import pytest

import onnxscope
from onnxscope.findings import Edit, Finding, Fix
from onnxscope.transforms import INPUT_ACTIONS, apply_edits
from onnxscope.transforms.losses import LOSSES, data_lost
from tests.support.findings import blamed, only_finding
from tests.support.models import case_files, parse

RNG = np.random.default_rng(0)


def floats(*shape):
    return RNG.normal(size=shape).astype("float32")


def taking(dims, dtype="float"):
    return parse(f"({dtype}[{dims}] x) => (y) {{ y = Identity(x) }}")


def mended(model, x):
    """The fixes, and what they make of x."""
    fixes = [finding.fix for finding in onnxscope.diagnose(model, {"x": x}).findings]
    edits = [edit for fix in fixes for edit in fix.edits]
    return fixes, apply_edits(onnxscope.load(model), {"x": x}, edits)[1]["x"]


@pytest.mark.parametrize(
    ("dims", "shape", "right"),
    [
        ("1,3,32,32", (32, 32, 3), lambda x: x.transpose(2, 0, 1)[None]),
        ("N,3,H,W", (20, 28, 3), lambda x: x.transpose(2, 0, 1)[None]),
        ("N,32,32,3", (3, 32, 32), lambda x: x.transpose(1, 2, 0)[None]),
        ("N,32,32,3", (1, 3, 32, 32), lambda x: x.transpose(0, 2, 3, 1)),
        ("N,3,32,32", (2, 32, 32, 3), lambda x: x.transpose(0, 3, 1, 2)),
        ("3,32,32", (32, 32, 3), lambda x: x.transpose(2, 0, 1)),
        ("1,1,28,28", (28, 28), lambda x: x[None, None]),
        ("N,1,28,28", (28, 28, 1), lambda x: x[None, None, :, :, 0]),
        ("N,1,28,28", (5, 28, 28), lambda x: x[:, None]),
        ("N,T,80", (2, 80, 50), lambda x: x.transpose(0, 2, 1)),
        ("T,batch,16", (10, 16), lambda x: x[:, None]),
        ("N,16", (1, 5, 16), lambda x: x[0]),
    ],
)
def test_another_layout_is_repaired_without_mixing_axes(dims, shape, right):
    x = floats(*shape)

    (fix,), result = mended(taking(dims), x)

    assert (fix.kind, fix.loses) == ("repair", None)
    assert "no other reading" in fix.outcome
    np.testing.assert_array_equal(result, right(x), strict=True)


def test_a_photo_is_transposed_where_only_a_weight_knows_the_channels():
    model = parse("(float[N,C,H,W] x) => (y) { y = Conv(x, w) }", w=floats(2, 3, 1, 1))
    x = floats(20, 28, 3)

    (fix,), result = mended(model, x)

    assert fix.kind == "repair"
    np.testing.assert_array_equal(result, x.transpose(2, 0, 1)[None])


def test_a_photo_as_pillow_gives_it_is_cast_with_a_caution_about_its_scale():
    photo = RNG.integers(256, size=(32, 32, 3), dtype="uint8")

    (cast, layout), result = mended(taking("1,3,32,32"), photo)

    assert (cast.kind, layout.kind) == ("workaround", "repair")
    assert "unscaled, up to 255" in cast.loses
    np.testing.assert_array_equal(result, photo.transpose(2, 0, 1)[None])


@pytest.mark.parametrize(
    ("dims", "shape"),
    [
        ("1,3,16,64", (32, 32, 3)),
        ("1,3,20,28", (1, 3, 28, 20)),
        ("N,1,H,W", (28, 28, 3)),
        ("1,1", (1, 6)),
    ],
)
def test_no_fix_scrambles_or_mirrors_an_image_or_cuts_a_sentence_to_one_token(dims, shape):
    fix = only_finding(taking(dims), {"x": floats(*shape)}).fix

    assert not [edit for edit in fix.edits if edit.action in INPUT_ACTIONS]


@pytest.mark.parametrize(
    ("model", "x", "loses"),
    [
        (taking("1,4"), floats(1, 6), "2 of 6 positions on axis 1 of x are dropped"),
        (taking("1,4"), floats(1, 3), "1 of 4 positions on axis 1 of x is made up"),
        (taking("2", "int64"), np.float32([1, 2.5]), "1 of 2 values of x is changed by the cast"),
        (taking("2", "int32"), np.int64([1, 2**40]), "1 of 2 values of x is changed by the cast"),
        (taking("rows,columns"), floats(5), "also runs if you reshape it to [5, 1]"),
        (taking("N,784"), floats(5, 28, 28), "nothing shows"),
        (taking("N,3"), floats(3, 5), "by chance"),
    ],
)
def test_a_workaround_says_what_it_loses(model, x, loses):
    finding = only_finding(model, {"x": x})

    assert (finding.fix.kind, finding.fix.verified) == ("workaround", True)
    assert loses in finding.to_dict()["fix"]["loses"]
    assert loses in " ".join(str(finding).split())
    assert Finding.from_dict(finding.to_dict()).fix.kind == "workaround"


def test_a_bad_id_is_not_hidden_by_a_remark_on_the_feeds():
    nodes = "e = Gather(table, ids) y = Add(e, extra)"
    model = parse(f"(int64[N] ids, float[N,4] extra) => (y) {{ {nodes} }}", table=floats(10, 4))

    report = onnxscope.diagnose(model, {"ids": np.array([1, 10]), "extra": floats(3, 4)})

    assert blamed(report.findings[0]) == ("input", "ids", (1,))


def test_every_action_on_the_feeds_says_what_it_loses():
    assert set(LOSSES) == INPUT_ACTIONS
    clip = Edit("clip", "x", {"min": 0, "max": 9})
    assert data_lost({"x": np.array([1, 20, 30])}, [clip]) == "2 of 3 values of x are clipped"
    assert data_lost({"x": np.array([1, 2, 3])}, [clip]) is None


@pytest.mark.parametrize(
    ("verified", "action", "kind"),
    [(True, "transpose", "repair"), (True, "clip", "workaround"), (False, "transpose", "advice")],
)
def test_a_fix_that_was_saved_without_a_kind_gets_it_from_its_edits(verified, action, kind):
    edits = [{"action": action, "target": "x", "arguments": {}}]

    assert Fix.from_dict({"text": "", "verified": verified, "edits": edits}).kind == kind


@pytest.mark.parametrize(("name", "is_text"), [("input_ids", True), ("position_ids", False)])
def test_only_a_table_of_words_is_called_a_vocabulary(name, is_text):
    model = parse(f"(int64[1,1] {name}) => (y) {{ y = Gather(w, {name}) }}", w=floats(16, 4))

    fix = only_finding(model, {name: np.array([[16]])}).fix

    assert ("vocabulary" in fix.text) == is_text
    assert (fix.kind, fix.loses) == ("workaround", f"1 of 1 values of {name} is clipped")


def test_an_overflow_is_repaired_in_float32_rather_than_by_changing_the_input():
    files = case_files("fp16_overflow")
    feeds = dict(np.load(files[1]))

    fix = only_finding(*files).fix
    graph, kept = apply_edits(onnxscope.load(files[0]), feeds, fix.edits)

    assert (fix.kind, kept) == ("repair", feeds)
    assert "Mul_10" in fix.text
    assert all(np.isfinite(output).all() for output in onnxscope.run(graph, kept).outputs.values())


def test_channels_last_is_repaired_where_every_axis_is_dynamic():
    fix = only_finding(*case_files("channels_last")).fix

    assert (fix.kind, list(fix.edits[0].arguments["order"])) == ("repair", [0, 3, 1, 2])


def test_a_result_that_float16_cannot_hold_has_no_repair():
    model = parse("(float16[2] x) => (y) { y = Mul(x, x) }")

    assert only_finding(model, {"x": np.float16([300, 1])}).fix.kind != "repair"
