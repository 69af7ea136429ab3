"""Runs a user's script or module in this process, as `python` would."""

import gc
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from onnxscope.errors import OnnxscopeError

_STDOUT, _STDERR = 1, 2
_PLUMBING = (str(Path(__file__).parents[1]) + os.sep, "<frozen runpy>")


@dataclass(frozen=True, slots=True)
class Ending:
    """How a program ended: its exit `status`, and the exception that it did not catch."""

    status: int = 0
    error: str | None = None
    interrupted: bool = False


def run_program(words: Sequence[str], *, is_module: bool, output_to_stderr: bool) -> Ending:
    """`words` are the script or the module, and then its arguments. Its threads are waited for."""
    name, before = words[0], set(threading.enumerate())
    folder = Path.cwd() if is_module else Path(name).resolve().parent
    with _as_main(words, folder), _output(output_to_stderr):
        _require_program(name, is_module)
        try:
            ending = _run(name, is_module)
            _wait_for_threads(before)
        except KeyboardInterrupt:
            return Ending(interrupted=True)
    return ending


def send_output_to_stderr() -> None:
    """From here on, that of native code and of child processes too."""
    sys.stdout.flush()
    os.dup2(_STDERR, _STDOUT)


def _require_program(name: str, is_module: bool) -> None:
    if is_module:
        package = name.partition(".")[0]
        if not package or find_spec(package) is None:
            raise OnnxscopeError(f"There is no module {name!r} to run.")
    elif not Path(name).exists():
        raise OnnxscopeError(
            f"The script {name!r} does not exist. Give a Python file, or -m MODULE."
        )
    elif Path(name).suffix.lower() in (".onnx", ".ipynb"):
        raise OnnxscopeError(
            f"{name!r} is no Python script. For a model, use `onnxscope debug`; in a notebook, "
            "`with onnxscope.record() as recording:`."
        )


def _run(name: str, is_module: bool) -> Ending:
    try:
        if is_module:
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(str(Path(name).absolute()), run_name="__main__")
    except SystemExit as exit:
        if exit.code is None or isinstance(exit.code, int):
            return Ending(exit.code or 0)
        print(exit.code, file=sys.stderr)
        return Ending(1)
    except Exception as error:  # The program's own, which Python would print.
        shown = traceback.TracebackException.from_exception(error)
        shown.stack[:] = [
            frame for frame in shown.stack if not frame.filename.startswith(_PLUMBING)
        ]
        shown.print()
        return Ending(1, f"{type(error).__name__}: {error}")
    return Ending()


def _wait_for_threads(before: set[threading.Thread]) -> None:
    """As Python does on exit. The idle workers of a pool end only when it is shut down."""

    def running() -> list[threading.Thread]:
        return [t for t in threading.enumerate() if t not in before and not t.daemon]

    while running():
        for found in gc.get_objects():
            if issubclass(type(found), Executor):
                found.shutdown()
        for thread in running():
            thread.join()


@contextmanager
def _as_main(words: Sequence[str], folder: Path) -> Iterator[None]:
    """The program may also change the working folder, to which --save is relative."""
    argv, path = sys.argv, list(sys.path)
    sys.argv = list(words)
    sys.path.insert(0, str(folder))
    try:
        with chdir(Path.cwd()):
            yield
    finally:
        sys.argv, sys.path[:] = argv, path


@contextmanager
def _output(to_stderr: bool) -> Iterator[None]:
    """The program gets the real standard output, which a command otherwise never writes to."""
    streams, kept = (sys.stdout, sys.stderr), os.dup(_STDOUT)
    if to_stderr:
        send_output_to_stderr()
    # A stream of its own, since a program may close or wrap it.
    sys.stdout = own = os.fdopen(_STDOUT, "w", buffering=1, closefd=False)
    try:
        yield
    finally:
        for stream in (sys.stdout, own):
            with suppress(ValueError):  # It was closed or detached.
                stream.flush()
        os.dup2(kept, _STDOUT)
        os.close(kept)
        sys.stdout, sys.stderr = streams
