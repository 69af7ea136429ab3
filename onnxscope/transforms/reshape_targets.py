"""Gives Reshapes new targets, which may follow the sizes of other tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxscope.graph import Graph, all_graphs
from onnxscope.graph.analysis import downstream
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import find_graph, find_node, reindexed, remove_where

ReshapeTarget = Mapping[str, Any]


def with_reshape_targets(graph: Graph, targets: Mapping[str, ReshapeTarget]) -> Graph:
    """By node id, each Reshape's `shape`, in which 0 copies an axis.

    Text in a shape is a key of the target's `sizes`. Its entry lists the factors of that size:
    numbers, and `[tensor id, axis]`. Declarations downstream are dropped: they hold the old sizes.
    """
    reshaped = (graph.node(id).outputs[0] for id in targets)
    stale = {graph.tensor(id).name for id in downstream(graph, reshaped)}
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
    holders: list[Any] = [*all_graphs(model), *model.functions]
    for holder in holders:
        remove_where(holder.value_info, lambda info: info.name in stale)
    return reindexed(graph, model)


def _target_nodes(
    graph: Graph, stem: str, target: ReshapeTarget, names: Names
) -> list[onnx.NodeProto]:
    """The last one makes the target."""
    nodes: list[onnx.NodeProto] = []

    def add(op_type: str, *inputs: str, **attributes: Any) -> str:
        name = names.fresh(stem)
        nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(*values: int) -> str:
        return add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def factor(given: int | Sequence[Any]) -> str:
        if isinstance(given, int):
            return constant(given)
        return add("Gather", add("Shape", graph.tensor(given[0]).name), constant(given[1]))

    def size(given: int | str) -> str:
        product, *rest = map(factor, [given] if isinstance(given, int) else target["sizes"][given])
        for other in rest:
            product = add("Mul", product, other)
        return product

    if all(isinstance(given, int) for given in target["shape"]):
        constant(*target["shape"])
    else:
        add("Concat", *map(size, target["shape"]), axis=0)
    return nodes
