"""Sessions in a worker process, where a native crash is an error like any other."""

import _thread
import atexit
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import IO, Any

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import ValueType
from onnxscope.graph.io import temporary_space
from onnxscope.inputs import Value
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.ort.channel import receive, send
from onnxscope.runtime.ort.session import Job

_START = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from onnxscope.runtime.ort.worker import serve; serve(int(sys.argv[1]))"
)
_PIPE_BYTES = 1 << 20
_MEANINGS = {
    "SIGFPE": "an arithmetic trap, such as the smallest integer divided by -1",
    "SIGKILL": "most likely because memory ran out",
    "SIGSEGV": "an invalid memory access",
    "SIGBUS": "an invalid memory access",
    "SIGABRT": "native code aborted",
    "SIGILL": "an instruction that this processor lacks",
}


class _Worker:
    """One worker process. It is replaced after it dies."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self.closed: list[int] = []
        self._ready = False
        with temporary_space():
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, str(self.owner), *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,  # Keeps a terminal's Ctrl-C from it while it starts.
        )
        assert self._process.stdin and self._process.stdout
        self._requests: IO[bytes] = self._process.stdin
        self._replies: IO[bytes] = self._process.stdout
        with suppress(ImportError, AttributeError, OSError):  # Linux: twice the throughput.
            import fcntl

            for pipe in (self._requests, self._replies):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    @property
    def alive(self) -> bool:
        return self.owner == os.getpid() and self._process.poll() is None

    def ask(self, key: int, action: str, argument: Any = None) -> Any:
        closed = [self.closed.pop() for _ in range(len(self.closed))]
        try:
            self._ready = self._ready or receive(self._replies) == "ready"
            send(self._requests, (closed, key, action, argument))
            reply = receive(self._replies)
        except (EOFError, OSError):
            raise self._death() from None
        except BaseException:  # Ctrl-C
            self.stop()
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply

    def close(self, key: int, *, at_once: bool) -> None:
        """Close a session with the next request; or `at_once`, to free its weights and its files."""
        self.closed.append(key)
        if at_once:  # A finalizer may run in the middle of `ask`, or inside the threading module.
            with suppress(RuntimeError):  # Python is shutting down.
                _thread.start_new_thread(self._report_closed, ())

    def _report_closed(self) -> None:
        with _lock, suppress(ExecutionError, ValueError):  # The latter: it was just stopped.
            if self.closed and self.alive:
                self.ask(0, "close")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._requests, self._replies, self._log):
            with suppress(OSError):
                file.close()

    def _death(self) -> Exception:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 1000))
        last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        self.stop()
        if not self._ready:
            return OnnxscopeError(f"The worker process for isolation did not start: {last_words}")
        if status is None or status >= 0:
            return ExecutionError("crash", f"the process exited with status {status}. {last_words}")
        name = next((s.name for s in signal.Signals if s == -status), f"signal {-status}")
        meaning = f": {_MEANINGS[name]}" if name in _MEANINGS else ""
        return ExecutionError("crash", f"the process was killed by {name}{meaning}")


_lock = threading.RLock()
_keys = itertools.count()
_current: _Worker | None = None


def start_worker() -> _Worker:
    """The live worker. Call this early, and it starts while the model loads."""
    global _current
    with _lock:
        if _current is None or not _current.alive:
            _current = _Worker()
        return _current


@atexit.register
def stop_worker() -> None:
    if _current is not None and _current.alive:
        _current.stop()


def release_worker_memory() -> None:
    with _lock, suppress(ExecutionError):
        if _current is not None and _current.alive:
            _current.ask(0, "renew_arena")


class IsolatedSession:
    """The same interface as Session. It opens again in a new worker if its own has died."""

    names: list[str]
    types: list[ValueType]

    def __init__(self, job: Job) -> None:
        self._job, self._key = job, next(_keys)
        self._worker: _Worker | None = None
        with _lock:
            self._opened()

    def run(self, feeds: Mapping[str, Value], *, brief: bool = False) -> list[Value]:
        with _lock:
            return self._ask(self._opened(), "run", dict(feeds))

    def kernel_times(self) -> list[list[tuple[str, int]]]:
        with _lock:
            return self._opened().ask(self._key, "kernel_times")

    def _opened(self) -> _Worker:
        worker = start_worker()
        if worker is not self._worker:
            is_mapped = bool(self._job.runnable.files)
            weakref.finalize(self, worker.close, self._key, at_once=is_mapped).atexit = False
            self.names, self.types = self._ask(worker, "open", self._job)
            self._worker = worker
        return worker

    def _ask(self, worker: _Worker, action: str, argument: Any) -> Any:
        """A mapped file that changes gives other values, or kills the worker: neither is believed."""
        with ExitStack() as watches:
            for file in self._job.runnable.files:
                watches.enter_context(file.unchanged())
            return worker.ask(self._key, action, argument)
