"""Names for what an edit adds, and edits of names."""

from collections import Counter
from collections.abc import Iterable, Mapping

import onnx

from onnxscope.graph import Graph, all_nodes, subgraphs
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.rewriting import find_node, reindexed


class Names:
    """Gives out names that are not yet taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._numbers: Counter[str] = Counter()

    @classmethod
    def of(cls, graph: Graph) -> "Names":
        tensors, nodes = graph.index.tensors.values(), graph.index.nodes.values()
        return cls([*(tensor.name for tensor in tensors), *(node.name for node in nodes)])

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._numbers[wanted] += 1
            name = f"{wanted}_{self._numbers[wanted]}"
        self._taken.add(name)
        return name


def rename_reads(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    """Rename what a node reads, also from inside its subgraphs."""
    node.input[:] = [names.get(name, name) for name in node.input]
    for _, subgraph in subgraphs(node):
        own = {item.name for item in (*subgraph.input, *subgraph.initializer)}  # type: ignore[attr-defined]
        own.update(name for inner in subgraph.node for name in inner.output)
        outer = {old: new for old, new in names.items() if old not in own}
        for inner in subgraph.node:
            rename_reads(inner, outer)
        for output in subgraph.output:
            output.name = outer.get(output.name, output.name)


def with_reads_renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    """The model in which each reader of one of these top-level tensors reads another instead."""
    model = copy_proto(graph)
    for node in model.graph.node:
        rename_reads(node, names)
    return reindexed(graph, model)


def with_ids_as_names(graph: Graph, nodes: Iterable[str]) -> Graph:
    """Name these nodes by their ids, so that a tool which picks nodes by name can find them."""
    model = copy_proto(graph)
    for id in nodes:
        find_node(model, graph.node(id)).name = id
    return reindexed(graph, model)


def with_every_node_named(graph: Graph) -> Graph:
    """The model in which no node lacks a name, or shares it with one in another subgraph."""
    model, names, seen = copy_proto(graph), Names.of(graph), {""}
    for node in all_nodes(model.graph.node):
        if node.name in seen:
            node.name = names.fresh(f"unnamed {node.op_type}")
        seen.add(node.name)
    return reindexed(graph, model)
