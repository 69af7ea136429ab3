"""How a difference is put in words."""

import math

from onnxscope.display import count, element_text, number_text
from onnxscope.verification import Metrics


def decibel_text(snr_db: float) -> str:
    return "exact" if snr_db == math.inf else f"{snr_db:.1f} dB"


def extent_text(metrics: Metrics) -> str:
    """Words that follow a tensor's name: `differs in 3 of 224 elements (11.0 dB)`."""
    if metrics.problem:
        return f"has {metrics.problem}" if "shape" in metrics.problem else f"is {metrics.problem}"
    elements = count(metrics.size, "element")
    if metrics.non_finite:
        return f"differs by a NaN or an infinity in {metrics.non_finite:,} of {elements}"
    if metrics.identical:
        return "is identical"
    level = f" ({decibel_text(metrics.snr_db)})" if math.isfinite(metrics.snr_db) else ""
    if metrics.match:
        return f"is within tolerance{level}"
    return f"differs in {metrics.mismatched:,} of {elements}{level}"


def worst_element_text(metrics: Metrics, name: str) -> str:
    value, reference = number_text(metrics.worst_value), number_text(metrics.worst_reference)
    return f"{element_text(name, metrics.worst_index)} is {value}, not {reference}"
