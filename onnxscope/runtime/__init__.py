"""The only code that touches onnxruntime: sessions, segments, stores, Run and Debugger."""

from onnxscope.runtime.capture import capture, run
from onnxscope.runtime.debugger import Debugger
from onnxscope.runtime.executor import open_model, run_untouched
from onnxscope.runtime.failure import ExecutionError, Failure
from onnxscope.runtime.options import Options, RunOptions
from onnxscope.runtime.profile import Profile
from onnxscope.runtime.result import Run
from onnxscope.runtime.segments import run_nodes
from onnxscope.runtime.slots import Slot

__all__ = [
    "Debugger",
    "ExecutionError",
    "Failure",
    "Options",
    "Profile",
    "Run",
    "RunOptions",
    "Slot",
    "capture",
    "open_model",
    "run",
    "run_nodes",
    "run_untouched",
]
