"""The shape rules, by op family. Importing a module registers its rules."""

from onnxscope.shapes.rules import (
    attention,
    classical,
    control_flow,
    elementwise,
    generators,
    indexing,
    layout,
    matrices,
    microsoft,
    reductions,
    sequences,
    signals,
    slicing,
    windows,
)
from onnxscope.shapes.rules.control_flow import call
from onnxscope.shapes.rules.fallback import ask_onnx, onnx_refuses

__all__ = [
    "ask_onnx",
    "attention",
    "call",
    "classical",
    "control_flow",
    "elementwise",
    "generators",
    "indexing",
    "layout",
    "matrices",
    "microsoft",
    "onnx_refuses",
    "reductions",
    "sequences",
    "signals",
    "slicing",
    "windows",
]
