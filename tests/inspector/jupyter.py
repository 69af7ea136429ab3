"""A real JupyterLab and Notebook 7, on the loopback address, with temporary settings."""

import json
import secrets
import sys
import time
from contextlib import contextmanager

import nbformat

from tests.inspector.browsers import PATIENCE_MS, Screen
from tests.inspector.servers import free_port, running_server

_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false"},
    "@jupyter-widgets/jupyterlab-manager/plugin": {"saveState": True},
}


# The status light says "idle" before there is a kernel, and Run All then asks for one.
_KERNEL_IS_IDLE = """() => {
    const context = window.jupyterapp?.shell.currentWidget?.sessionContext;
    return context?.isReady && context.session?.kernel?.status === "idle";
}"""


class Lab:
    def __init__(self, page, address, token, folder):
        self.page, self.address, self.token, self.folder = page, address, token, folder
        self.path = None

    def run_all(self, *cells, app="lab/tree"):
        """Open a new notebook with these cells, and start Run All without waiting for it.

        `app` is "notebooks" for Notebook 7, which the same server serves.
        """
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        notebook = nbformat.v4.new_notebook(metadata={"kernelspec": kernel})
        notebook.cells = [nbformat.v4.new_code_cell(cell) for cell in cells]
        self.path = self.folder / f"notebook-{secrets.token_hex(4)}.ipynb"
        nbformat.write(notebook, self.path)
        self.page.goto(f"{self.address}/{app}/{self.path.name}?reset&token={self.token}")
        self.page.wait_for_function(_KERNEL_IS_IDLE)
        if app == "lab/tree":
            self.command("application:toggle-left-area")
        self.command("notebook:run-all-cells")

    def command(self, name, **arguments):
        script = "([name, args]) => { window.jupyterapp.commands.execute(name, args); }"
        self.page.evaluate(script, [name, arguments])

    def inspector(self, number=0):
        # A kernel that is busy or gone infers no shapes.
        root = self.page.locator(".onnxscope").nth(number)
        return Screen(self.page, root, waits_for_shapes=False)

    def execute(self, code):
        """Run code in the notebook's kernel, and return what it printed."""
        script = """async (code) => {
            const { kernel } = window.jupyterapp.shell.currentWidget.sessionContext.session;
            const future = kernel.requestExecute({ code });
            let printed = "";
            future.onIOPub = ({ content }) => { printed += content.text ?? content.evalue ?? ""; };
            await future.done;
            return printed.trim();
        }"""
        return self.page.evaluate(script, code)

    def wait_until(self, condition):
        """The browser holds a widget's changes back while the kernel is busy."""
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while self.execute(f"print({condition})") != "True":
            assert time.monotonic() < deadline, condition

    def save(self):
        """Save the notebook with its widget state, and return the file's text."""
        self.page.evaluate("window.jupyterapp.shell.currentWidget.context.save()")
        return self.path.read_text(encoding="utf-8")


@contextmanager
def jupyter_server(folder):
    """Yield its address and token."""
    port = free_port()
    for name, values in _SETTINGS.items():
        file = folder / "settings" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    homes = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    token = secrets.token_hex(16)
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"),
        *("--ip=127.0.0.1", f"--port={port}", f"--ServerApp.root_dir={folder}"),
        *(f"--IdentityProvider.token={token}", "--expose-app-in-browser"),
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LanguageServerManager.autodetect=False",
    ]
    with running_server(command, port, folder, {n: folder / home for n, home in homes.items()}):
        yield f"http://127.0.0.1:{port}", token
