"""Time from process start to a drawn graph, beside Netron and Model Explorer.

    python -m benchmarks.viewer --peer-python PYTHON [MODEL ...]

The peers' interpreter needs netron, ai-edge-model-explorer and model-explorer-onnx, and no
PyTorch, which Model Explorer would import. Chromium is already running when the clock starts,
with an empty cache. Servers listen on 127.0.0.1, and neither they nor the pages reach further.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from urllib.parse import quote

from playwright.sync_api import Error, Page, sync_playwright

from benchmarks.models import model_path
from tests.inspector.browsers import CHROMIUM_FLAGS, OUTSIDE
from tests.inspector.servers import free_port, is_listening

LIVE, PAGE, NETRON, EXPLORER = "onnxscope MODEL", "onnxscope view", "Netron", "Model Explorer"
DRAWN = "the graph is drawn"

# For each viewer, a script to run before its page's own, and an expression that says "drawn".
SIGNS = {
    **dict.fromkeys([LIVE, PAGE], ("", "document.querySelector('.onnxscope .item')")),
    NETRON: (
        "document.cookie = 'consent=1'",
        "document.body?.classList.contains('default') && document.querySelector('#canvas .node')",
    ),
    # Its nodes are WebGL instances.
    EXPLORER: (
        """const gl = WebGL2RenderingContext.prototype;
        for (const call of ['drawArraysInstanced', 'drawElementsInstanced']) {
            const original = gl[call];
            gl[call] = function (...given) {
                window.hasInstances ||= given.at(-1) > 0;
                return original.apply(this, given);
            };
        }""",
        "window.hasInstances",
    ),
}
# Netron forbids eval, so the page reports through the console, once the frame is out.
REPORT = """{before};
const polling = setInterval(() => {{
    if (!({drawn})) return;
    clearInterval(polling);
    requestAnimationFrame(() => setTimeout(() => console.log({message!r})));
}}, 20);"""

STAY_LOCAL = """
import sys
def refuse_other_hosts(event, details):
    host = {"socket.getaddrinfo": lambda: details[0], "socket.connect": lambda: details[1][0]}
    if event in host and host[event]() != "127.0.0.1":
        raise OSError("The benchmark stays on this machine.")
sys.addaudithook(refuse_other_hosts)
"""
SERVERS = {
    NETRON: "import netron; netron.main()",
    # It has no flag against looking online for a newer release.
    EXPLORER: "from model_explorer import cmdline, server\n"
    "server._check_new_version = lambda *_: {'version': ''}\ncmdline.main()",
}


@contextmanager
def fresh_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        flags = [*CHROMIUM_FLAGS, "--enable-unsafe-swiftshader"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.route(OUTSIDE, lambda route: route.abort())
        page.wait_for_timeout(2000)  # The browser is still starting.
        try:
            yield page
        finally:
            browser.close()


@contextmanager
def started(viewer: str, model: Path, peer_python: str) -> Iterator[str]:
    """Start a viewer, and yield its page's address as soon as that can be opened."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": environment}
    if viewer == PAGE:
        page = model.with_suffix(".html")
        command = [sys.executable, "-m", "onnxscope", "view", model, "--output", page]
        subprocess.run(command, check=True, **quiet)
        yield page.as_uri()
        return
    if viewer == LIVE:
        command = [sys.executable, "-m", "onnxscope", model, "--no-browser"]
        with subprocess.Popen(command, **quiet | {"stdout": subprocess.PIPE}, text=True) as server:
            try:
                yield next(line for line in server.stdout if line.startswith("http://")).strip()
            finally:
                server.kill()
        return
    port = free_port()
    words, query = [model, "--host", "127.0.0.1", "--port", str(port)], ""
    if viewer == EXPLORER:
        words += ["--extensions=model_explorer_onnx", "--no_open_in_browser"]
        query = "?data=" + quote(json.dumps({"models": [{"url": str(model)}]}))
    server = subprocess.Popen([peer_python, "-c", STAY_LOCAL + SERVERS[viewer], *words], **quiet)
    try:
        while not is_listening(port):
            if server.poll() is not None:
                raise SystemExit(f"{viewer} did not start. Is it installed for --peer-python?")
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}/{query}"
    finally:
        server.kill()
        server.wait()


def seconds_to_draw(viewer: str, model: Path, peer_python: str, limit: float) -> float | None:
    before, drawn = SIGNS[viewer]
    with fresh_page() as page:
        page.add_init_script(REPORT.format(before=before, drawn=drawn, message=DRAWN))
        start = time.monotonic()
        try:
            with (
                started(viewer, model, peer_python) as address,
                page.expect_console_message(
                    lambda m: m.text == DRAWN, timeout=1000 * limit
                ) as seen,
            ):
                page.goto(address, wait_until="commit")
                seen.value  # noqa: B018  (It waits, while the server is still up.)
                return time.monotonic() - start
        except Error:  # It timed out, or the page crashed.
            return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", default=["minilm", "piper", "llama80"])
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--runs", type=int, default=3, help="a failure is not repeated")
    parser.add_argument("--limit", type=float, default=60, help="seconds for one page to draw")
    parser.add_argument("--without", action="append", default=[], choices=list(SERVERS))
    arguments = parser.parse_args()

    for name in arguments.models:
        times: dict[str, list[float | None]] = {v: [] for v in SIGNS if v not in arguments.without}
        with tempfile.TemporaryDirectory() as folder:
            # Netron does not serve a link that leaves its folder, as the model cache's do.
            model = Path(shutil.copy(model_path(name), Path(folder) / f"{name}.onnx"))
            for _ in range(arguments.runs):
                for viewer, seen in times.items():
                    if None not in seen:
                        peer, limit = arguments.peer_python, arguments.limit
                        seen.append(seconds_to_draw(viewer, model, peer, limit))
        medians = {v: None if None in seen else median(seen) for v, seen in times.items()}
        for viewer, seconds in medians.items():
            result = f"{seconds:5.1f} s" if seconds else f"nothing in {arguments.limit:g} s"
            for ours in (LIVE, PAGE) if viewer in SERVERS and seconds else ():
                result += f"   {ours} takes {medians[ours] / seconds:.2f}x" if medians[ours] else ""
            print(f"{name:10} {viewer:16} {result}", flush=True)


if __name__ == "__main__":
    main()
