"""Mended and mixed-precision models, and what differs between two graphs."""

from onnxscope.repairs.fixing import fix
from onnxscope.repairs.result import Repair

__all__ = ["Repair", "fix"]
