"""The remedy for a Resize that seems to have both scales and sizes."""

from onnxscope.diagnosis.load_remedies.remedy import Remedy
from onnxscope.findings import Edit, Finding, Fix
from onnxscope.shapes import Analysis

_SCALES, _SIZES = 2, 3


def hidden_empty_scales(analysis: Analysis) -> Remedy | None:
    """A float16 conversion puts a Cast after the empty tensor that stands for no scales."""
    found = [
        (node, maker)
        for node in analysis.graph.walk()
        if node.standard_op == "Resize" and node.input(_SCALES) and node.input(_SIZES)
        if analysis.facts[node.inputs[_SCALES]].shape == (0,)
        if (maker := analysis.graph.producer(node.inputs[_SCALES])) and not maker.is_constant
    ]
    if not found:
        return None
    (node, maker), *rest = found
    rewrite = {
        "steps": ["out0 = Self(in0, in1, none, in3)"],
        "constants": {"none": ([], "float32")},
    }
    finding = Finding(
        kind="invalid_model",
        severity="error",
        **node.place(),
        message="it seems to have both scales and sizes",
        cause=f"its scales are empty, but {maker.label} computes them, so onnxruntime cannot tell",
        sources=(maker.as_source(), node.as_source()),
        fix=Fix(
            "store the empty scales as a constant",
            edits=tuple(Edit("rewrite_node", resize.id, rewrite) for resize, _ in found),
        ),
        related=tuple(resize.id for resize, _ in rest),
    )
    return Remedy(finding, "the scales were empty already")
