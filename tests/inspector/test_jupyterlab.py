import re

import pytest
from playwright.sync_api import expect

from tests.support.models import export_path

pytestmark = pytest.mark.browser

BERT = export_path("bert_swapped_inputs")
OPEN_BERT = f"import onnxscope\nfiles = {str(BERT)!r}, {str(BERT.with_suffix('.inputs.npz'))!r}"
GATHER = "/embeddings/token_type_embeddings/Gather"


def test_the_inspector_in_jupyterlab(lab):
    """One long visit, since starting JupyterLab and a kernel is most of the cost."""
    release = lab.folder / "release"
    lab.run_all(
        f"{OPEN_BERT}\nview = onnxscope.inspect(onnxscope.diagnose(*files), height=600)\nview",
        "debugger = onnxscope.Debugger(*files)\nonnxscope.inspect(debugger, height=300)",
        f"import os, time\nwhile not os.path.exists({str(release)!r}): time.sleep(0.05)",
    )

    # The answer shows, and the graph can be explored, while the kernel is still busy.
    screen, second = lab.inspector(0), lab.inspector(1)
    screen.root.scroll_into_view_if_needed()
    expect(screen(".finding-message").first).to_contain_text("outside a table")
    assert screen.is_in_view(GATHER)
    screen.search("pooler tanh")
    expect(screen(".details-head h2")).to_contain_text("Tanh")
    release.touch()

    cells = lab.page.locator(".jp-Notebook .jp-Cell").count()
    screen.page.keyboard.press("b")
    lab.wait_until("view.selection == '/pooler/activation/Tanh'")
    assert lab.page.locator(".jp-Notebook .jp-Cell").count() == cells
    lab.execute("view.selection = '/embeddings/word_embeddings/Gather'")
    expect(screen(".details-head h2")).to_have_text("Gather")

    screen("[data-section=Outputs] .show-values").click()
    expect(screen(".heatmaplayer image")).to_be_visible()
    screen(".nsewdrag").click(force=True)
    expect(screen(".trace-source")).to_contain_text("word_embeddings.weight")

    lab.execute("debugger.run_to('/embeddings/word_embeddings/Gather')")
    expect(second(".debug-status")).to_contain_text("word_embeddings/Gather")

    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(screen.root).to_have_attribute("data-theme", "dark")

    saved = lab.save()
    assert "_structure" in saved
    assert len(saved) < 400_000  # No plotly.js, and no values.

    # Reopened without its kernel, it still shows the answer, and says why it has no values.
    lab.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    lab.page.reload()
    screen = lab.inspector(0)
    screen.root.scroll_into_view_if_needed()
    expect(screen(".finding-message").first).to_contain_text("outside a table")
    expect(screen.root).to_contain_text(re.compile("run this cell again", re.IGNORECASE))


def test_the_inspector_in_notebook_7(lab, problems):
    lab.run_all(f"{OPEN_BERT}\nview = onnxscope.inspect(*files)\nview", app="notebooks")
    screen = lab.inspector()
    screen.root.scroll_into_view_if_needed()
    expect(screen(".finding-message").first).to_contain_text("outside a table")
    assert screen.is_in_view(GATHER)

    # At full screen, the inspector fills the window, and the plain wheel pans the graph.
    toggle, small = screen.button("Full screen"), screen.root.bounding_box()
    toggle.click()
    expect(toggle).to_have_attribute("aria-pressed", "true")
    expect(screen.root).to_have_js_property("clientHeight", lab.page.viewport_size["height"])
    screen(".show-values").first.click()
    screen.root.get_by_role("tab", name="Heatmap").click()
    expect(screen(".heatmaplayer image")).to_be_visible()
    top = screen.app("app.graph.viewport.y")
    screen(".graph").hover()
    lab.page.mouse.wheel(0, 60)
    screen.wait_for("app.graph.viewport.y < argument", top)
    toggle.click()
    expect(toggle).to_have_attribute("aria-pressed", "false")
    expect(screen.root).to_have_js_property("offsetHeight", small["height"])

    screen.search("pooler tanh")
    lab.wait_until("view.selection == '/pooler/activation/Tanh'")
    # Notebook logs errors of its own as it starts, with no inspector in it too. Our code is a blob.
    problems[:] = [p for p in problems if "/static/notebook/" not in p or "blob:" in p]


def test_keys_stay_with_the_inspector_and_reruns_do_not_grow_the_notebook(lab):
    lab.run_all(
        f"{OPEN_BERT}\nrun = onnxscope.run(*files)",
        "view = onnxscope.inspect(run, height=600)\nview",
    )
    screen, keyboard = lab.inspector(), lab.page.keyboard
    cells = lab.page.locator(".jp-Notebook .jp-Cell")
    screen.root.scroll_into_view_if_needed()
    before = cells.count()

    def d_twice_stays_inside():
        assert screen.app("app.element.contains(document.activeElement)")
        keyboard.type("dd")
        assert cells.count() == before

    screen.show_values("/embeddings/word_embeddings/Gather_output_0", "heatmap")
    expect(screen(".heatmaplayer image")).to_be_visible()
    cells.nth(1).locator(".jp-InputPrompt").click()
    screen(".nsewdrag").click(force=True)
    d_twice_stays_inside()
    expect(screen(".trace-source")).to_be_visible()
    expect(screen(".shapelayer path")).to_have_count(1)
    screen.app("app.notices.show('A notice', { tone: 'warning' })")
    screen.button("Dismiss").click()
    d_twice_stays_inside()
    menu = screen.root.get_by_label(re.compile("Colou?r by"))
    menu.press("ArrowDown")
    screen.wait_for("app.overlayId !== 'op'")
    expect(menu).to_be_focused()
    target = screen.root.get_by_label("Target", exact=True)
    target.press("ArrowDown")
    expect(screen.button("Save a checklist")).to_be_attached()
    expect(target).to_be_focused()

    screen.root.get_by_label("rows").select_option(index=0)
    box = screen.root.get_by_label("Index of axis 1")
    box.fill("3")
    box.press("Enter")
    screen.wait_for("app.element.querySelector('.plot')?.data?.[0].customdata[0][0][1] === 3")
    expect(box).to_be_focused()

    def is_saved(response):
        return response.request.method == "PUT" and lab.path.name in response.url

    with lab.page.expect_response(is_saved):
        keyboard.press("Control+s")
    size = len(lab.path.read_text(encoding="utf-8"))
    assert size > 100_000

    def run_again():
        screen.root.evaluate("root => root.classList.add('is-old')")
        lab.command("notebook:run-all-cells")
        expect(lab.page.locator(".is-old")).to_have_count(0)
        lab.inspector()

    lab.execute("first = view")
    run_again()
    lab.wait_until("first._code == ''")
    assert len(lab.save()) < size + 10_000
    lab.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    lab.wait_until("True")
    run_again()
    assert len(lab.save()) < size + 20_000
