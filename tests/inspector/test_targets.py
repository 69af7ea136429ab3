import pytest
from playwright.sync_api import expect

import onnxscope
from tests.support.models import export_path

pytestmark = pytest.mark.browser

MOD = "/encoder/layers.0/self_attn/Mod"


def pick(screen, name):
    screen.root.get_by_label("Target", exact=True).select_option(label=name)


def marked(screen):
    return screen.app('Object.keys(app.overlays.entries.find((o) => o.id === "blockers").nodes)')


@pytest.mark.parametrize("opener", ["open_live", "open_page"])
def test_picking_a_target_marks_and_lists_its_blockers(request, opener):
    screen = request.getfixturevalue(opener)(onnxscope.load(export_path("transformer_encoder")))

    pick(screen, "barracuda")
    expect(screen(".blocker")).to_have_count(1)
    expect(screen(".blocker")).to_contain_text("Mod is missing")
    expect(screen(".target")).to_contain_text("2022-03-25")
    assert marked(screen) == [MOD]

    screen(".blocker button").click()
    expect(screen.item(MOD)).to_contain_text("missing")
    assert screen.app("app.selection.id") == MOD

    pick(screen, "tract")
    expect(screen(".target")).to_contain_text("No blocker found")
    assert marked(screen) == []


def test_a_page_of_a_large_model_says_how_to_get_its_targets(open_page, monkeypatch):
    monkeypatch.setattr("onnxscope.inspector.features.targets._MOST_NODES_UNASKED", 10)

    screen = open_page(onnxscope.load(export_path("unet")))

    expect(screen("[data-section=target]")).to_contain_text("onnxscope.check(model, target=")


def test_a_check_opens_on_its_first_blocker_and_gives_its_checklist(open_page):
    result = onnxscope.check(export_path("albert_unsqueeze"), target="burn-0.13.2")
    screen = open_page(result)

    expect(screen(".blocker")).to_have_count(len(result.blockers))
    expect(screen(".blocker").first).to_contain_text("no shape rule for Gather")
    assert screen.app("app.selection.id") == "/albert/embeddings/Unsqueeze"
    with screen.page.expect_download() as download:
        screen.button("Save a checklist").click()
    assert download.value.path().read_text(encoding="utf-8") == result.checklist()
