"""Says what is wrong with a run: one explainer for each kind of finding, and trials of fixes."""

from onnxscope.diagnosis.engine import diagnose, examine
from onnxscope.diagnosis.report import Report

__all__ = ["Report", "diagnose", "examine"]
