"""`%onnxscope`, which opens the inspector on the last error as `%debug` opens the debugger."""

import sys
from typing import Any

from IPython.core.error import UsageError

from onnxscope.errors import OnnxscopeError
from onnxscope.inspector.entry import inspect


def add_magic(shell: Any) -> None:
    def onnxscope(line: str) -> Any:
        """Diagnose the last error that onnxruntime raised, and open the inspector on the answer.

        `%onnxscope EXPRESSION` opens it on an exception, a recording or a model instead.
        """
        given = shell.ev(line) if line.strip() else getattr(sys, "last_value", None)
        if given is None or isinstance(given, UsageError):
            raise UsageError("There is no error to look at. Run the cell that fails, then this.")
        try:
            return inspect(given)
        except OnnxscopeError as error:
            raise UsageError(str(error)) from None

    shell.register_magic_function(onnxscope, "line")
