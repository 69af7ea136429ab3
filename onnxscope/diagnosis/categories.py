"""Gives generated inputs the categories that a model's one-hot encoders know."""

import numpy as np

from onnxscope.findings import Edit
from onnxscope.graph.analysis import op_set
from onnxscope.provenance import trace
from onnxscope.runtime import Run

_ENCODERS = op_set(ml="OneHotEncoder")


def edits_to_known_categories(run: Run) -> list[Edit]:
    """For each encoder that refused its operand, a known category in each fed element behind it."""
    edits = []
    for failure in run.failures:
        node = failure.node
        if node is None or node not in _ENCODERS or failure.stage != "run" or failure.iterations:
            continue
        known = node.attribute("cats_strings") or node.attribute("cats_int64s")
        for number, index in enumerate(np.ndindex(run[node.inputs[0]].shape) if known else ()):
            source = trace(run, node.inputs[0], index).source
            if source and source.kind == "input" and source.index is not None:
                setting = {"indices": [source.index], "value": known[number % len(known)]}
                edits.append(Edit("set_elements", source.name, setting))
    return edits
