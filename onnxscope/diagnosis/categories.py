"""Gives generated inputs the categories that a model's encoders know."""

import numpy as np

from onnxscope.diagnosis.explainers.unknown_categories import (
    REFUSING_ENCODERS,
    categories_of,
    encoders_by_input,
    unknown_positions,
)
from onnxscope.findings import Edit
from onnxscope.provenance import trace
from onnxscope.runtime import Run


def edits_to_known_categories(run: Run) -> list[Edit]:
    """A known category for each fed element that an encoder refused, or did not know."""
    failed = (f.node for f in run.failures if f.stage == "run" and not f.iterations)
    refusing = [node for node in failed if node and node in REFUSING_ENCODERS]
    reading = (node for nodes in encoders_by_input(run.graph).values() for node in nodes)
    edits = []
    for node in dict.fromkeys([*refusing, *reading]):
        id = node.inputs[0]
        if id not in run or any(run.iterations(id)):
            continue
        values = run[id]
        known = categories_of(node, values.dtype.kind in "OU", fewest=1 if node in refusing else 2)
        unknown = unknown_positions(values.ravel().tolist(), set(known), missing_too=True)
        for at in unknown if known else ():
            source = trace(run, id, tuple(map(int, np.unravel_index(at, values.shape)))).source
            if source and source.kind == "input" and source.index is not None:
                setting = {"indices": [source.index], "value": known[at % len(known)]}
                edits.append(Edit("set_elements", source.name, setting))
    return edits
