"""Pairs the nodes of two graphs, without running either."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial

from onnxscope.comparison.matching.alignment import pair_ends
from onnxscope.graph import Graph, Node
from onnxscope.graph.io import MissingWeightError

Key = Callable[[Node], Hashable]
_SMALL = 8


class Pairing:
    """`nodes` and `tensors` map those of the new graph to the old one's. Constants count as weights.

    Exporters number nodes as they go, so one insertion shifts every later name. Names come first
    only where the graphs are known to `share_names`; else the wiring does.
    """

    def __init__(self, new: Graph, old: Graph, *, share_names: bool = False) -> None:
        self.nodes: dict[Node, Node] = {}
        self.tensors: dict[str, str] = {}
        self._taken: set[Node] = set()
        self._share_names = share_names
        self._pair_graphs(new, old)

    def _pair_graphs(self, new: Graph, old: Graph) -> None:
        self.tensors |= {
            id: matched.name for id, matched in pair_ends(new.inputs, old.inputs).items()
        }
        ours, theirs = working_nodes(new), working_nodes(old)
        if self._share_names:
            self._pair_by(lambda node: (node.op_type, *node.proto.output), ours, theirs)
            self._pair_by(lambda node: node.name and (node.op_type, node.name), ours, theirs)
        else:
            spelt = set(map(_spelling, theirs))
            if 2 * sum(_spelling(node) in spelt for node in ours) >= min(len(ours), len(theirs)):
                self._pair_by(_spelling, ours, theirs)
            self._pair_downwards(ours, theirs, with_ops=True)
            self._pair_upwards(new, old)
            self._pair_by(lambda node: node.name and (node.op_type, node.name), ours, theirs)
            self._pair_by(_stored_names, ours, theirs)
            self._pair_downwards(ours, theirs, with_ops=True)
            self._pair_upwards(new, old)
            self._pair_downwards(ours, theirs, with_ops=False)
        for node in ours:
            other = self.nodes.get(node)
            for name in node.bodies.keys() & other.bodies.keys() if other else ():
                self._pair_graphs(node.bodies[name], other.bodies[name])  # type: ignore[union-attr]

    def _pair(self, node: Node, other: Node) -> None:
        self.nodes[node] = other
        self._taken.add(other)
        self.tensors |= {a: b for a, b in zip(node.outputs, other.outputs, strict=False) if a and b}

    def _unpaired(self, key: Key, theirs: Iterable[Node]) -> dict[Hashable, list[Node]]:
        found: dict[Hashable, list[Node]] = {}
        for other in theirs:
            if other not in self._taken and (value := key(other)):
                found.setdefault(value, []).append(other)
        return found

    def _pair_by(self, key: Key, ours: Sequence[Node], theirs: Sequence[Node]) -> None:
        waiting = self._unpaired(key, theirs)
        for node in ours:
            if node not in self.nodes and (alike := waiting.get(key(node))):
                self._pair(node, alike.pop(0))

    def _pair_downwards(
        self, ours: Sequence[Node], theirs: Sequence[Node], *, with_ops: bool
    ) -> None:
        """Nodes that read the same tensors. With another op, their readers must be paired too."""

        def key(node: Node, reads: Sequence[str | None]) -> Hashable:
            return (with_ops and node.op_type, *reads) if reads else None

        waiting = self._unpaired(lambda other: key(other, variables(other)), theirs)
        for node in (node for node in ours if node not in self.nodes):
            alike = waiting.get(key(node, [self.tensors.get(id) for id in variables(node)]), [])
            fitting = [other for other in alike if with_ops or self._feeds_the_same(node, other)]
            if fitting:
                other = (
                    fitting[0] if len(fitting) == 1 else max(fitting, key=partial(_likeness, node))
                )
                alike.remove(other)
                self._pair(node, other)

    def _feeds_the_same(self, node: Node, other: Node) -> bool:
        ours, theirs = (
            {r for id in n.outputs if id for r in n.graph.consumers(id)} for n in (node, other)
        )
        return {self.nodes.get(reader) for reader in ours} == theirs

    def _pair_upwards(self, new: Graph, old: Graph) -> None:
        """Nodes of one op that make the same operand of paired nodes."""
        ends = [(id, matched.name) for id, matched in pair_ends(new.outputs, old.outputs).items()]
        for node in new.nodes:
            if other := self.nodes.get(node):
                ends += zip(node.inputs, other.inputs, strict=False)
        while ends:
            id, other_id = ends.pop()
            ours, theirs = new.index.producers.get(id), old.index.producers.get(other_id)
            if not (ours and theirs) or ours.is_constant or ours.op_type != theirs.op_type:
                continue
            if ours not in self.nodes and theirs not in self._taken:
                self._pair(ours, theirs)
                ends += zip(ours.inputs, theirs.inputs, strict=False)


def working_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if not node.is_constant]


def variables(node: Node) -> list[str]:
    return [id for id in node.inputs if id and node.graph.tensor(id).stored is None]


def _spelling(node: Node) -> Hashable:
    return node.op_type, node.name, tuple(node.proto.input), tuple(node.proto.output)


def _stored_names(node: Node) -> Hashable:
    """A weight keeps its module's name from one export to the next."""
    tensors = (node.graph.tensor(id) for id in node.inputs if id)
    names = [tensor.name for tensor in tensors if tensor.kind == "initializer"]
    return (node.op_type, *names) if names else None


def _likeness(node: Node, other: Node) -> tuple[bool, ...]:
    """To choose among siblings that read the same tensors."""
    return (
        _settings(node) == _settings(other),
        _stored_names(node) == _stored_names(other),
        bool(node.name) and node.name == other.name,
    )


def _settings(node: Node) -> object:
    """Its attributes, and the small constants that take their place, such as axes."""
    tensors = (node.graph.tensor(id) for id in node.inputs if id)
    small = [t for t in tensors if t.stored is not None and math.prod(t.stored.dims) <= _SMALL]
    try:
        return list(node.proto.attribute), [tensor.value().tolist() for tensor in small]
    except MissingWeightError:
        return None
