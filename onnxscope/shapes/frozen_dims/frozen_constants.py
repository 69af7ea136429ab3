"""Finds a size that is baked in where it breaks nothing, and only makes the values wrong."""

import math
from collections.abc import Iterator

from onnxscope.graph import Node
from onnxscope.shapes import Analysis
from onnxscope.shapes.sample_inputs import Sizes


def still_baked(analysis: Analysis, working: Sizes, name: str) -> Iterator[Node]:
    """The nodes that hold a dim's working size: `x[:, :n]`, `x[:, n - 1]` and `x.sum(1) / n`."""
    doubled = {**working, name: 2 * working[name]}

    def numbers(id: str) -> tuple[float, ...]:
        facts = analysis.facts.get(id)
        return facts.values or () if facts and facts.is_constant else ()

    def moving(id: str) -> dict[int, int]:
        """By axis, counted from either end, the working sizes of those that follow the dim."""
        old, new = (analysis.shape_at(id, sizes) or () for sizes in (working, doubled))
        axes = range(-len(old), len(old))
        return {at: old[at] or 0 for at in axes if old[at] != new[at]}

    def elements(id: str) -> int:
        return math.prod(size or 0 for size in analysis.shape_at(id, working) or ())

    for node in (node for node in analysis.graph.walk() if not node.domain):
        data, maker = node.input(0), analysis.graph.producer(node.input(0)) if node.inputs else None
        if node.op_type == "Slice":
            ends = numbers(node.input(2))
            axes = numbers(node.input(3)) or range(len(ends))
            if any(moving(data).get(int(a)) == end for a, end in zip(axes, ends, strict=False)):
                yield node
        elif node.op_type == "Gather":
            size = moving(data).get(node.attribute("axis", 0), 0)
            if size > 1 and size - 1 in numbers(node.input(1)):
                yield node
        elif node.op_type == "Div" and maker and maker.op_type == "ReduceSum":
            terms = elements(maker.inputs[0]) / (elements(data) or math.inf)
            is_summed = len(moving(maker.inputs[0])) > len(moving(data))
            if is_summed and numbers(node.input(1)) == (terms,):
                yield node
