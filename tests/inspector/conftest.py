"""Browser fixtures. A console error, an outside request or an error notice fails the test."""

import os
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

import onnxscope
from tests.inspector.browsers import CHROMIUM_FLAGS, PATIENCE_MS, Screen, connect, watch
from tests.inspector.jupyter import Lab, jupyter_server
from tests.inspector.servers import serving

expect.set_options(timeout=PATIENCE_MS)


# Not for the session: Playwright's event loop would break later tests that run notebooks.
@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def problems():
    """What has gone wrong in the test's pages. Clear it after an error that is expected."""
    return []


@pytest.fixture
def servers():
    """They end after the test's pages, where a request that was cut off would be an error."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_page(browser, problems, servers):
    pages = []

    def make(width=1400, height=860, **options):
        pages.append(browser.new_page(viewport={"width": width, "height": height}, **options))
        watch(pages[-1], problems)
        return pages[-1]

    yield make
    for page in pages:
        problems += page.locator(".onnxscope .notice[data-tone=error]").all_inner_texts()
        page.context.close()
    assert problems == []


@pytest.fixture
def open_page(new_page, tmp_path):
    """Save results as an offline page and open it, or open a page that is already saved."""

    def open_(results, *, budget=None, **options):
        is_page = isinstance(results, os.PathLike) and results.suffix == ".html"
        path = results if is_page else onnxscope.save(results, tmp_path / "a.html", budget=budget)
        page = new_page(**options)
        page.goto(path.as_uri())
        return Screen(page)

    return open_


@pytest.fixture
def open_live(new_page):
    """`inspect(*results)` in a page that talks to the widget, without Jupyter's start-up time."""
    return lambda *results, **options: connect(new_page(**options), onnxscope.inspect(*results))


@pytest.fixture
def open_served(new_page, servers):
    """Start `onnxscope` with these words, and open the address that it prints."""

    def open_(*words):
        _, url = servers.enter_context(serving(*words))
        page = new_page()
        page.goto(url)
        return Screen(page)

    return open_


@pytest.fixture(scope="module")
def lab_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with jupyter_server(folder) as (address, token):
        yield address, token, folder


@pytest.fixture
def lab(lab_server, new_page):
    return Lab(new_page(height=1000), *lab_server)
