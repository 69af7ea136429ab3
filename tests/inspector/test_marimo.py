"""The widget in a real marimo editor, which puts it in a shadow root."""

import secrets
import sys

import pytest
from playwright.sync_api import expect

from tests.inspector.browsers import Screen
from tests.inspector.servers import free_port, running_server
from tests.support.models import export_path

pytestmark = pytest.mark.browser

BERT = export_path("bert_swapped_inputs")
GATHER = "/embeddings/token_type_embeddings/Gather"
NOTEBOOK = f"""import marimo

app = marimo.App(width="full")


@app.cell
def _():
    import marimo as mo
    import onnxscope

    files = {str(BERT)!r}, {str(BERT.with_suffix(".inputs.npz"))!r}
    view = mo.ui.anywidget(onnxscope.inspect(*files, height=600))
    view
    return mo, view


@app.cell
def _(mo, view):
    mo.md(f"Selected: `{{view.selection}}`")
    return
"""
SETTINGS = '[runtime]\nauto_instantiate = true\n[display]\ntheme = "dark"\n'


@pytest.fixture
def address(tmp_path):
    notebook, settings = tmp_path / "notebook.py", tmp_path / "marimo" / "marimo.toml"
    notebook.write_text(NOTEBOOK)
    settings.parent.mkdir()
    settings.write_text(SETTINGS)
    port, token = free_port(), secrets.token_hex(16)
    command = [sys.executable, "-m", "marimo", "edit", notebook, "--headless", "--no-sandbox"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--token-password={token}"]
    command += ["--skip-update-check"]
    homes = dict.fromkeys(["XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"], tmp_path)
    with running_server(command, port, tmp_path, homes | {"MARIMO_SKIP_UPDATE_CHECK": 1}):
        yield f"http://127.0.0.1:{port}/?access_token={token}"


def test_the_inspector_in_marimo(address, new_page):
    page = new_page(height=1000)
    page.goto(address)
    screen = Screen(page)
    screen.root.scroll_into_view_if_needed()
    expect(screen(".finding-message").first).to_contain_text("outside a table")
    assert screen.is_in_view(GATHER)
    expect(screen.root).to_have_attribute("data-theme", "dark")
    expect(screen(".outline").first).to_have_css("outline-style", "none")

    screen.search("/embeddings/word_embeddings/Gather")
    expect(page.locator(".markdown")).to_have_text("Selected: /embeddings/word_embeddings/Gather")

    page.keyboard.press("v")
    screen(".drawer").get_by_text("Heatmap", exact=True).click()
    expect(screen(".heatmaplayer image")).to_be_visible()
    screen(".nsewdrag").click(force=True)
    expect(screen(".trace-source")).to_contain_text("word_embeddings.weight")
