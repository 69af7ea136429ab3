"""The process that holds sessions when a run is isolated, and dies in its owner's place."""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from onnxscope.errors import OnnxscopeError
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.ort.channel import receive, send
from onnxscope.runtime.ort.recurrence import run_iterations
from onnxscope.runtime.ort.session import Session, renew_arena


def serve(owner: int) -> None:
    """Answer requests on standard input until it closes."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a custom op prints must not land among the replies.
    _prepare_to_die(owner)
    sessions: dict[int, Session] = {}
    send(replies, "ready")
    with suppress(EOFError, BrokenPipeError):
        while True:
            send(replies, _answer(sessions, *receive(sys.stdin.buffer)))


def _answer(
    sessions: dict[int, Session], closed: list[int], key: int, action: str, argument: Any
) -> Any:
    for old in closed:
        sessions.pop(old, None)
    try:
        match action:
            case "open":
                session = sessions[key] = Session(argument)
                return session.names, session.types
            case "run":
                return sessions[key].run(argument, brief=True)
            case "run_iterations":
                return run_iterations(sessions[key], *argument)
            case "kernel_times":
                return sessions[key].kernel_times()
            case "close":
                return None
            case _:
                return renew_arena()
    except (ExecutionError, OnnxscopeError) as error:
        return error
    except MemoryError as error:
        return ExecutionError("load", f"std::bad_alloc: {error}")


def _prepare_to_die(owner: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The owner decides what Ctrl-C means.
    with suppress(OSError):  # On Linux, be the first that is killed when memory runs out.
        Path("/proc/self/oom_score_adj").write_text("1000")
    with suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def follow_owner() -> None:
        with suppress(psutil.Error):
            process = psutil.Process(owner)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(1)
        os._exit(0)  # Even out of an endless Loop.

    threading.Thread(target=follow_owner, daemon=True).start()
