"""Starts and stops the worker. This imports no large library, so the worker can start first."""

import atexit
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import IO

from onnxscope.graph.io import temporary_space

# Collecting garbage during the imports finds none, and takes a tenth of their time.
_START = (
    "import gc, sys; sys.path[:] = sys.argv[2:]; gc.disable(); "
    "from onnxscope.runtime.ort.worker import serve; gc.freeze(); gc.enable(); "
    "serve(int(sys.argv[1]))"
)
_PIPE_BYTES = 1 << 20


class WorkerProcess:
    """The process, and the pipes to it."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        with temporary_space():
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, str(self._owner), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Keeps a terminal's Ctrl-C from it while it starts.
        )
        assert self._process.stdin and self._process.stdout
        self.pid = self._process.pid
        self.requests: IO[bytes] = self._process.stdin
        self.replies: IO[bytes] = self._process.stdout
        with suppress(ImportError, AttributeError, OSError):  # Linux: twice the throughput.
            import fcntl

            for pipe in (self.requests, self.replies):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    @property
    def alive(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self.requests, self.replies, self._log):
            with suppress(OSError):
                file.close()

    def ending(self) -> tuple[int | None, str]:
        """For a process that has stopped answering: its exit status, and its last words."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 1000))
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.stop()
        return status, last_words


worker_lock = threading.RLock()
_current: WorkerProcess | None = None


def start_worker() -> WorkerProcess:
    """The live worker. Call this early, and it starts while libraries and the model load."""
    global _current
    with worker_lock:
        if _current is None or not _current.alive:
            _current = WorkerProcess()
        return _current


def stop_worker() -> None:
    """Free its memory, once it is idle. A session that is still in use opens again in a new one."""
    with worker_lock:
        _stop_at_once()


@atexit.register
def _stop_at_once() -> None:
    if _current is not None and _current.alive:
        _current.stop()
