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
    if argv is None and sys.argv[1:] and sys.argv[1] in _RUN_A_MODEL:
        try:
            _import_beside_the_worker(sys.argv[1])
        except KeyboardInterrupt:
            return 130  # As `entry` does, which may be half imported.
    from onnxscope.cli import entry  # It needs numpy, which would hold up the worker's start.

    return entry.main(argv)


def _import_beside_the_worker(command: str) -> None:
    with suppress(OnnxscopeError):  # It is raised again if the worker is needed.
        start_worker()
    # Modules are never garbage. Searching them, now and at exit, takes a tenth of the time.
    gc.disable()
    with suppress(Exception):  # `entry` imports it again, and reports why it cannot.
        import_module(f"onnxscope.cli.{command}")
    gc.freeze()
    gc.enable()
