"""The timeline of a generation, and a trace that crosses into an earlier step."""

import pytest
from playwright.sync_api import expect

import onnxscope
from tests.generation.exports import PROMPT, exported


@pytest.fixture(scope="module")
def generation():
    return onnxscope.generate(exported("clamped_positions"), PROMPT, 16, exported())


def test_it_opens_on_the_bad_step_and_a_click_opens_another(open_live, generation):
    screen = open_live(generation)
    steps = screen(".timeline-step")
    expect(screen(".timeline-token")).to_have_text(list(map(str, generation.tokens)))
    expect(steps.nth(12)).to_have_attribute("aria-pressed", "true")
    expect(screen(".finding-message")).to_contain_text("turns 16 into 15")
    good, bad = (steps.nth(n).locator("[data-series=reference_error]") for n in (11, 12))
    assert bad.bounding_box()["height"] > 3 * good.bounding_box()["height"]

    steps.nth(3).click()

    expect(steps.nth(3)).to_have_attribute("aria-pressed", "true")
    expect(screen(".finding")).to_have_count(0)
    assert screen.widget.subject.read("position_ids").tolist() == [[7]]


def test_a_trace_crosses_into_the_step_that_made_a_cached_element(open_live, generation):
    screen = open_live(generation)
    cell = {"key": "present.0.value", "index": [0, 1, 7, 2]}  # Position 7 came in step 3.
    screen.app("app.emit('cell', argument)", cell)
    expect(screen(".trace-source")).to_contain_text("past_key_values.0.value[0, 1, 7, 2]")

    screen.button("Follow into step 3").click()

    expect(screen(".timeline-step").nth(3)).to_have_attribute("aria-pressed", "true")
    expect(screen(".hop").last).to_contain_text("present.0.value[0, 1, 7, 2]")
    expect(screen(".hops")).to_contain_text("MatMul")
    screen(".timeline-step").nth(4).click()
    expect(screen(".hop")).to_have_count(0)


def test_a_page_shows_every_step_and_holds_the_bad_one(open_page, generation):
    screen = open_page(generation)
    expect(screen(".timeline-step")).to_have_count(16)
    expect(screen(".timeline-step[data-tone=error]")).to_contain_text("12")
    expect(screen(".timeline-step").first).to_be_disabled()
