"""Starts a command. On a small model, the imports are most of its time."""

import gc
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module

from onnxscope.errors import OnnxscopeError
from onnxscope.runtime.ort import start_worker

_RUN_A_MODEL = frozenset({"compare", "debug", "demo", "extract", "fix", "sweep"})


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, or else this process's own, and return its exit status."""
    command = sys.argv[1] if argv is None and sys.argv[1:] else None
    if command in (*_RUN_A_MODEL, "view"):
        try:
            _import_command(sys.argv[1])
        except KeyboardInterrupt:
            return 130  # As `entry` does, which may be half imported.
    from onnxscope.cli import entry  # It needs numpy, which would hold up the worker's start.

    status = entry.main(argv)
    if command == "view":
        gc.freeze()  # Python would search the graph's index for garbage as it exits.
    return status


def _import_command(command: str) -> None:
    if command in _RUN_A_MODEL:
        with suppress(OnnxscopeError):  # It is raised again if the worker is needed.
            start_worker()
    # Modules are never garbage. Searching them, now and at exit, takes a tenth of the time.
    gc.disable()
    with suppress(Exception):  # `entry` imports it again, and reports why it cannot.
        import_module(f"onnxscope.cli.{command}")
    gc.freeze()
    gc.enable()
