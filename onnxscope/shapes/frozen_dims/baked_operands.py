"""Finds the operand, other than a Reshape's target, that holds one side of a broken constraint."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from onnxscope.display import shape_text
from onnxscope.findings import Edit
from onnxscope.graph import Node, element_type
from onnxscope.graph.analysis import (
    candidate_pattern,
    is_counting,
    is_repeated,
    is_triangle,
    operand_role,
    pattern_of,
    upstream,
)
from onnxscope.shapes import Analysis, Constraint, DimOrigin
from onnxscope.shapes.algebra import (
    Dim,
    Expr,
    bare,
    ceildiv,
    evaluate,
    exact_quotient,
    format_dim,
    maximum,
    remainder,
)
from onnxscope.shapes.frozen_dims.formulas import formula_of
from onnxscope.shapes.meant_sizes import PINNING, is_batch, is_designed_one
from onnxscope.shapes.size_findings import side_origins
from onnxscope.transforms import LEAST_COMPUTING_OPSET

Sizes = Mapping[str, int]


@dataclass(frozen=True, slots=True)
class BakedOperand:
    """A size that was frozen at `origin`, the `edits` that compute it instead, and those in words.

    With `is_guess`, the file allows another reading.
    """

    origin: DimOrigin
    edits: tuple[Edit, ...]
    text: str
    is_guess: bool = False


def baked_operands(
    analysis: Analysis, broken: Constraint, working: Sizes, wanted: Sizes
) -> Iterator[BakedOperand]:
    """The ways to make a constraint hold at the `wanted` sizes too, the likeliest first."""
    if analysis.graph.opsets.get("", 0) >= LEAST_COMPUTING_OPSET:
        with suppress(ArithmeticError):
            yield from _Finder(analysis, working, wanted).candidates(broken)


class _Finder:
    def __init__(self, analysis: Analysis, working: Sizes, wanted: Sizes) -> None:
        self.analysis, self.graph, self.facts = analysis, analysis.graph, analysis.facts
        self.working, self.wanted = working, wanted

    def candidates(self, broken: Constraint) -> Iterator[BakedOperand]:
        node = self.graph.node(broken.node)
        if node.standard_op == "Split" and broken.relation == "equal":
            yield from self._split(node)
            return
        found = self._pinned(broken)
        # The size operand that is nearest to the clash is the one that the user wrote.
        found.sort(key=lambda pair: (pair[0].kind != "constant", len(pair[0].path)))
        for origin, dim in found:
            if origin.kind == "constant":
                yield from self._size_operand(origin, node, found)
            else:
                yield from self._stored(origin, dim, node)
        yield from self._pad(broken)

    def _pinned(self, broken: Constraint) -> list[tuple[DimOrigin, Dim]]:
        """Each origin of the side that does not move, with the dim that it should be."""
        # GatherElements asks only for as many rows as its indices have, and one was stored.
        has_one_row = broken.relation == "at_most" and broken.right.dim == 1
        is_pinned = broken.relation in PINNING or (
            has_one_row and is_batch(self.analysis, broken.left.dim)
        )
        if not is_pinned or is_designed_one(broken):
            return []
        pairs = []
        for fixed, moving in itertools.permutations((broken.left, broken.right)):
            if self._moves(fixed.dim) or not self._moves(moving.dim):
                continue
            for origin in self._through_reshapes(side_origins(self.analysis, broken, fixed)):
                # A buffer that is sliced to the input's length is a limit that was designed.
                is_whole = origin.kind == "weight" and isinstance(fixed.dim, int)
                if (is_whole or origin.kind == "constant") and isinstance(origin.value, int):
                    dim = self._meant(origin, moving.dim)
                    pairs += [] if dim is None else [(origin, dim)]
        return pairs

    def _through_reshapes(self, origins: Sequence[DimOrigin]) -> Iterator[DimOrigin]:
        """A Reshape of a fixed tensor only repeats that tensor's sizes, so look at those."""
        for origin in origins:
            reader = self._size_reader(origin, None) if origin.kind == "constant" else None
            if not reader or reader[0].standard_op != "Reshape":
                yield origin
                continue
            data = reader[0].inputs[0]
            for axis, dim in enumerate(self.facts[data].shape or ()):
                if isinstance(dim, int) and dim > 1:
                    yield from self._through_reshapes(self.analysis.trace.origins(data, axis))

    def _meant(self, origin: DimOrigin, moving: Dim) -> Dim | None:
        """The dynamic dim that a size stood for at export, given the one that it ends up beside."""
        size = int(origin.value)  # type: ignore[arg-type]
        if size == (total := self._at_export(moving)):
            return moving
        alike = [dim for dim in self._dynamic_dims if self._at_export(dim) == size > 1]
        alike = [dim for dim in alike if dim.symbols <= moving.symbols]  # type: ignore[union-attr]
        if moving + (size - total) in alike:
            return moving + (size - total)
        if len({evaluate(dim, self.wanted) for dim in alike}) > 1:
            alike = self._on_the_same_axis(origin, alike)
        return alike[0] if len({evaluate(dim, self.wanted) for dim in alike}) == 1 else None

    def _on_the_same_axis(self, origin: DimOrigin, dims: Sequence[Dim]) -> list[Dim]:
        """A square example does not tell height from width, but their places in a Resize do."""
        reader = self._size_reader(origin, None) if origin.kind == "constant" else None
        if reader is None or reader[0].standard_op != "Resize" or reader[0].attribute("axes"):
            return []
        rank, axes = (
            len(self.facts[reader[0].outputs[0]].shape or ()),
            self._holding(origin, *reader),
        )
        # The first map has the input's layout. Later ones may be transposed.
        shapes = (facts.shape for facts in self.facts.values() if len(facts.shape or ()) == rank)
        first = next((shape for shape in shapes if shape and set(dims) & set(shape)), None)
        return [first[at] for at in axes if first[at] in dims] if first else []

    def _size_operand(
        self, origin: DimOrigin, clash: Node, found: Sequence[tuple[DimOrigin, Dim]]
    ) -> Iterator[BakedOperand]:
        """All that were `found` in one operand at once: with one of two factors freed, both move."""
        if (reader := self._size_reader(origin, clash)) is None:
            return
        node, position = reader
        if _SIZE_POSITIONS.get(node.standard_op) != position:
            return
        dims = {
            at: dim
            for other, dim in found
            if other.kind == "constant" and self._size_reader(other, clash) == reader
            for at in self._holding(other, node, position)
        }
        # Two sizes that might each be the same dim are alternatives, and not both factors.
        if len(set(dims.values())) < len(dims):
            dims = {at: dims[at] for at in self._holding(origin, node, position)}
        if dims:
            yield self._resized(origin, node, position, dims)

    def _holding(self, origin: DimOrigin, node: Node, position: int) -> list[int]:
        """The elements of a size operand that are this constant."""
        held = self.analysis.trace.facts[node.inputs[position]].values or ()
        place = origin.tensor, origin.index
        elements = [
            at
            for at, value in enumerate(held)
            if value == origin.value
            and any((o.tensor, o.index) == place for o in self.analysis.trace.origins_of(value))
        ]
        if node.standard_op == "Tile":  # A count of 1 beside a longer axis repeats nothing.
            shape = self.facts[node.inputs[0]].shape or ()
            elements = [at for at in elements if shape[at : at + 1] == (1,)]
        return elements

    def _size_reader(self, origin: DimOrigin, clash: Node | None) -> tuple[Node, int] | None:
        """The first node on a constant's path that turns it into the size of an axis."""
        makers = [*map(self.graph.producer, origin.path[1:]), clash]
        for id, node in zip(origin.path, makers, strict=True):
            for position, read in enumerate(node.inputs if node else ()):
                if node and read == id and operand_role(node, position) == "size":
                    return node, position
        return None

    def _split(self, node: Node) -> Iterator[BakedOperand]:
        """Parts as long as the tensors that were joined, or else equal ones as `chunk` makes."""
        shape, id = self.facts[node.inputs[0]].shape, node.input(1)
        parts: Any = self.facts[id].values if id else None
        if not (shape and parts):
            return
        whole, count = shape[node.attribute("axis", 0)], len(parts)
        each = ceildiv(whole, count)
        options = [
            [part, *(dim for dim in self._dynamic_dims if self._at_export(dim) == part)][:4]
            for part in parts
        ]
        ways: Any = itertools.islice(itertools.product(*options), 256)
        joined = [way for way in ways if sum(way) == whole]
        chunks = (*[each] * (count - 1), whole - each * (count - 1))
        is_chunked = tuple(map(self._at_export, chunks)) == tuple(parts)
        new = joined[0] if len(joined) == 1 else chunks if is_chunked else None
        if new and (origin := self._first_constant(id, 0)):
            yield self._resized(origin, node, 1, dict(enumerate(new)))

    def _pad(self, broken: Constraint) -> Iterator[BakedOperand]:
        """Padding at the end that was worked out to reach a length, or a multiple."""
        for side, other in itertools.permutations((broken.left, broken.right)):
            for id in upstream(self.graph, [side.tensor or ""]):
                node = self.graph.producer(id)
                if node and node.standard_op == "Pad" and node.input(1) and not node.input(3):
                    yield from self._padded_axes(node, broken, side.dim, other.dim)

    def _padded_axes(
        self, node: Node, broken: Constraint, dim: Dim, other: Dim
    ) -> Iterator[BakedOperand]:
        old, new = (self.facts[id].shape or () for id in (node.inputs[0], node.outputs[0]))
        pads: Any = self.facts[node.inputs[1]].values or ()
        if len(pads) != 2 * len(old) or not all(isinstance(pad, int) for pad in pads):
            return
        for axis, size in enumerate(old):
            end, amount = axis + len(old), None
            times = exact_quotient(dim, new[axis]) if isinstance(size, Expr) else None
            if pads[axis] or not isinstance(times, int):
                continue
            if broken.relation == "multiple_of" and isinstance(other, int):
                period = other // math.gcd(other, times)
                amount = remainder(size * (period - 1), period) if pads[end] else None
            elif broken.relation in PINNING and times == 1:
                # One element at the end is how "same" convolutions are written, and is meant.
                is_worked_out = pads[end] > 1 or (self._moves(other) and not any(pads[: len(old)]))
                amount = maximum(other - size, 0) if is_worked_out else None
            if amount is None or self._at_export(amount) != pads[end]:
                continue
            if origin := self._first_constant(node.inputs[1], end):
                yield self._resized(origin, node, 1, {end: amount}, is_guess=True)

    def _first_constant(self, id: str, element: int) -> DimOrigin | None:
        trace = self.analysis.trace
        held = (trace.facts[id].values or ())[element]
        return next((o for o in trace.origins_of(held) if o.kind == "constant"), None)

    def _resized(
        self,
        origin: DimOrigin,
        node: Node,
        position: int,
        dims: Mapping[int, Dim],
        *,
        is_guess: bool = False,
    ) -> BakedOperand:
        facts = self.facts[node.inputs[position]]
        values = [dims.get(at, value) for at, value in enumerate(facts.values or ())]
        sizes = [
            formula_of(self.analysis, value) if at in dims or isinstance(value, int) else None
            for at, value in enumerate(values)
        ]
        arguments = {
            "position": position,
            "form": "sizes",
            "sizes": sizes,
            "scalar": not facts.shape,
        }
        shown = shape_text("?" if value is None else format_dim(value) for value in values)
        edit = Edit("compute_operand", node.outputs[0], arguments)
        text = f"give {node.label} the {node.input_names[position]} {shown}"
        return BakedOperand(origin, (edit,), text, is_guess)

    def _stored(self, origin: DimOrigin, dim: Dim, clash: Node) -> Iterator[BakedOperand]:
        array = candidate_pattern(self.graph, origin.tensor)
        first = self.graph.producer(origin.path[1]) if origin.path[1:] else clash
        if array is None or origin.axis is None or first is None:
            return
        dims = {origin.axis: dim}
        for broken in self.analysis.misfits(self.wanted):  # Its other axes, at the same node.
            for other, its_dim in self._pinned(broken) if broken.node == clash.id else ():
                if other.tensor == origin.tensor and other.axis is not None:
                    dims.setdefault(other.axis, its_dim)
        if (form := self._form(array, dims)) is None:
            return
        # An exporter shares equal constants, so a reader of another kind may mean something else.
        edits = tuple(
            Edit("compute_operand", node.outputs[0], {"position": position, **form})
            for node in dict.fromkeys(self.graph.consumers(origin.tensor))
            for position, id in enumerate(node.inputs)
            if id == origin.tensor and node.op == first.op and node.graph is first.graph
        )
        shape = shape_text(format_dim(dims.get(at, size)) for at, size in enumerate(array.shape))
        what = pattern_of(self.graph, origin.tensor, origin.axis) or "one slice"
        name = self.graph.tensor(origin.tensor).name
        if edits:
            yield BakedOperand(origin, edits, f"extend {name}, which holds {what}, to {shape}")

    def _form(self, array: Any, dims: dict[int, Dim]) -> dict[str, Any] | None:
        """How to compute a stored tensor at other sizes. None if its values do not say."""
        axes, shape = list(dims), list(array.shape)
        sizes = [
            formula_of(self.analysis, dims[a]) if a in dims else None for a in range(len(shape))
        ]
        dtype = element_type(array.dtype.name)
        # Any tensor is a repeat along an axis of size 1. Only for a batch is that the reading.
        if any(shape[axis] == 1 and not is_batch(self.analysis, dims[axis]) for axis in axes):
            return None
        if is_repeated(array, axes):
            lengths = np.array([shape[axis] for axis in axes if shape[axis] > 1], float)
            holds_its_length = np.isclose(
                array.flat[0], [lengths, 1 / lengths, lengths**-0.5]
            ).any()
            return None if holds_its_length else {"form": "repeat", "sizes": sizes}
        if min(axes) >= len(shape) - 2 and is_triangle(array):
            if len(set(dims.values())) > 1:
                return None
            dims |= dict.fromkeys((len(shape) - 2, len(shape) - 1), dims[axes[0]])
            return {"form": "triangle", "shape": shape, "size": sizes[axes[0]]}
        if is_counting(array, axes):
            return {"form": "ramp", "sizes": sizes, "dtype": dtype}
        if not axes[1:] and (levels := self._levels(array, axes[0], dims[axes[0]])):
            return {
                "form": "grids",
                "shape": shape,
                "axis": axes[0],
                "levels": levels,
                "dtype": dtype,
            }
        return None

    def _levels(self, array: Any, axis: int, dim: Dim) -> list[Any] | None:
        """The feature maps whose cells lie end to end along an axis, as a detector's anchors do."""
        parts = [dim]
        for node in self.graph.walk():
            if node.standard_op == "Concat" and len(node.inputs) > 1:
                shapes, at = [self.facts[id].shape for id in node.inputs], node.attribute("axis")
                if all(shapes) and sum(shape[at] for shape in shapes if shape) == dim:
                    parts = [shape[at] for shape in shapes if shape]
                    break
        levels, start = [], 0
        for part in parts:
            if (pair := self._maps.get(part)) is None:
                return None
            old = list(map(self._at_export, pair))
            cells = array.take(range(start, start + math.prod(old)), axis)
            cells = cells.reshape(*array.shape[:axis], *old, *array.shape[axis + 1 :])
            if not is_counting(cells, [axis, axis + 1]):
                return None
            levels.append([old, [formula_of(self.analysis, size) for size in pair]])
            start += math.prod(old)
        return levels

    @cached_property
    def _maps(self) -> dict[Dim, tuple[Dim, Dim]]:
        """The height and the width of each feature map, by their product."""
        shapes = dict.fromkeys(f.shape for f in self.facts.values() if len(f.shape or ()) > 2)
        pairs = (pair for shape in shapes if shape for pair in itertools.pairwise(shape[1:]))
        return {h * w: (h, w) for h, w in reversed(list(pairs)) if self._moves(h) or self._moves(w)}

    @cached_property
    def _dynamic_dims(self) -> list[Dim]:
        dims = dict.fromkeys(dim for facts in self.facts.values() for dim in facts.shape or ())
        return [dim for dim in dims if self._moves(dim)]

    def _moves(self, dim: Dim) -> bool:
        return evaluate(bare(dim), self.working) != evaluate(bare(dim), self.wanted)

    def _at_export(self, dim: Dim) -> int:
        return evaluate(bare(dim), self.working) or 0


# The operand whose elements are the sizes of the result, or for Slice and Range their ends.
_SIZE_POSITIONS = {
    "AffineGrid": 1,
    "ConstantOfShape": 0,
    "Expand": 1,
    "Range": 1,
    "Resize": 3,
    "Slice": 2,
    "Tile": 1,
}
