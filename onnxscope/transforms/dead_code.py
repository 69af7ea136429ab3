"""Finds and removes what no output of a graph needs."""

from collections.abc import Iterable, Iterator, Sequence

import onnx

from onnxscope.graph import Graph, subgraphs
from onnxscope.graph.analysis import reachable
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.rewriting import reindexed, remove_where


def live_names(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> set[str]:
    """The names of `outputs`, and of all that the nodes needed for them read and make."""
    producers = {name: node for node in nodes for name in node.output}

    def neighbors(name: str) -> Iterable[str]:
        node = producers.get(name)
        return filter(None, (*_reads(node), *node.output)) if node else ()

    return set(reachable(filter(None, outputs), neighbors))


def without_leftovers(graph: Graph, before: Graph) -> Graph:
    """Remove the top-level nodes and initializers that were live `before` an edit, and are not now.

    What was dead all along is not ours to remove, so it stays, with all that it reads.
    """
    was_live = live_names(before.proto.node, (tensor.name for tensor in before.outputs))
    kept = {tensor.name for tensor in graph.tensors.values()} - was_live
    kept.update(tensor.name for tensor in (*graph.inputs, *graph.defaults, *graph.outputs))
    dead = was_live - live_names(graph.proto.node, kept)
    if not dead:
        return graph
    model = copy_proto(graph)
    remove_where(model.graph.node, lambda node: not dead.isdisjoint(node.output))
    for items in (model.graph.initializer, model.graph.value_info):
        remove_where(items, lambda item: item.name in dead)
    return reindexed(graph, model)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for _, subgraph in subgraphs(node):
        yield from (output.name for output in subgraph.output)
        for inner in subgraph.node:
            yield from _reads(inner)
