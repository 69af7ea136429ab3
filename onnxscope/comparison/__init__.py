"""Compares a model with a reference: alignment, metrics, blame and causes."""

from onnxscope.comparison.comparing import compare
from onnxscope.comparison.result import Comparison

__all__ = ["Comparison", "compare"]
