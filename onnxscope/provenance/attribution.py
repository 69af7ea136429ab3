"""Chooses, among the elements that made a value, the one most likely to be to blame."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from onnxscope.graph import Node
from onnxscope.graph.analysis import Dependence, dependence_of
from onnxscope.provenance.steps import Element, Extent, Lead, Values

_SAMPLE = 4096
_FAR = 2.0  # In widths of the range that the other elements span.


def weightiest(
    values: Values, node: Node | None, leads: Sequence[Lead], innocent: Collection[Lead]
) -> Lead:
    """Prefer a NaN; then what is not `innocent`; an outlier; what is not constant; the largest."""
    if len(leads) == 1:
        return leads[0]
    dependence = dependence_of(values.run.graph)

    def weight(position: int) -> tuple[object, ...]:
        lead = leads[position]
        value = values.of(lead)
        size = abs(float(value)) if not isinstance(value, str) else 0.0
        if node and node.standard_op == "Div" and position == 1:
            size = 1 / size if size else math.inf
        varies = isinstance(lead, Extent) or dependence[lead.address.id] > Dependence.CONSTANT
        broken = isinstance(value, float) and (2 if math.isnan(value) else math.isinf(value))
        return broken, lead not in innocent, _is_outlier(values, lead), varies, size

    return leads[max(range(len(leads)), key=weight)]


def _is_outlier(values: Values, lead: Lead) -> bool:
    if not isinstance(lead, Element) or isinstance(value := values.of(lead), str | bool):
        return False
    array = values.array(lead.address)
    sample = array.flat[:: max(1, array.size // _SAMPLE)].astype(np.float64)
    others = sample[(sample != value) & np.isfinite(sample)]
    if len(others) < max(2, len(sample) / 2):
        return False
    low, high = others.min(), others.max()
    return bool(max(value - high, low - value) > _FAR * (high - low or abs(high) or 1))
