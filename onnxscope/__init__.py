"""Says what is wrong with an ONNX model, and where it came from.

>>> report = onnxscope.diagnose("model.onnx", {"input_ids": ids})
>>> onnxscope.inspect(report)
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxscope.api import save
    from onnxscope.checks import Check, check
    from onnxscope.comparison import Comparison, compare
    from onnxscope.diagnosis import Report, diagnose
    from onnxscope.errors import OnnxscopeError
    from onnxscope.findings import Finding
    from onnxscope.graph import Address, Graph, Node, Tensor, load
    from onnxscope.inspector import heatmap, inspect
    from onnxscope.provenance import Trace, trace
    from onnxscope.repairs import Repair, fix
    from onnxscope.runtime import Debugger, Run, run
    from onnxscope.shapes import Shapes, infer_shapes
    from onnxscope.snapshots import Reproduction, Snapshot, extract, load_snapshot
    from onnxscope.sweeps import Sweep, sweep

__version__ = "0.1.0"

__all__ = [
    "Address",
    "Check",
    "Comparison",
    "Debugger",
    "Finding",
    "Graph",
    "Node",
    "OnnxscopeError",
    "Repair",
    "Report",
    "Reproduction",
    "Run",
    "Shapes",
    "Snapshot",
    "Sweep",
    "Tensor",
    "Trace",
    "check",
    "compare",
    "diagnose",
    "extract",
    "fix",
    "heatmap",
    "infer_shapes",
    "inspect",
    "load",
    "load_snapshot",
    "run",
    "save",
    "sweep",
    "trace",
]

# Each name is imported on first use, so that `import onnxscope` costs nothing.
_HOMES = {
    "api": ("save",),
    "checks": ("Check", "check"),
    "comparison": ("Comparison", "compare"),
    "diagnosis": ("Report", "diagnose"),
    "errors": ("OnnxscopeError",),
    "findings": ("Finding",),
    "graph": ("Address", "Graph", "Node", "Tensor", "load"),
    "inspector": ("heatmap", "inspect"),
    "provenance": ("Trace", "trace"),
    "repairs": ("Repair", "fix"),
    "runtime": ("Debugger", "Run", "run"),
    "shapes": ("Shapes", "infer_shapes"),
    "snapshots": ("Reproduction", "Snapshot", "extract", "load_snapshot"),
    "sweeps": ("Sweep", "sweep"),
}
_TAKE_SNAPSHOTS = ("check", "compare", "diagnose")


def __getattr__(name: str) -> object:
    for home, names in _HOMES.items():
        if name in names:
            found = getattr(import_module(f"{__name__}.{home}"), name)
            if name in _TAKE_SNAPSHOTS:
                found = import_module(f"{__name__}.api").taking_snapshots(found)
            return globals().setdefault(name, found)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
