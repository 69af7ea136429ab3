"""Starts a notebook's server or onnxscope's own on the loopback address, and ends it."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

from tests.inspector.browsers import PATIENCE_MS


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def running_server(command, port, folder, variables):
    """Run a command with these environment variables, from when it listens until the end."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    log = folder / "server.log"
    with log.open("w") as file:
        server = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"The server did not start:\n{log.read_text()}")
            time.sleep(0.1)
        yield
    finally:
        is_alive = server.poll() is None
        kernels = psutil.Process(server.pid).children(recursive=True) if is_alive else []
        for process in (*kernels, server):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


@contextmanager
def serving(*words):
    """Run `onnxscope` with these words. Yield the process, and the address that it printed."""
    command = [sys.executable, "-m", "onnxscope", *map(str, words), "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            line = next((line for line in process.stdout if "http://" in line), None)
            assert line, process.stderr.read()
            yield process, json.loads(line)["url"] if "--json" in words else line.strip()
        finally:
            process.kill()
