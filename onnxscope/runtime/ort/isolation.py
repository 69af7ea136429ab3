"""Sessions in a worker process, where a native crash is an error like any other."""

import _thread
import itertools
import weakref
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import ValueType
from onnxscope.inputs import Value
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.ort.channel import receive, send
from onnxscope.runtime.ort.recurrence import Recurrence
from onnxscope.runtime.ort.session import Job
from onnxscope.runtime.ort.worker_process import WorkerProcess, start_worker, worker_lock
from onnxscope.runtime.signals import signal_text


class _Worker:
    """The conversation with one worker process. It is replaced after that dies."""

    def __init__(self, process: WorkerProcess) -> None:
        self.process = process
        self.closed: list[int] = []
        self._ready = False

    def ask(self, key: int, action: str, argument: Any = None) -> Any:
        closed = [self.closed.pop() for _ in range(len(self.closed))]
        try:
            self._ready = self._ready or receive(self.process.replies) == "ready"
            send(self.process.requests, (closed, key, action, argument))
            reply = receive(self.process.replies)
        except (EOFError, OSError):
            raise self._death() from None
        except BaseException:  # Ctrl-C
            self.process.stop()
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
        with worker_lock, suppress(ExecutionError, ValueError):  # The latter: it was just stopped.
            if self.closed and self.process.alive:
                self.ask(0, "close")

    def _death(self) -> Exception:
        status, last_words = self.process.ending()
        if not self._ready:
            return OnnxscopeError(f"The worker process for isolation did not start: {last_words}")
        if status is None or status >= 0:
            return ExecutionError("crash", f"the process exited with status {status}. {last_words}")
        return ExecutionError("crash", signal_text(-status))


_keys = itertools.count()
_current: _Worker | None = None


def _live_worker() -> _Worker:
    global _current
    process = start_worker()
    if _current is None or _current.process is not process:
        _current = _Worker(process)
    return _current


def release_worker_memory() -> None:
    with worker_lock, suppress(ExecutionError):
        if _current is not None and _current.process.alive:
            _current.ask(0, "renew_arena")


class IsolatedSession:
    """The same interface as Session. It opens again in a new worker if its own has died."""

    names: list[str]
    types: list[ValueType]

    def __init__(self, job: Job) -> None:
        self._job, self._key = job, next(_keys)
        self._worker: _Worker | None = None
        with worker_lock:
            self._opened()

    def run(self, feeds: Mapping[str, Value], *, brief: bool = False) -> list[Value]:
        with worker_lock:
            return self._ask(self._opened(), "run", dict(feeds))

    def run_iterations(
        self, feeds: Mapping[str, Value], recurrence: Recurrence, most: int
    ) -> list[Value]:
        with worker_lock:
            return self._ask(self._opened(), "run_iterations", (dict(feeds), recurrence, most))

    def kernel_times(self) -> list[list[tuple[str, int]]]:
        with worker_lock:
            return self._opened().ask(self._key, "kernel_times")

    def _opened(self) -> _Worker:
        worker = _live_worker()
        if worker is not self._worker:
            is_mapped = bool(self._job.runnable.files)
            weakref.finalize(self, worker.close, self._key, at_once=is_mapped).atexit = False
            self.names, self.types = self._ask(worker, "open", self._job)
            self._worker = worker
        return worker

    def _ask(self, worker: _Worker, action: str, argument: Any) -> Any:
        """A mapped file that changes gives other values, or kills the worker: neither is believed."""
        if not self._job.runnable.files:
            return worker.ask(self._key, action, argument)
        with ExitStack() as watches:
            for file in self._job.runnable.files:
                watches.enter_context(file.unchanged())
            return worker.ask(self._key, action, argument)
