"""The list of a recording's calls, in each of the three hosts."""

import contextlib
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.programs import PASTS, decode, decoder, lookup, session_of


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    first, second = (
        session_of(decoder(), folder / "lm.onnx"),
        session_of(lookup(), folder / "t.onnx"),
    )
    with onnxscope.record() as recording:
        decode(first, steps=3)
        for ids in ([1], [12]):
            with contextlib.suppress(Exception):
                second.run(None, {"ids": np.array(ids)})
    return recording


def open_call(screen, name):
    screen.button(name).click()
    expect(screen.button(name)).to_have_attribute("aria-pressed", "true")
    expect(screen.root).to_have_attribute("data-ready", "true")


def test_it_opens_on_the_fault_and_a_click_opens_any_other_call(open_live, recording):
    screen = open_live(recording)
    expect(screen(".called-model h4")).to_have_text(["lm.onnx3 calls", "t.onnx2 calls"])
    expect(screen(".finding-message")).to_contain_text("index 12")

    open_call(screen, "Step 0 of t.onnx: ran")
    expect(screen(".finding")).to_have_count(0)
    expect(screen(".call-finding")).to_contain_text("step 1index 12")

    open_call(screen, "Step 2 of lm.onnx: ran")
    assert screen.app("app.model.tensor(argument).observed.shape", PASTS[0]) == [1, 1, 4, 8]
    np.testing.assert_array_equal(screen.widget.subject.read("position_ids"), [[4]])

    screen.app("app.select(argument)", PASTS[0])
    screen(".details-panel .call-link").first.click()
    expect(screen.button("Step 1 of lm.onnx: ran")).to_have_attribute("aria-pressed", "true")
    assert screen.app("app.selection.id") == PASTS[0]


def test_what_is_saved_from_the_screen_has_every_call(recording, tmp_path):
    view = onnxscope.inspect(recording)
    view.subject.answer("calls", "open", {"index": 1})

    snapshot = onnxscope.load_snapshot(onnxscope.save(view, tmp_path / "a.onnxscope"))

    assert (snapshot.graph.name, len(snapshot.recording.calls)) == ("lm.onnx", 5)
    assert onnxscope.inspect(snapshot).subject.features["calls"].state()["open"] == 1


def test_a_served_snapshot_opens_the_calls_of_each_model(open_served, recording, tmp_path):
    screen = open_served(onnxscope.save(recording, tmp_path / "a.onnxscope"))

    open_call(screen, "Step 1 of lm.onnx: ran")

    assert screen.app("app.model.tensor(argument).observed.shape", PASTS[0]) == [1, 1, 3, 8]


def test_a_page_lists_the_calls_and_holds_the_one_at_fault(open_page, recording):
    screen = open_page(recording)

    expect(screen(".finding-message")).to_contain_text("index 12")
    expect(screen.button("Step 0 of lm.onnx: ran")).to_be_disabled()


def test_the_magic_and_a_change_of_model_in_jupyterlab(lab, recording):
    onnxscope.save(recording, lab.folder / "calls.onnxscope")
    lab.run_all(
        f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r})\n"
        "from tests.support.programs import lookup, session_of\n%load_ext onnxscope",
        # Run All would stop at a cell that fails.
        """_ = get_ipython().run_cell("session_of(lookup()).run(None, {'ids': [11]})")""",
        "%onnxscope",
        "%onnxscope 'calls.onnxscope'",
    )
    expect(lab.inspector(0)(".finding-message")).to_contain_text("index 11")
    screen = lab.inspector(1)

    open_call(screen, "Step 2 of lm.onnx: ran")

    assert screen.app("app.model.tensor(argument).observed.shape", PASTS[0]) == [1, 1, 4, 8]
