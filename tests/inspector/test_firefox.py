"""The offline page works in a second browser engine."""

import os
import shutil

import pytest

import onnxscope
from tests.inspector.firefox import ENTER, firefox
from tests.support.models import export_inputs, export_path

pytestmark = pytest.mark.browser

GATHER = "/embeddings/token_type_embeddings/Gather"


@pytest.fixture
def tab(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Firefox is not installed.")
    with firefox(program, tmp_path / "profile") as opened:
        yield opened


def test_a_page_opens_on_its_finding_and_answers_clicks_and_keys(tab, tmp_path):
    name = "bert_swapped_inputs"
    report = onnxscope.diagnose(export_path(name), export_inputs(name))

    tab.open(onnxscope.save(report, tmp_path / "a.html"))

    tab.wait_for("$('.onnxscope[data-ready]') && $('.item.is-selected')?.getBBox().width")
    assert tab.evaluate("$('.finding-message').textContent") == report.findings[0].message
    assert tab.evaluate("$('.item.is-selected').dataset.id") == GATHER
    assert tab.evaluate("getComputedStyle($('.frame')).display") == "grid"

    tab.click('.item[data-id="attention_mask"]')
    tab.wait_for("$('.details-head .full-name').textContent === 'attention_mask'")
    tab.type(f"/word_embeddings/Gather{ENTER}")
    tab.wait_for("$('.item.is-selected')?.dataset.id === '/embeddings/word_embeddings/Gather'")
    tab.type("v")
    tab.wait_for("$('.plot .hm image')?.getBoundingClientRect().width > 100")

    assert tab.evaluate("$('.notice[data-tone=error]')?.textContent") is None
    assert tab.problems == []
