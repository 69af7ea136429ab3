"""Many samples through one model, with the failures grouped by cause."""

from onnxscope.sweeps.engine import sweep
from onnxscope.sweeps.result import Group, Sweep

__all__ = ["Group", "Sweep", "sweep"]
