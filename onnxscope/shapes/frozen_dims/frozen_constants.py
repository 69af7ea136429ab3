"""Finds constants that freeze a dim without breaking a shape, so that only the values go wrong."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import candidate_pattern
from onnxscope.shapes import Analysis
from onnxscope.shapes.algebra import Dim, evaluate
from onnxscope.shapes.sample_sizes import Sizes

# Halves, GELU's root of 2, and the 6 of a hard sigmoid are written down whatever the sizes are.
_CUSTOMARY = (1, 2, 2**0.5, 6)
_CUSTOMARY_LIMITS = (0, 1, 6, 255)
# A scale is one number, one for each spatial axis, or four for a box. More are a weight.
_MOST_FACTORS = 4
# `x[:, 2:]`, the best two and a window of two are written down whatever the sizes are.
_LARGEST_USUAL = 2


def frozen_constants_of(analysis: Analysis, working: Sizes, name: str) -> Iterator[Node]:
    """The nodes that use a dim's export size n as in `x[:, :n]`, `x[:, n // 2]` or `x / n**0.5`."""
    if working[name] == 1:
        return iter(())  # A 1 stands everywhere, so only rows can tell.
    finder = _Finder(analysis, working, {**working, name: 2 * working[name]})
    return filter(finder.holds_the_size, analysis.graph.walk())


class _Finder:
    def __init__(self, analysis: Analysis, working: Sizes, doubled: Sizes) -> None:
        self.analysis, self.working, self.doubled = analysis, working, doubled
        dims = {dim for facts in analysis.facts.values() for dim in facts.shape or ()}
        pairs = ((evaluate(dim, working), evaluate(dim, doubled)) for dim in dims)
        self.sizes = {old for old, new in pairs if old and old != new}
        self.scales = _telltale_scales(analysis, self.sizes, dims)

    def holds_the_size(self, node: Node) -> bool:
        match node.standard_op:
            case "Slice":
                return self._bounds(node)
            case "Gather" | "GatherElements" | "GatherND" | "ScatterElements" | "ScatterND":
                return self._indexes(node)
            case "TopK":
                size = self._dynamic_axes(node.inputs[0]).get(node.attribute("axis", -1), 0)
                return _is_any_derived(self._numbers(node.input(1)), size)
            case "AveragePool" | "MaxPool":
                return self._pools(node)
            case "Resize":
                return self._resizes(node)
            case "Clip":
                limits = (n for n in self._numbers(node.input(2)) if n not in _CUSTOMARY_LIMITS)
                return any({limit, limit + 1} & self.sizes for limit in limits)
            case "Mul" | "Div" if is_float(self.analysis.facts[node.outputs[0]].dtype):
                return self._divides_a_sum(node) or self._scales(node)
            case "Div" | "Mod" if not self.analysis.facts[node.outputs[0]].values:
                # A flat index becomes a row and a column. A size has `values`, and is no index.
                divisors = self._numbers(node.inputs[1])
                return any(n in self.sizes and n > _LARGEST_USUAL for n in divisors)
        return False

    def _pools(self, node: Node) -> bool:
        """With a window that is all of the map, or half of it, as adaptive pooling is exported."""
        axes = self._dynamic_axes(node.inputs[0])
        window = enumerate(node.attribute("kernel_shape"), 2)
        return not any(node.attribute("pads", ())) and any(
            axes.get(at) in (size, 2 * size) and size > _LARGEST_USUAL for at, size in window
        )

    def _resizes(self, node: Node) -> bool:
        """To a fixed size that another map has, or that is a whole factor from its own."""
        axes = self._dynamic_axes(node.inputs[0])
        sizes = self.analysis.facts[node.inputs[3]].values or () if node.input(3) else ()
        return any(
            size in self.sizes or max(size, axes[at]) % min(size, axes[at]) == 0
            for at, size in zip(node.attribute("axes") or range(len(sizes)), sizes, strict=False)
            if axes.get(at) and isinstance(size, int) and size > _LARGEST_USUAL
        )

    def _indexes(self, node: Node) -> bool:
        graph, sizes = self.analysis.graph, self._dynamic_axes(node.inputs[0])
        if not sizes:
            return False
        stored = candidate_pattern(graph, node.inputs[1])
        indices = np.array(self._numbers(node.inputs[1])) if stored is None else stored
        # The last axis of an ND op's indices has one component for each axis of the data.
        is_nd, first = node.op_type.endswith("ND"), node.attribute("batch_dims", 0)
        by_axis = (
            enumerate(np.moveaxis(indices, -1, 0) if indices.size else (), first)
            if is_nd
            else [(node.attribute("axis", 0), indices)]
        )
        for axis, held in by_axis:
            if held.size and (size := sizes.get(axis)):
                ends = held.min(), held.max()
                if (size > 1 and size - 1 in ends) or _is_any_derived(ends, size):
                    return True
        # Flattened rows are read at `row * n + column`.
        total = graph.producer(node.inputs[1])
        terms = map(graph.producer, total.inputs if total else ())
        factors = (id for term in terms if term and term.standard_op == "Mul" for id in term.inputs)
        return any(n in self.sizes for id in factors for n in self._numbers(id))

    def _bounds(self, node: Node) -> bool:
        sizes = self._dynamic_axes(node.input(0))
        starts, ends = (self._numbers(node.input(position)) for position in (1, 2))
        axes = self._numbers(node.input(3)) or range(len(starts or ends))
        for at, axis in enumerate(axes):
            size, start, end = sizes.get(int(axis)), starts[at : at + 1], ends[at : at + 1]
            if size and (size in end or _is_any_derived((*start, *end), size)):
                return True
        return False

    def _divides_a_sum(self, node: Node) -> bool:
        """By the count of its terms, as a mean does, or by one fewer, as a variance does."""
        total = node.inputs[0]
        adder = self.analysis.graph.producer(total)
        if not (node.standard_op == "Div" and adder and adder.standard_op == "ReduceSum"):
            return False
        terms = self._elements(adder.inputs[0]) / (self._elements(total) or math.inf)
        is_summed = len(self._dynamic_axes(adder.inputs[0])) > len(self._dynamic_axes(total))
        return is_summed and self._numbers(node.input(1)) in ((terms,), (terms - 1,))

    def _scales(self, node: Node) -> bool:
        operands = map(self._numbers, node.inputs)
        factors = [factor for held in operands if len(held) <= _MOST_FACTORS for factor in held]
        return any(_is_among(factor, self.scales) for factor in factors)

    def _numbers(self, id: str) -> tuple[float, ...]:
        facts = self.analysis.facts.get(id)
        return facts.values or () if facts and facts.is_constant else ()

    def _dynamic_axes(self, id: str) -> dict[int, int]:
        """The export size of each axis that depends on the dim, by positive and negative index."""
        old, new = (self.analysis.shape_at(id, s) or () for s in (self.working, self.doubled))
        return {at: old[at] or 0 for at in range(-len(old), len(old)) if old[at] != new[at]}

    def _elements(self, id: str) -> int:
        return math.prod(size or 0 for size in self.analysis.shape_at(id, self.working) or ())


def _is_any_derived(positions: Iterable[float], size: int) -> bool:
    """Whether one, counted from either end, is about the whole of an axis, or a simple share of it."""
    derived = {*range(size - 2, size + 1), size // 2, (size + 1) // 2, 3 * size // 4}
    return any(abs(at) in derived and abs(at) > _LARGEST_USUAL for at in positions)


def _telltale_scales(analysis: Analysis, dynamic: set[int], dims: set[Dim]) -> list[float]:
    """The factors that a dynamic size gives, less those that a static size or custom explains."""
    static = {dim for dim in dims if isinstance(dim, int) and dim > 0}
    scales = [scale for size in dynamic for scale in (size, size**0.5, math.log(size)) if scale]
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
