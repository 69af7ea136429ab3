"""The commands. Each is a module with `add_arguments(parser)` and `execute(arguments)`."""

from onnxscope.cli.startup import main

__all__ = ["main"]
