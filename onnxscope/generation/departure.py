"""Finds the first node at which a cached step departs from an uncached run of the same tokens."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.graph import Node, is_float
from onnxscope.graph.analysis import SHAPE_OPS, SOFTMAX_OPS, Dependence, dependence_of, downstream
from onnxscope.runtime import Run
from onnxscope.verification import Array, Precision, measure


@dataclass(frozen=True, slots=True)
class Departure:
    """A tensor of the cached step, with the part of the uncached run's that it should equal."""

    tensor: str
    node: Node
    value: Array
    expected: Array
    counterpart: str


def made_from(run: Run, id: str) -> set[str]:
    """The tensors that a tensor's values reach, and not only its shape."""
    return set(downstream(run.graph, [id], lambda node, _: node not in SHAPE_OPS))


def computed(run: Run) -> Iterator[tuple[str, Node]]:
    """Each tensor that a plain node made outside any loop, in running order."""
    for address in run.slots:
        node = run.graph.producers.get(address.id)
        if node and not node.bodies and not address.iterations:
            yield address.id, node


class StepPair:
    """A cached step of one token, and an uncached run that ends in that token.

    Tensors are paired by name, which the branches of a merged decoder and optimum's two files share.
    """

    def __init__(self, cached: Run, uncached: Run, length: int, precision: Precision) -> None:
        self.cached, self.uncached = cached, uncached
        self._length, self._precision = length, precision
        self._theirs = {
            (uncached.graph.tensor(id).name, node.op_type): id for id, node in computed(uncached)
        }

    def departures(self, tokens: str, states: Collection[str]) -> list[Departure]:
        """Sizes and counters differ by right, so start at the first activation that differs.

        From there, go back through operands that differ too, as far as they are no such counters.
        The earliest comes first. An RNN's `states` differ by right too: an uncached run has zeros.
        """
        activations = made_from(self.cached, tokens)
        floats = (
            id
            for id, _ in computed(self.cached)
            if id in activations and is_float(self.cached.type(id).dtype)
        )
        found = next(filter(None, map(self.departure, floats)), None)
        levels, chain = dependence_of(self.cached.graph), []
        while found:
            chain.append(found)
            is_counter = found.value.dtype.kind in "iu"
            earlier = (d for d in self._operands(found) if d and d.tensor not in states)
            found = next(earlier, None)
            if found and is_counter and levels[found.tensor] < Dependence.VALUES:
                break
        return chain[::-1]

    def ignores_first(self, number: int) -> bool:
        """Whether the uncached run's attention shows that its last token skips the first few."""
        weights = [self.uncached[id] for id, node in computed(self.uncached) if node in SOFTMAX_OPS]
        square = [w for w in weights if w.shape[-2:] == (self._length, self._length)]
        return bool(square) and not any(w[..., -1, :number].any() for w in square)

    def _operands(self, found: Departure) -> Iterator[Departure | None]:
        """Two exports number their nodes differently, so like nodes pair their operands by place."""
        theirs = self.uncached.graph.producers.get(found.counterpart)
        others = theirs.inputs if theirs and theirs.op == found.node.op else ()
        for at, id in enumerate(found.node.inputs):
            yield self.departure(id, others[at] if len(others) == len(found.node.inputs) else None)

    def departure(self, id: str, other: str | None = None) -> Departure | None:
        """None if the tensor agrees, or has no counterpart. `other` is that, where it is known."""
        node = self.cached.graph.producers.get(id)
        if node is None or id not in self.cached or node in SHAPE_OPS:
            return None
        other = other or self._theirs.get((self.cached.graph.tensor(id).name, node.op_type))
        if other is None or other not in self.uncached:
            return None
        value, whole = self.cached[id], self.uncached[other]
        if not (isinstance(value, np.ndarray) and value.size and value.ndim == np.ndim(whole)):
            return None
        sizes = list(zip(value.shape, whole.shape, strict=True))
        if any(ours != theirs and (ours, theirs) != (1, self._length) for ours, theirs in sizes):
            return None
        expected = whole[tuple(slice(theirs - ours, None) for ours, theirs in sizes)]
        found = measure(value, expected, precision=self._precision, masks=True)
        # Single elements of a large sum may be off by more than the tolerance; the norm is not.
        is_small = (found.relative or 0) <= self._precision.rtol and not found.non_finite
        if found.match or (is_float(value.dtype.name) and is_small and found.relative is not None):
            return None
        return Departure(id, node, value, np.asarray(expected), other)
