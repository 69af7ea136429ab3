"""Pairs tensors across a Relu or a Clip that a quantizer folded into a QuantizeLinear's range.

The quantizer drops the node and gives its output's name to the node before it. That tensor still
holds the values that the range will cut off, so it is compared as it flows on: clamped.
"""

import math
from dataclasses import replace

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.matching.pairs import Match
from onnxscope.comparison.quantization import Dequantized, real_slot
from onnxscope.graph import Node
from onnxscope.graph.analysis import CLAMP_OPS, QUANTIZE_OPS, downstream


def pair_across_folded_clamps(
    ours: Structure, theirs: Structure, matches: dict[str, Match]
) -> None:
    """Correct `matches` around each quantizer that stands where the reference has a clamp."""
    for id in ours.results:
        readers, matched = ours.graph.consumers(id), matches.get(id)
        if not (matched and readers) or matched.how == "map":
            continue
        if not all(node in QUANTIZE_OPS and node.inputs[0] == id for node in readers):
            continue
        clamp = _dropped_clamp(ours, theirs, id, matched.name)
        if clamp is None or (bounds := _bounds(theirs, clamp)) is None:
            continue
        after = Match(clamp.outputs[0], "structure", matched.sure)
        for copy in downstream(ours.graph, [id], lambda node, _: node.outputs[0] in ours.carried):
            if copy != id and (copy not in matches or matches[copy].name == clamp.inputs[0]):
                matches[copy] = after
        if all(_stays_within(ours, node, *bounds) for node in readers):
            matches[id] = replace(
                after, how="name" if id == after.name else after.how, clamp=bounds
            )
        else:  # The range does not do the clamp's work, and that is the quantizer's own error.
            matches[id] = replace(after, name=clamp.inputs[0])


def _dropped_clamp(ours: Structure, theirs: Structure, id: str, other: str) -> Node | None:
    maker = theirs.graph.producer(other)
    if maker and maker in CLAMP_OPS:
        is_kept = ours.graph.producer(id) in CLAMP_OPS
        return None if is_kept or ours.op(id) != theirs.op(maker.inputs[0]) else maker
    readers = theirs.graph.consumers(other)
    is_kept = any(ours.graph.producer(read) in CLAMP_OPS for read in ours.readers.get(id, ()))
    return readers[0] if len(readers) == 1 and readers[0] in CLAMP_OPS and not is_kept else None


def _bounds(side: Structure, clamp: Node) -> tuple[float, float] | None:
    if clamp.op_type == "Relu":
        return 0.0, math.inf
    bounds = [clamp.attribute("min", -math.inf), clamp.attribute("max", math.inf)]
    for at, id in enumerate(clamp.inputs[1:3]):
        if id and not (id in side.constant and id in side.run):
            return None
        bounds[at] = side.run[id].item() if id else bounds[at]
    return float(bounds[0]), float(bounds[1])


def _stays_within(side: Structure, quantizer: Node, low: float, high: float) -> bool:
    """Within a step, since a zero point is rounded to a level."""
    address = side.first.get(quantizer.outputs[0])
    slot = real_slot(side.run, address) if address else None
    if not isinstance(slot, Dequantized) or quantizer.op_type != "QuantizeLinear":
        return False
    least, greatest, step = slot.limits()
    return bool((least > low - step).all() and (greatest < high + step).all())
