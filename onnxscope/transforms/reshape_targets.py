"""Gives Reshapes new targets, which may follow the sizes of other tensors."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

import onnx

from onnxscope.graph import Graph
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.computed_operands import Formula, NodeWriter, drop_declarations_after
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import find_graph, find_node, reindexed, remove_where

ReshapeTarget = Mapping[str, Any]


def with_reshape_targets(graph: Graph, targets: Mapping[str, ReshapeTarget]) -> Graph:
    """By node id, each Reshape's `shape`, in which 0 copies an axis.

    Text in a shape is a key of the target's `sizes`. Its entry lists the factors of that size:
    numbers, and `[tensor id, axis]`. Declarations downstream are dropped: they hold the old sizes.
    """
    names = Names.of(graph)
    model = copy_proto(graph)
    places = {}  # Calls of one function share its Reshape.
    for id in targets:
        node = graph.node(id)
        holder = find_graph(model, node.graph)
        places[holder.name, node.proto.output[0]] = holder, find_node(model, node), targets[id]
    for holder, proto, target in places.values():
        made = _target_nodes(graph, f"{proto.output[0]}_target", target, names)
        proto.input[1] = made[-1].output[0]
        remove_where(proto.attribute, lambda attribute: attribute.name == "allowzero")
        position = next(at for at, other in enumerate(holder.node) if other is proto)
        for new in reversed(made):
            holder.node.insert(position, new)
    drop_declarations_after(model, graph, [graph.node(id).outputs[0] for id in targets])
    return reindexed(graph, model)


def _target_nodes(
    graph: Graph, stem: str, target: ReshapeTarget, names: Names
) -> list[onnx.NodeProto]:
    """The last one makes the target."""
    writer = NodeWriter(graph, stem, names)

    def formula(size: int | str) -> Formula:
        given = [size] if isinstance(size, int) else target["sizes"][size]
        factors = (factor if isinstance(factor, int) else ["dim", *factor] for factor in given)
        return reduce(lambda left, right: ["Mul", left, right], factors)

    writer.sizes(list(map(formula, target["shape"])))
    return writer.nodes
