"""Walks along a model's edges. All are lazy, visit nothing twice, and so end on a cycle.

`upstream` and `downstream` follow a value into, around and out of subgraphs, as wiring.py states.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import TypeVar
from weakref import WeakKeyDictionary

from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis.wiring import wiring_of

Item = TypeVar("Item", bound=Hashable)
# Whether a walk may pass between a node's input at this position and the node's outputs.
Through = Callable[[Node, int], bool]
# By tensor id: the tensor at the other end of an edge, and the id of the node and the position
# that `Through` is asked about. The node's id is "" for a plain copy, which is always followed.
_Edges = dict[str, list[tuple[str, str, int]]]

_known: WeakKeyDictionary[Graph, tuple[_Edges, _Edges]] = WeakKeyDictionary()


def reachable(
    starts: Iterable[Item],
    neighbors: Callable[[Item], Iterable[Item]],
    avoid: Container[Item] = (),
) -> Iterator[Item]:
    """The starts and all that `neighbors` leads to from them, nearest first, less `avoid`."""
    queue = [item for item in dict.fromkeys(starts) if item not in avoid]
    seen = set(queue)
    for item in queue:
        yield item
        for other in neighbors(item):
            if other not in seen and other not in avoid:
                seen.add(other)
                queue.append(other)


def postorder(starts: Iterable[Item], neighbors: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """The same items as `reachable`, depth first, each after its neighbors."""
    order: list[Item] = []
    seen: set[Item] = set()
    stack: list[tuple[Item | None, Iterator[Item]]] = [(None, iter(starts))]
    while stack:
        if (item := next((other for other in stack[-1][1] if other not in seen), None)) is not None:
            seen.add(item)
            stack.append((item, iter(neighbors(item))))
        elif (done := stack.pop()[0]) is not None:
            order.append(done)
    return order


def edges_into(graph: Graph, id: str) -> list[tuple[str, Node | None, int]]:
    """Each tensor that one is directly made from, with the node and position that read it.

    The node is None for a value that only enters or leaves a subgraph.
    """
    node = graph.index.producers.get(id)
    if node and not node.bodies:
        return [(read, node, at) for at, read in enumerate(node.inputs) if read]
    edges = _subgraph_edges(graph)[0].get(id, ())
    return [(source, graph.node(owner) if owner else None, at) for source, owner, at in edges]


def upstream(
    graph: Graph, ids: Iterable[str], through: Through | None = None, avoid: Container[str] = ()
) -> Iterator[str]:
    """These tensors and those that they are computed from, nearest first.

    `through(node, position)` says whether to pass from a node's outputs to that input. A value
    that only enters or leaves a subgraph is followed without asking. No path visits `avoid`.
    """

    def sources(id: str) -> list[str]:
        edges = edges_into(graph, id)
        return [read for read, node, at in edges if not (node and through) or through(node, at)]

    return reachable(filter(None, ids), sources, avoid)


def downstream(
    graph: Graph, ids: Iterable[str], through: Through | None = None, avoid: Container[str] = ()
) -> Iterator[str]:
    """These tensors and those computed from them, nearest first. The arguments are `upstream`'s."""
    edges, consumers = _subgraph_edges(graph)[1], graph.index.consumers

    def targets(id: str) -> Iterator[str]:
        for target, owner, at in edges.get(id, ()):
            if not (owner and through) or through(graph.node(owner), at):
                yield target
        for node in consumers.get(id, ()):
            for at, read in enumerate(() if node.bodies else node.inputs):
                if read == id and (not through or through(node, at)):
                    yield from filter(None, node.outputs)
                    break

    return reachable(filter(None, ids), targets, avoid)


def final_uses(graph: Graph, id: str, through: Through) -> Iterator[tuple[Node, int]]:
    """Where `downstream` from a tensor stops: each node that `through` refuses, and the position."""
    edges = _subgraph_edges(graph)[1]
    for reached in downstream(graph, [id], through):
        plain = (node for node in graph.consumers(reached) if not node.bodies)
        uses = [
            (node, at) for node in plain for at, read in enumerate(node.inputs) if read == reached
        ]
        uses += [(graph.node(owner), at) for _, owner, at in edges.get(reached, ()) if owner]
        yield from (use for use in dict.fromkeys(uses) if not through(*use))


def needed_nodes(graph: Graph, ids: Iterable[str], given: Container[str] = ()) -> Iterator[Node]:
    """The nodes that must run to make these tensors from the `given` ones, nearest first.

    A node with subgraphs counts as one node, which needs all that they capture.
    """
    producers = graph.index.producers
    return reachable(
        (producers[id] for id in ids if id in producers),
        lambda node: [producers[id] for id in node.reads if id in producers and id not in given],
    )


def _subgraph_edges(graph: Graph) -> tuple[_Edges, _Edges]:
    """The edges at the boundaries of the whole model's subgraphs: by target, and by source."""
    if graph.root not in _known:
        by_target: _Edges = defaultdict(list)
        by_source: _Edges = defaultdict(list)
        for node in graph.index.nodes.values():
            for wiring in map(wiring_of, node.bodies.values()) if node.bodies else ():
                edges = [(source, target, "", 0) for source, target in wiring.copies()]
                for source, at in wiring.controls:
                    decided = filter(None, (*node.outputs, wiring.counter))
                    edges += [(source, target, node.id, at) for target in decided]
                for source, target, owner, at in edges:
                    by_target[target].append((source, owner, at))
                    by_source[source].append((target, owner, at))
        _known[graph.root] = by_target, by_source
    return _known[graph.root]
