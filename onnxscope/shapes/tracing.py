"""Where a dim was born: a second pass of the same rules, over dims that remember."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxscope.graph import Graph, Node, dtype_name
from onnxscope.shapes.algebra import Dim, bare
from onnxscope.shapes.algebra.trails import Birth, Trail, traced, trails_of
from onnxscope.shapes.binding import Binding, InputDims
from onnxscope.shapes.constraints import Constraint
from onnxscope.shapes.facts import MOST_VALUES, Facts, is_integer
from onnxscope.shapes.inference import Inference
from onnxscope.shapes.symbols import Origin

Observer = Callable[[str], Sequence[int] | None]


@dataclass(frozen=True, slots=True)
class DimOrigin:
    """One place where a dim was born, and the `path` of tensors from there.

    input        `axis` of a graph input
    input_value  the element at `index` of a fed tensor
    weight       `axis` of a stored tensor
    constant     the element at `index` of a stored tensor, such as a Reshape's target
    attribute    `node` made it from its attributes or its definition
    data         `node` took it from values
    no_rule      the trail ends at `node`
    """

    kind: Birth
    tensor: str
    axis: int | None
    index: tuple[int, ...] | None
    node: str | None
    value: Dim
    path: tuple[str, ...]


class DimTrace(Inference):
    """Build one with `trace_dims`."""

    observed: Observer | None = None

    def origins(self, tensor: str, axis: int) -> list[DimOrigin]:
        """Where an axis comes from, the most direct source first. Empty if its rank is unknown."""
        shape = self.facts.get(tensor, Facts()).shape
        return [] if shape is None else self.origins_of(shape[axis])

    def origins_of(self, dim: Dim) -> list[DimOrigin]:
        """The same for any dim of this pass, such as a constraint's side."""
        found = []
        came_from: dict[Trail, Trail | None] = {}
        pending: list[tuple[Trail, Trail | None]] = [(t, None) for t in reversed(trails_of(dim))]
        while pending:
            trail, later = pending.pop()
            if trail not in came_from:
                came_from[trail] = later
                pending += [(parent, trail) for parent in reversed(trail.parents)]
                if trail.birth:
                    found.append(self._origin(trail, trail.birth, came_from))
        return found

    def clashes(self, node: str | None = None) -> list[Constraint]:
        """The constraints that are violated, in running order; or those of one node."""
        mine = (c for c in self.constraints if node in (None, c.node))
        return [constraint for constraint in mine if constraint.holds() is False]

    def set(self, id: str, facts: Facts, producer: Node | None) -> None:
        tensor = self.graph.tensor(id)
        is_stored, is_fed = (
            tensor.stored is not None,
            tensor.kind == "input" and not tensor.graph.parent,
        )
        shape: Any = facts.shape
        seen = (
            self.observed(id)
            if self.observed and not is_stored and facts.kind == "tensor"
            else None
        )
        if seen is not None and (shape is None or len(shape) == len(seen)):
            pairs = zip(shape or [None] * len(seen), seen, strict=True)
            shape = [d if isinstance(d, int) else traced(int(n), trails_of(d)) for d, n in pairs]

        def stamped(dim: Any, axis: int | None, position: int | None, birth: Birth) -> Any:
            parents = trails_of(dim)
            trail = Trail(id, axis, position, bare(dim), parents, None if parents else birth)
            return traced(dim, (trail,))

        made: Birth = "no_rule" if producer and producer.id in self.gaps else "attribute"
        made = "data" if producer is None else made
        if shape is not None:
            birth: Birth = "weight" if is_stored else "input" if is_fed else made
            shape = tuple(stamped(dim, axis, None, birth) for axis, dim in enumerate(shape))
        values = facts.values
        if values and is_integer(facts.dtype):
            birth = "constant" if is_stored else "input_value" if is_fed else made
            values = tuple(stamped(value, None, at, birth) for at, value in enumerate(values))
        span: Any = facts.span and tuple(
            stamped(end, None, None, made) if trails_of(end) else end for end in facts.span
        )
        self.facts[id] = replace(facts, shape=shape, values=values, span=span)

    def new_dim(
        self, node: Node, output: int, axis: int, origin: Origin | None = None, *, least: int = 0
    ) -> Dim:
        dim: Any = super().new_dim(node, output, axis, origin, least=least)
        birth = self.symbols.entries[dim.atom.name].origin
        seen = self.observed(node.outputs[output]) if self.observed else None
        dim = int(seen[axis]) if seen is not None and axis < len(seen) else dim
        return traced(dim, (Trail(node.outputs[output], axis, None, dim, (), birth),))

    def _origin(self, first: Trail, kind: Birth, later: Mapping[Trail, Trail | None]) -> DimOrigin:
        path: dict[str, None] = {}
        trail: Trail | None = first
        while trail:
            path[trail.tensor], trail = None, later[trail]
        index = None
        if first.position is not None:
            shape: Any = self.facts[first.tensor].shape
            index = tuple(map(int, np.unravel_index(first.position, tuple(map(int, shape)))))
        producer = self.graph.producer(first.tensor) or self.graph.tensor(first.tensor).graph.owner
        node = producer.id if producer and kind in ("attribute", "data", "no_rule") else None
        return DimOrigin(kind, first.tensor, first.axis, index, node, first.value, tuple(path))


def trace_dims(
    graph: Graph,
    feeds: Mapping[str, Any] | None = None,
    *,
    observed: Observer | None = None,
    binding: Binding | None = None,
) -> DimTrace:
    """Infer again, keeping every dim's history. It costs about five plain inferences.

    With `feeds`, the inputs have those arrays' shapes, whatever the file declares, so dims are
    integers. `observed` gives a tensor's shape in a run, by id, or None: it settles the dims that
    inference cannot, such as data-dependent ones.
    """
    inputs = InputDims(graph)
    given = inputs.facts(binding or Binding({}, {}))
    for position, tensor in enumerate(graph.inputs):
        fed = (feeds or {}).get(tensor.id)
        if isinstance(fed, np.ndarray):
            # Fed sizes are short vectors. Ids and masks are left to element provenance.
            holds_sizes = fed.dtype.kind in "iub" and fed.ndim < 2 and fed.size <= MOST_VALUES
            values = tuple(map(int, fed.ravel())) if holds_sizes else None
            given[position] = Facts(dtype_name(fed.dtype), fed.shape, values)
    trace = DimTrace(graph, inputs.symbols)
    trace.observed = observed
    trace.walk(graph, given)
    return trace
