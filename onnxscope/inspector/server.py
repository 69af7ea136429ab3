"""The inspector as a web server for one user, on this machine alone."""

import hmac
import json
import queue
import re
import secrets
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.inspector import packing
from onnxscope.inspector.page import served_page
from onnxscope.inspector.state import state_of
from onnxscope.inspector.structure import structure_of
from onnxscope.inspector.subject import Subject

_ADDRESS = "127.0.0.1"
# Another site can point its own name at this address, but cannot make a browser send these names.
# The port is free, since ssh and editors forward ours under another number.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d{1,5})?")
_MOST_REQUEST_BYTES = 16_000_000  # The longest request is an override, typed as JSON.
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class LiveServer(ThreadingTCPServer):
    """Serves one subject at `url`: its page, and answers to that page's requests. It reads no path.

    Threads take the connections, and the thread that calls `serve` does all the work, one job
    at a time, as a notebook's kernel does. So a subject needs no locks, and Ctrl-C stops a run.
    """

    daemon_threads = True
    allow_reuse_address = sys.platform != "win32"  # There it would let two servers share a port.
    request_queue_size = 64

    def __init__(self, subject: Subject, port: int = 0) -> None:
        try:
            super().__init__((_ADDRESS, port), _Handler)
        except (OSError, OverflowError) as error:
            raise OnnxscopeError(
                f"Cannot listen on port {port}: {getattr(error, 'strerror', error)}. "
                "Choose another, or leave --port out to get a free one."
            ) from None
        self.home = f"/{secrets.token_urlsafe(24)}/"
        self.url = f"http://{_ADDRESS}:{self.server_address[1]}{self.home}"
        self._subject = subject
        self._take_structure()
        self._jobs: queue.SimpleQueue[tuple[Callable[[], bytes], Future[bytes]]]
        self._jobs = queue.SimpleQueue()
        self._revision = 0
        self._is_interrupted = False
        subject.on_change = self._count_change

    def serve(self, on_ready: Callable[[], object]) -> None:
        """Answer the browser until Ctrl-C. Call it from the main thread."""
        earlier = signal.signal(signal.SIGINT, self._interrupt)
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()
        try:
            on_ready()
            # A run that is interrupted returns what it has, so the exception may not get here.
            while not self._is_interrupted:
                self._work()
        except KeyboardInterrupt:
            pass
        finally:
            signal.signal(signal.SIGINT, earlier)
            self.shutdown()
            self.server_close()

    def in_turn(self, job: Callable[[], bytes]) -> bytes:
        """Have the serving thread do a job, and wait for it."""
        done = Future[bytes]()
        self._jobs.put((job, done))
        return done.result()

    def page(self) -> bytes:
        state = packing.pack({**state_of(self._subject), "revision": self._revision})
        text = served_page(self._subject, self._structure, state)
        return text.encode(errors="xmlcharrefreplace")

    def answer(self, message: dict[str, Any]) -> bytes:
        """A line of JSON, then its buffers. It has the state too, if the page's is out of date."""
        reply, buffers = self._subject.reply(message) if "method" in message else ({}, [])
        if message.get("revision") != self._revision:
            reply["state"] = {**state_of(self._subject), "revision": self._revision}
        reply["sizes"] = list(map(len, buffers))
        return b"".join([json.dumps(reply, allow_nan=False).encode(), b"\n", *buffers])

    def handle_error(self, request: Any, client_address: Any) -> None:
        # A tab that is closed or reloaded hangs up, which is no news.
        if not isinstance(sys.exception(), ConnectionError | CancelledError):
            super().handle_error(request, client_address)

    def _work(self) -> None:
        try:
            job, done = self._jobs.get(timeout=0.5)  # On Windows, Ctrl-C ends no untimed wait.
        except queue.Empty:
            return
        try:
            done.set_result(job())
        except Exception as error:  # The connection's thread prints it.
            done.set_exception(error)
        finally:
            done.cancel()

    def _take_structure(self) -> None:
        structure = structure_of(self._subject.graph, hide_weights=self._subject.hide_weights)
        self._structure, self._drawing = packing.pack(structure), self._subject.drawing

    def _count_change(self) -> None:
        self._revision += 1
        if self._drawing != self._subject.drawing:
            self._take_structure()

    def _interrupt(self, *_: object) -> None:
        self._is_interrupted = True
        raise KeyboardInterrupt


class _Handler(BaseHTTPRequestHandler):
    server: LiveServer
    timeout = 60  # For a connection that sends nothing.

    def do_GET(self) -> None:
        if self._admits():
            self._send(self.server.in_turn(self.server.page), "text/html; charset=utf-8")

    def do_POST(self) -> None:
        if self._admits() and (message := self._message()) is not None:
            body = self.server.in_turn(lambda: self.server.answer(message))
            self._send(body, "application/octet-stream")

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing is logged, since each line would hold the token."""

    def _admits(self) -> bool:
        host = self.headers.get("Host", "")
        path = self.path.partition("?")[0].removesuffix("/") + "/"
        if not _LOCAL_HOST.fullmatch(host):
            reason = "This server answers only to 127.0.0.1 and localhost."
        elif self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            reason = "This server answers only its own page."
        elif not hmac.compare_digest(path.encode(), self.server.home.encode()):
            reason = "Open the whole address that onnxscope printed. It changes with each start."
        else:
            return True
        self._refuse(HTTPStatus.FORBIDDEN, reason)
        return False

    def _message(self) -> dict[str, Any] | None:
        try:
            length = int(self.headers.get("Content-Length", ""))
            if not 0 <= length <= _MOST_REQUEST_BYTES:
                self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "A request is at most 16 MB.")
                return None
            message = json.loads(self.rfile.read(length))
        except (ValueError, RecursionError):
            message = None
        if isinstance(message, dict):
            return message
        self._refuse(HTTPStatus.BAD_REQUEST, "A request is one JSON object.")
        return None

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._send(reason.encode(), "text/plain; charset=utf-8", status)

    def _send(self, body: bytes, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": kind, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
