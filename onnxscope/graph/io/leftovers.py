"""Files and folders that must not outlive their job, even if the process is killed."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from onnxscope.errors import OnnxscopeError

# Its standard input closes when this process dies, however that happens.
_REMOVE_AT_END_OF_INPUT = """import os, shutil, sys
sys.stdin.read()
shutil.rmtree(sys.argv[1]) if os.path.isdir(sys.argv[1]) else os.unlink(sys.argv[1])"""

_owners: dict[Path, int] = {}


@contextmanager
def removed_afterward(path: Path) -> Iterator[None]:
    """Remove a file or folder after the block, on SIGTERM, or just after a SIGKILL."""
    path = path.absolute()
    command = [sys.executable, "-I", "-S", "-c", _REMOVE_AT_END_OF_INPUT, str(path)]
    silent = subprocess.DEVNULL
    with (
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=silent, stderr=silent, start_new_session=True
        ) as watcher,
        _removing_on_sigterm(),
    ):
        _owners[path] = os.getpid()
        try:
            yield
        finally:
            _remove(path)
            del _owners[path]
            watcher.kill()


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """A new folder in TMPDIR, for the length of the block."""
    with temporary_space():
        folder = Path(tempfile.mkdtemp(prefix="onnxscope-"))
    with removed_afterward(folder):
        yield folder


@contextmanager
def temporary_space() -> Iterator[None]:
    """Says what to do if the block cannot write its temporary file."""
    try:
        yield
    except OSError as error:
        where = f" in {tempfile.tempdir!r}" if tempfile.tempdir else ""
        raise OnnxscopeError(
            f"Cannot write a temporary file{where}: {error.strerror}. "
            "Free some space, or point TMPDIR at another disk."
        ) from error


@contextmanager
def _removing_on_sigterm() -> Iterator[None]:
    """A program's own handler stays. Only the main thread may set one."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, _remove_all_and_die)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGTERM) is _remove_all_and_die:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _remove_all_and_die(number: int, frame: object) -> None:
    for path, owner in list(_owners.items()):
        if owner == os.getpid():  # A forked worker inherits the handler.
            _remove(path)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()
