"""Drives Debian's Firefox over WebDriver BiDi. Playwright needs a patched build of its own."""

import json
import subprocess
import time
from contextlib import closing, contextmanager
from itertools import count

import websocket

from tests.inspector.browsers import PATIENCE_MS

ENTER = "\ue007"
# With no way to resolve a name, neither the page nor Firefox itself can reach outside.
PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0, "fission.autostart": False}


class Firefox:
    """One tab. `problems` collects its console errors and uncaught exceptions."""

    def __init__(self, socket):
        self.socket, self.ids, self.problems = socket, count(), []
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        id = next(self.ids)
        self.socket.send(json.dumps({"id": id, "method": method, "params": params}))
        while (message := json.loads(self.socket.recv())).get("id") != id:
            if message.get("params", {}).get("level") == "error":
                self.problems.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, path):
        size = {"width": 1280, "height": 720}
        self.call("browsingContext.setViewport", context=self.context, viewport=size)
        self.call(
            "browsingContext.navigate", context=self.context, url=path.as_uri(), wait="complete"
        )

    def evaluate(self, expression):
        """The value of JavaScript in which `$` is `querySelector`."""
        script = f"JSON.stringify((($) => {expression})((s) => document.querySelector(s)) ?? null)"
        target = {"context": self.context}
        reply = self.call("script.evaluate", expression=script, target=target, awaitPromise=False)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def wait_for(self, expression):
        return _eventually(lambda: self.evaluate(expression), expression)

    def click(self, selector):
        box = self.wait_for(f"$({json.dumps(selector)})?.getBoundingClientRect()")
        center = {"x": int(box["x"] + box["width"] / 2), "y": int(box["y"] + box["height"] / 2)}
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        self._perform("pointer", [{"type": "pointerMove", **center}, *presses])

    def type(self, text):
        kinds = ("keyDown", "keyUp")
        self._perform("key", [{"type": kind, "value": key} for key in text for kind in kinds])

    def _perform(self, device, actions):
        source = {"type": device, "id": device, "actions": actions}
        self.call("input.performActions", context=self.context, actions=[source])


def _eventually(probe, what):
    deadline = time.monotonic() + PATIENCE_MS / 1000
    while not (found := probe()):
        assert time.monotonic() < deadline, f"Firefox never had: {what}"
        time.sleep(0.1)
    return found


@contextmanager
def firefox(program, profile):
    profile.mkdir()
    lines = (f"user_pref({json.dumps(k)}, {json.dumps(v)});\n" for k, v in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--no-remote", "--profile", profile]
    announced = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen([*command, "--remote-debugging-port", "0"]) as process:
        try:
            server = json.loads(
                _eventually(lambda: announced.exists() and announced.read_text(), "a BiDi port")
            )
            socket = websocket.create_connection(
                f"ws://127.0.0.1:{server['ws_port']}/session",
                timeout=PATIENCE_MS / 1000,
                suppress_origin=True,
                http_no_proxy=["127.0.0.1"],
            )
            with closing(socket):
                yield Firefox(socket)
        finally:
            process.terminate()
