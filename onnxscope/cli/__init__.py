"""The commands. Each is a module with `add_arguments(parser)` and `execute(arguments)`."""

from onnxscope.cli.entry import main

__all__ = ["main"]
