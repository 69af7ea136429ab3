"""Whether a tensor is constant, or can change with the inputs' sizes or with their values."""

from collections.abc import Callable, Collection, Iterable, Mapping
from enum import IntEnum
from weakref import WeakKeyDictionary

from onnxscope.graph.analysis.ops import RANDOM_OPS, SHAPE_OPS
from onnxscope.graph.analysis.traversal import downstream, edges_into, reachable
from onnxscope.graph.elements import Tensor
from onnxscope.graph.graph import Graph


class Dependence(IntEnum):
    CONSTANT = 0
    SIZES = 1  # On the shapes of tensors or on a loop's iteration, too.
    VALUES = 2  # On fed values, or random ones, too.


_known: WeakKeyDictionary[Graph, dict[str, Dependence]] = WeakKeyDictionary()


def dependence_of(graph: Graph) -> Mapping[str, Dependence]:
    """What each of the whole model's tensors depends on, by id."""
    if graph.root not in _known:
        _known[graph.root] = _levels(graph, (), ())
    return _known[graph.root]


def constant_ids(
    graph: Graph, known: Collection[str] = (), opaque: Collection[str] = ()
) -> set[str]:
    """The tensors that no feed can change, if the `known` ones are constant and the `opaque` not."""
    levels = _levels(graph, known, opaque) if known or opaque else dependence_of(graph)
    return {id for id, level in levels.items() if level == Dependence.CONSTANT}


def depends_on_values(graph: Graph, id: str, is_known: Callable[[str], bool]) -> bool:
    """Whether fed or random values, or a loop around it, can change a tensor.

    It looks no further than a tensor that `is_known`, and suits a caller whose knowledge grows.
    """

    def sources(id: str) -> list[str]:
        edges = edges_into(graph, id)
        reads = (read for read, node, _ in edges if node not in SHAPE_OPS)
        return [read for read in reads if not is_known(read)]

    around = set(reachable([graph.tensor(id).graph], lambda inner: filter(None, [inner.parent])))
    return not is_known(id) and any(
        _is_arbitrary(tensor) or (_is_iterated(tensor) and tensor.graph in around)
        for tensor in map(graph.tensor, reachable([id], sources))
    )


def _levels(graph: Graph, known: Collection[str], opaque: Iterable[str]) -> dict[str, Dependence]:
    tensors = graph.index.tensors
    arbitrary = [id for id, tensor in tensors.items() if _is_arbitrary(tensor)]
    measuring = {node for node in graph.index.nodes.values() if node in SHAPE_OPS}
    of_values = set(
        downstream(graph, [*arbitrary, *opaque], lambda n, _: n not in measuring, known)
    )
    changing = [id for id, tensor in tensors.items() if _is_iterated(tensor)]
    changing += [id for node in measuring if node.input(0) in of_values for id in node.outputs]
    return (
        dict.fromkeys(tensors, Dependence.CONSTANT)
        | dict.fromkeys(downstream(graph, changing, avoid=of_values.union(known)), Dependence.SIZES)
        | dict.fromkeys(of_values, Dependence.VALUES)
    )


def _is_arbitrary(tensor: Tensor) -> bool:
    """Whether it is fed, drawn at random or missing, so that the graph does not decide it."""
    if tensor.kind == "computed":
        return tensor.graph.index.producers[tensor.id] in RANDOM_OPS
    return tensor.kind == "missing" or (tensor.kind == "input" and tensor.graph.parent is None)


def _is_iterated(tensor: Tensor) -> bool:
    """Whether it is a subgraph's input, which its owner sets anew in each iteration."""
    return tensor.kind == "input" and tensor.graph.parent is not None and not tensor.bound_to
