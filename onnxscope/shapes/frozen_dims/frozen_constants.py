"""Finds constants that freeze a dim without breaking a shape, so that only the values go wrong."""

import math
from collections.abc import Iterator

from onnxscope.graph import Node
from onnxscope.shapes import Analysis
from onnxscope.shapes.sample_sizes import Sizes


def frozen_constants_of(analysis: Analysis, working: Sizes, name: str) -> Iterator[Node]:
    """The nodes that use a dim's export size n as in `x[:, :n]`, `x[:, n - 1]` or `x.sum(1) / n`."""
    doubled = {**working, name: 2 * working[name]}

    def numbers(id: str) -> tuple[float, ...]:
        facts = analysis.facts.get(id)
        return facts.values or () if facts and facts.is_constant else ()

    def dynamic_axes(id: str) -> dict[int, int]:
        """The export size of each axis that depends on the dim, by positive and negative index."""
        old, new = (analysis.shape_at(id, sizes) or () for sizes in (working, doubled))
        axes = range(-len(old), len(old))
        return {at: old[at] or 0 for at in axes if old[at] != new[at]}

    def elements(id: str) -> int:
        return math.prod(size or 0 for size in analysis.shape_at(id, working) or ())

    for node in analysis.graph.walk():
        data, producer = (
            node.input(0),
            analysis.graph.producer(node.input(0)) if node.inputs else None,
        )
        if node.standard_op == "Slice":
            ends = numbers(node.input(2))
            axes = numbers(node.input(3)) or range(len(ends))
            if any(
                dynamic_axes(data).get(int(a)) == end for a, end in zip(axes, ends, strict=False)
            ):
                yield node
        elif node.standard_op == "Gather":
            size = dynamic_axes(data).get(node.attribute("axis", 0), 0)
            if size > 1 and size - 1 in numbers(node.input(1)):
                yield node
        elif node.standard_op == "Div" and producer and producer.standard_op == "ReduceSum":
            terms = elements(producer.inputs[0]) / (elements(data) or math.inf)
            is_summed = len(dynamic_axes(producer.inputs[0])) > len(dynamic_axes(data))
            if is_summed and numbers(node.input(1)) == (terms,):
                yield node
