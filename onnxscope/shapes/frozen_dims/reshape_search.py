"""Rewrites the Reshape targets in which an export froze a size that should follow the inputs."""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.findings import Edit
from onnxscope.graph import Graph, Node
from onnxscope.shapes import PINNING, Analysis
from onnxscope.shapes.algebra import symbols_of
from onnxscope.shapes.frozen_dims.reshape_axes import (
    Axis,
    Factor,
    Layout,
    Varying,
    layouts,
    wanted_shape,
)
from onnxscope.transforms import ReshapeTarget, with_reshape_targets

Sizes = Mapping[str, int]
Shape = tuple[int, ...]
Dims = Sequence[object]
SizeHint = tuple[tuple[str, int], ...]
# Each edit costs one shape inference of the whole model, so a small model is allowed more of them.
_LEAST_INFERENCES, _MOST_NODES_INFERRED = 32, 200_000
_MOST_ATTEMPTS = 24
_MOST_GUESSES = 16
_MOST_LAYOUTS = 4
_MOST_PERMUTED = 4
_LARGEST_SIDE, _MOST_SIDES = 8192, 64


@dataclass(frozen=True, slots=True)
class FreedReshapes:
    """`graph` has the `edits`, and `analysis` is of that graph.

    The edited Reshapes in `splits` cut a dynamic size into parts: which of them varies is a guess.
    """

    edits: tuple[Edit, ...]
    graph: Graph
    analysis: Analysis
    splits: tuple[str, ...] = ()


def free_reshapes(
    analysis: Analysis, working: Sizes, wanted: Sizes, *, always: bool = False
) -> FreedReshapes:
    """Edit one Reshape after another, until the `wanted` sizes violate no shape constraint.

    Every shape stays as it was at the `working` sizes. If a violation is left, the result is the
    attempt that came furthest. Sizes that fit are left alone, unless `always` is set.
    """
    if not (always or analysis.misfits(wanted)):
        return FreedReshapes((), analysis.graph, analysis)
    return _Search(analysis, working, wanted).run()


def traced_sizes(analysis: Analysis, near: Sizes) -> dict[str, int] | None:
    """Guess the input sizes at which the model was exported. Ties go to a square, then to `near`.

    A Reshape fixes only the product of its sizes. With a wrong guess of the factors, the targets
    would be freed in the wrong places, and the result would still run.
    """
    evidence = _size_hints(analysis)
    squares = list(_square_sizes(analysis, near))
    found = [*squares, analysis.nearest_sizes(near)]
    for guess in list(dict.fromkeys(itertools.chain(*evidence)))[:_MOST_GUESSES]:
        sizes = analysis.nearest_sizes({**near, **dict(guess)}, fixed=dict(guess))
        # A number in a target may be the product of two dims. Skip a guess that forces one to 1.
        rest = (name for name, size in (sizes or {}).items() if size == 1 != near.get(name))
        if all(name in dict(guess) or analysis.limits[name].max == 1 for name in rest):
            found.append(sizes)

    def support(sizes: Sizes) -> list[int]:
        *sure, weak = (
            sum(all(sizes[n] == size for n, size in row) for row in rows) for rows in evidence
        )
        return [*sure, sizes in squares, weak]

    return max(filter(None, found), key=support, default=None)


def _square_sizes(analysis: Analysis, near: Sizes) -> Iterator[dict[str, int] | None]:
    """Where only the area of an image is frozen, the sizes at which it is a square."""
    for tensor in analysis.graph.inputs:
        shape = analysis.facts[tensor.id].shape or ()
        names = list(map(str, shape[-2:])) if len(shape) > 3 else []
        limits = [analysis.limits[name] for name in names if name in analysis.limits]
        if len(limits) < 2 or any(limit.frozen for limit in limits):
            continue
        joint = [c for c in analysis.meant_constraints if {s.name for s in c.symbols} == set(names)]
        # Behind convolutions without padding, a fixed area is no proof of a maximum.
        is_fixed = any(c.relation in PINNING and not symbols_of(c.right.dim) for c in joint)
        if not is_fixed and any(limit.max is None for limit in limits):
            continue
        sides = np.arange(1, _LARGEST_SIDE)
        for constraint in joint:
            sides = sides[constraint.holds_for_each(dict.fromkeys(names, sides))]
        if 0 < len(sides) <= _MOST_SIDES:
            # Strides make a few sides give one area, and people export at the roundest.
            side = max(sides.tolist(), key=lambda side: side & -side)
            yield analysis.nearest_sizes({**near, **dict.fromkeys(names, side)}, fixed=names)


def _size_hints(analysis: Analysis) -> list[list[SizeHint]]:
    """The sizes that the file suggests for bounded input dims, in three lists, the surest first.

    They come from declared shapes, from targets that restore the input shape of another Reshape,
    and from the leading or trailing axes that a Reshape may leave unchanged.
    """
    graph, facts = analysis.graph, analysis.facts
    bounded = {name for name, limits in analysis.limits.items() if limits.max is not None}
    # Beside a -1, a frozen height and width have no maximum: their product must be a multiple.
    products = (c for c in analysis.meant_constraints if c.relation == "multiple_of")
    bounded |= {symbol.name for c in products if len(c.symbols) > 1 for symbol in c.symbols}

    def hints(pairs: Iterable[tuple[Dims, Dims]]) -> list[SizeHint]:
        axes = (itertools.takewhile(_may_be_equal, zip(*pair, strict=False)) for pair in pairs)
        rows = (
            tuple((str(d), size) for d, size in row if isinstance(size, int) and str(d) in bounded)
            for row in axes
        )
        return list(dict.fromkeys(filter(None, rows)))

    typed = (t for t in graph.tensors.values() if t.declared and t.id in facts)
    declared = ((facts[t.id].shape or (), getattr(t.declared, "shape", None) or ()) for t in typed)
    ends = ((n.inputs[0], n.outputs[0]) for n in graph.walk() if _is_reshape(n))
    own = dict.fromkeys((facts[a].shape or (), facts[b].shape or ()) for a, b in ends)
    restored = (
        (data, result)
        for (data, _), (_, result) in itertools.product(own, own)
        if len(data) == len(result) and all(map(_may_be_equal, zip(data, result, strict=True)))
    )
    leading = ((data[:end], result) for data, result in own for end in range(len(data), 0, -1))
    trailing = ((data[::-1], result[::-1]) for data, result in own)
    return list(map(hints, (declared, restored, itertools.chain(leading, trailing))))


def _may_be_equal(dims: Dims) -> bool:
    return dims[0] == dims[1] or not all(isinstance(dim, int) for dim in dims)


class _Search:
    """Depth first, over the few Reshapes that can be read in more than one way.

    Each edit costs an inference, so a choice is at once made for all the Reshapes that look the
    same, as in repeated layers. When the walk comes to one of those, it is checked like any other.
    """

    def __init__(self, analysis: Analysis, working: Sizes, wanted: Sizes) -> None:
        self._first, self._working, self._wanted = analysis, working, wanted
        self._graph = graph = analysis.graph
        self._places = {node.id: at for at, node in enumerate(graph.walk())}
        self._kinds: dict[str, object] = {}
        for node in filter(_is_reshape, graph.walk()):
            old, result = (_shape(analysis, id, working) for id in (node.inputs[0], *node.outputs))
            if old and result and math.prod(old) == math.prod(result):
                around = graph.producer(node.inputs[0]), *graph.consumers(node.outputs[0])
                ops = tuple(other and other.op_type for other in around)
                self._kinds[node.id] = old, result, ops, node.graph
        self._factors: dict[str, Axis] = {}
        self._splits: set[str] = set()
        for tensor in graph.inputs:
            self._axes(analysis, tensor.id)
        self._inferences_left = _LEAST_INFERENCES + _MOST_NODES_INFERRED // (len(self._places) or 1)

    def run(self) -> FreedReshapes:
        best: tuple[float, dict[str, ReshapeTarget], Analysis] = (-1, {}, self._first)
        attempts: list[dict[object, int]] = [{}]
        for _ in range(_MOST_ATTEMPTS):
            if not attempts or best[0] == math.inf or not self._inferences_left:
                break
            choices = attempts.pop()
            targets, analysis, options = self._attempt(choices)
            reached = self._first_violation(analysis)
            if reached > best[0]:
                best = reached, targets, analysis
            # Leave the choices before it as they are, so that no attempt is made twice.
            settled = dict(choices)
            for kind, number in options.items():
                if kind not in choices:
                    attempts += [{**settled, kind: at} for at in range(number - 1, 0, -1)]
                    settled[kind] = 0
        _, targets, analysis = best
        ids = sorted(targets, key=self._places.__getitem__)
        edits = tuple(Edit("set_reshape_target", id, targets[id]) for id in ids)
        return FreedReshapes(
            edits, analysis.graph, analysis, tuple(i for i in ids if i in self._splits)
        )

    def _attempt(
        self, choices: Mapping[object, int]
    ) -> tuple[dict[str, ReshapeTarget], Analysis, dict[object, int]]:
        """The targets, their inference, and how many layouts each kind of Reshape offered."""
        targets: dict[str, ReshapeTarget] = {}
        options: dict[object, int] = {}
        analysis, limit = self._first, self._first_violation(self._first)
        for id, kind in self._kinds.items():
            if self._places[id] > limit or not self._inferences_left:
                break
            node = self._graph.node(id)
            found = self._layouts(analysis, node, is_edited=id in targets)
            if not found:
                continue
            layout = found[min(choices.get(kind, 0), len(found) - 1)]
            if wanted_shape(layout) != _shape(analysis, node.outputs[0], self._wanted):
                if (target := self._target(analysis, node, layout)) is None:
                    continue
                targets[id] = target
                if kind not in options and self._reads_only_inputs(target):
                    later = (i for i, k in self._kinds.items() if k == kind and i not in targets)
                    targets |= {i: target for i in later if self._is_frozen_like(i, id)}
                analysis = Analysis(with_reshape_targets(self._graph, targets))
                self._inferences_left -= 1
                limit = self._first_violation(analysis)
            options.setdefault(kind, len(found))
            for dim, axis in zip(analysis.facts[node.outputs[0]].shape or (), layout, strict=False):
                if not isinstance(dim, int) and len(axis) > 1:
                    self._factors[str(dim)] = axis
        return targets, analysis, options

    def _first_violation(self, analysis: Analysis) -> float:
        nodes = (analysis.graph.node(c.node) for c in analysis.misfits(self._wanted))
        matches = (same_node(node, self._graph) for node in nodes)
        return min(
            (self._places[matched.id] if matched else 0 for matched in matches), default=math.inf
        )

    def _is_frozen_like(self, id: str, other: str) -> bool:
        requests = (self._first.facts[self._graph.node(i).inputs[1]].values for i in (id, other))
        one, two = (values and tuple(map(str, values)) for values in requests)
        return one == two and self._places[id] > self._places[other]

    def _layouts(self, analysis: Analysis, node: Node, *, is_edited: bool) -> list[Layout]:
        """The possible output layouts. A target that fits is kept, unless its -1 absorbs a dim."""
        axes = self._axes(analysis, node.inputs[0])
        result = _shape(self._first, node.outputs[0], self._working)
        if axes is None or result is None:
            return []
        ways = (layouts([f for axis in row for f in axis], result) for row in _orders(axes))
        found = next(filter(None, (list(itertools.islice(w, _MOST_LAYOUTS)) for w in ways)), [])
        now = _shape(analysis, node.outputs[0], self._wanted)
        if now and math.prod(now) == math.prod(wanted_shape(axes)) and not is_edited:
            fitting = [layout for layout in found if wanted_shape(layout) == now]
            dims = analysis.facts[node.outputs[0]].shape or ()
            if not (found and _hides_a_size(dims, found[0], only_ones=bool(fitting))):
                return fitting[:1]
        # A size that is split but does not move stays a number, and so stays pinned.
        pinned = [_number(factor) for axis in axes for factor in axis]
        found = found or list(itertools.islice(layouts(pinned, result), _MOST_LAYOUTS))
        return found or self._stretched(axes, node, result)

    def _stretched(self, axes: Layout, node: Node, result: Shape) -> list[Layout]:
        """Guess which part of a split dynamic axis varies: one sized like an input dim, or the first."""
        grown = math.prod(wanted_shape(axes)), math.prod(result)
        old = _shape(self._first, node.inputs[0], self._working) or ()
        changed = [at for at, size in enumerate(wanted_shape(axes)) if size != old[at]]
        if len(changed) != 1:
            return []
        split = changed[0]
        before, through = math.prod(old[:split]), math.prod(old[: split + 1])
        parts = {
            at: (size, size * grown[0] // grown[1])
            for at, size in enumerate(result)
            if math.prod(result[:at]) >= before and size * grown[0] % grown[1] == 0
        }
        dims = {(size, self._wanted.get(name)) for name, size in self._working.items()}
        alike = (at for at in parts if parts[at] in dims and math.prod(result[: at + 1]) <= through)
        leading = (at for at in parts if math.prod(result[:at]) == before)
        if (at := next(itertools.chain(alike, leading), None)) is None:
            return []
        self._splits.add(node.id)
        first = _kept(axes[:split], old, result[:at])
        last = _kept(axes[:split:-1], old[::-1], result[:at:-1])
        return [(*first, (Varying("", "", 0, *parts[at]),), *last[::-1])]

    def _axes(self, analysis: Analysis, id: str) -> Layout | None:
        """A tensor's shape as factors. A dim that is seen for the first time is one factor."""
        old, new = (_shape(analysis, id, sizes) for sizes in (self._working, self._wanted))
        if old is None or new is None:
            return None
        return tuple(
            (dim,)
            if isinstance(dim, int)
            else self._factors.setdefault(str(dim), (Varying(str(dim), id, at, old[at], new[at]),))
            for at, dim in enumerate(analysis.facts[id].shape or ())
        )

    def _target(self, analysis: Analysis, node: Node, layout: Layout) -> ReshapeTarget | None:
        """The new target. It uses 0 and -1 if they suffice, or else reads other tensors' shapes."""
        data = self._axes(analysis, node.inputs[0]) or ()
        shape: list[int | str] = []
        sizes: dict[str, list[Any]] = {}
        for at, (axis, size) in enumerate(zip(layout, wanted_shape(layout), strict=True)):
            if all(isinstance(factor, int) for factor in axis):
                shape.append(size)
            elif data[at : at + 1] == (axis,):
                shape.append(0)
            else:
                shape.append(" * ".join(str(getattr(factor, "name", factor)) for factor in axis))
                sizes[str(shape[-1])] = [
                    f if isinstance(f, int) else [f.tensor, f.axis] for f in axis
                ]
        if sum(isinstance(size, str) for size in shape) <= 1:
            return {"shape": [-1 if isinstance(size, str) else size for size in shape]}
        target = {"shape": shape, "sizes": sizes}
        return target if all(_can_read(node, id) for id in _sources(target)) else None

    def _reads_only_inputs(self, target: ReshapeTarget) -> bool:
        return _sources(target) <= {tensor.id for tensor in self._graph.inputs}


def same_node(node: Node, graph: Graph) -> Node | None:
    """The node in another version of the model, found by its output, since unnamed ids shift."""
    made = next(filter(None, node.outputs), "")
    return graph.producer(made) if graph.has_tensor(made) else None


def _is_reshape(node: Node) -> bool:
    return node.standard_op == "Reshape" and bool(node.input(1))


def _shape(analysis: Analysis, id: str, sizes: Sizes) -> Shape | None:
    shape = analysis.shape_at(id, sizes)
    return tuple(size or 0 for size in shape) if shape is not None and all(shape) else None


def _kept(axes: Layout, old: Shape, sizes: Shape) -> list[Axis]:
    """Axes of these sizes. The leading ones that equal the `old` shape stay dynamic."""
    same = [axis for at, axis in enumerate(axes, 1) if old[:at] == sizes[:at]]
    return [*same, *((size,) for size in sizes[len(same) :])]


def _number(factor: Factor) -> Factor:
    return factor if isinstance(factor, int) or factor.working != factor.wanted else factor.working


def _orders(axes: Layout) -> Iterator[Sequence[Sequence[Any]]]:
    """The orders in which each axis may hold its factors, starting with the recorded one."""
    if max(map(len, axes), default=0) > _MOST_PERMUTED:
        return iter([axes])
    return itertools.islice(itertools.product(*map(itertools.permutations, axes)), 64)


def _hides_a_size(dims: Sequence[object], layout: Layout, *, only_ones: bool) -> bool:
    """Whether a -1 takes up a size that has an axis of its own, as in `[1, 7, -1]` for a batch.

    Where the result keeps the sizes in their order, as `[1, -1]` does, only a 1 is suspect.
    """
    pairs = zip(dims, wanted_shape(layout), layout, strict=True)
    return any(
        isinstance(dim, int) and dim != wanted and (not only_ones or dim == len(axis) == 1)
        for dim, wanted, axis in pairs
    )


def _sources(target: ReshapeTarget) -> set[str]:
    factors = (factor for size in target.get("sizes", {}).values() for factor in size)
    return {factor[0] for factor in factors if not isinstance(factor, int)}


def _can_read(node: Node, id: str) -> bool:
    """Whether a tensor is in a node's scope. A subgraph sees outer tensors; a function does not."""
    home, graph = node.graph.tensor(id).graph, node.graph
    while graph is not home and graph.owner and not graph.owner.is_call:
        graph = graph.owner.graph
    return graph is home
