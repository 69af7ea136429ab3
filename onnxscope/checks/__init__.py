"""What can be said of a model without running it."""

from onnxscope.checks.checking import check
from onnxscope.checks.result import Check

__all__ = ["Check", "check"]
