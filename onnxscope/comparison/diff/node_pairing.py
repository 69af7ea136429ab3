"""Pairs the nodes of two graphs, without running either."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from itertools import zip_longest

from onnxscope.comparison.diff.node_comparison import COMMUTATIVE_OPS, operand_key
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

    def operands(self, node: Node, other: Node) -> list[tuple[str, str]]:
        """The inputs of two nodes side by side, like with like if the op ignores their order."""
        ours, theirs = list(node.inputs), list(other.inputs)
        if node in COMMUTATIVE_OPS and node.op == other.op and len(ours) == len(theirs):
            keys = [_is_weight(node, id) or self.tensors.get(id) for id in ours]
            for at, key in enumerate(keys):
                found = [_is_weight(other, id) or id for id in theirs]
                free = (i for i, own in enumerate(keys) if found[i] == key and own != key)
                swap = at if found[at] == key else next(free, at)
                theirs[at], theirs[swap] = theirs[swap], theirs[at]
        return list(zip_longest(ours, theirs, fillvalue=""))

    def _pair_graphs(self, new: Graph, old: Graph) -> None:
        self.tensors |= {
            id: matched.name for id, matched in pair_ends(new.inputs, old.inputs).items()
        }
        ours, theirs = working_nodes(new), working_nodes(old)
        if self._share_names:
            self._pair_by(lambda node: (node.op_type, _names(node, node.outputs)), ours, theirs)
            self._pair_by(lambda node: node.name and (node.op_type, node.name), ours, theirs)
        else:
            written = set(map(_as_written, theirs))
            if 2 * sum(_as_written(node) in written for node in ours) >= min(
                len(ours), len(theirs)
            ):
                self._pair_by(_as_written, ours, theirs)
            self._pair_downwards(ours, theirs, with_ops=True)
            self._pair_upwards(new, old)
            self._pair_by(lambda node: node.name and (node.op_type, node.name), ours, theirs)
            self._pair_by(_initializer_names, ours, theirs)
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
            operands = operand_key(node, reads) if with_ops else tuple(reads)
            return (with_ops and node.op_type, operands) if reads else None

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
        pending = [
            (id, matched.name) for id, matched in pair_ends(new.outputs, old.outputs).items()
        ]
        for node in new.nodes:
            if other := self.nodes.get(node):
                pending += self.operands(node, other)
        while pending:
            id, other_id = pending.pop()
            ours, theirs = new.producers.get(id), old.producers.get(other_id)
            if not (ours and theirs) or ours.is_constant or ours.op_type != theirs.op_type:
                continue
            if ours not in self.nodes and theirs not in self._taken:
                self._pair(ours, theirs)
                pending += self.operands(ours, theirs)


def working_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if not node.is_constant]


def variables(node: Node) -> list[str]:
    return [id for id in node.inputs if id and not _is_weight(node, id)]


def _is_weight(node: Node, id: str) -> bool:
    return bool(id) and node.graph.tensor(id).stored is not None


def _as_written(node: Node) -> Hashable:
    return node.op_type, node.name, _names(node, node.inputs), _names(node, node.outputs)


def _names(node: Node, ids: Sequence[str]) -> tuple[str, ...]:
    return tuple(id and node.graph.tensor(id).name for id in ids)


def _initializer_names(node: Node) -> Hashable:
    """A weight keeps its module's name from one export to the next."""
    tensors = (node.graph.tensor(id) for id in node.inputs if id)
    names = [tensor.name for tensor in tensors if tensor.kind == "initializer"]
    return (node.op_type, *names) if names else None


def _likeness(node: Node, other: Node) -> tuple[bool, ...]:
    """To choose among siblings that read the same tensors."""
    return (
        node.has_attributes_of(other) and _small_weights(node) == _small_weights(other),
        _initializer_names(node) == _initializer_names(other),
        bool(node.name) and node.name == other.name,
    )


def _small_weights(node: Node) -> object:
    """The values of the small constants that do an attribute's job, such as axes."""
    tensors = (node.graph.tensor(id) for id in node.inputs if _is_weight(node, id))
    small = [tensor for tensor in tensors if math.prod(tensor.stored_shape or ()) <= _SMALL]
    try:
        return [tensor.value().tolist() for tensor in small]
    except MissingWeightError:
        return None
