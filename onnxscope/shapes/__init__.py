"""Symbolic dims, their origins and limits."""

from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.constraints import Constraint, Side
from onnxscope.shapes.declarations import Contradiction, contradictions
from onnxscope.shapes.limits import Limits
from onnxscope.shapes.objections import source_of
from onnxscope.shapes.result import Shapes, infer_shapes
from onnxscope.shapes.tracing import DimOrigin, DimTrace, trace_dims

__all__ = [
    "Analysis",
    "Constraint",
    "Contradiction",
    "DimOrigin",
    "DimTrace",
    "Limits",
    "Shapes",
    "Side",
    "contradictions",
    "infer_shapes",
    "source_of",
    "trace_dims",
]
