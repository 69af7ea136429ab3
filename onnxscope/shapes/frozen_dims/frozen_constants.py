"""Finds constants that freeze a dim without breaking a shape, so that only the values go wrong."""

import math
from collections.abc import Iterator, Sequence

from onnxscope.graph import Node, is_float
from onnxscope.shapes import Analysis
from onnxscope.shapes.algebra import evaluate
from onnxscope.shapes.sample_sizes import Sizes

# Halves, GELU's root of 2, and the 6 of a hard sigmoid are written down whatever the sizes are.
_CUSTOMARY = (1, 2, 2**0.5, 6)
# A scale is one number, or one for each spatial axis. More are a weight.
_MOST_AXES = 3


def frozen_constants_of(analysis: Analysis, working: Sizes, name: str) -> Iterator[Node]:
    """The nodes that use a dim's export size n as in `x[:, :n]`, `x[:, n - 1]` or `x / n**0.5`."""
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

    scales = _telltale_scales(analysis, working, doubled)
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
        if node.standard_op in ("Mul", "Div") and is_float(analysis.facts[data].dtype):
            factors = [
                v for id in node.inputs if len(numbers(id)) <= _MOST_AXES for v in numbers(id)
            ]
            if any(_is_among(factor, scales) for factor in factors):
                yield node


def _telltale_scales(analysis: Analysis, working: Sizes, doubled: Sizes) -> list[float]:
    """The factors that a dynamic size gives, less those that a static size or custom explains."""
    dims = {dim for facts in analysis.facts.values() for dim in facts.shape or ()}
    pairs = [(evaluate(dim, working), evaluate(dim, doubled)) for dim in dims]
    dynamic = {old for old, new in pairs if old and old != new}
    static = {dim for dim in dims if isinstance(dim, int) and dim > 0}
    scales = [scale for size in dynamic for scale in (size, size**0.5)]
    if any(node.op_type == "GridSample" for node in analysis.graph.walk()):
        # Pixels become coordinates from -1 to 1.
        scales += [scale for n in dynamic if n > 1 for scale in (n / 2, n - 1, (n - 1) / 2)]
    # Attention divides by the root of its head size, or each operand by the root of that.
    explained = [*_CUSTOMARY, *(size**power for size in static for power in (0.5, 0.25))]
    return [scale for scale in scales if not _is_among(scale, explained)]


def _is_among(factor: float, scales: Sequence[float]) -> bool:
    """As a factor or as a divisor, within float32's rounding."""
    return any(
        math.isclose(factor, value, rel_tol=1e-6)
        for scale in scales
        for value in (scale, 1 / scale)
    )
