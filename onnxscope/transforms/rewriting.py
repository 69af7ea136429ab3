"""Helpers for a rewrite, which changes `copy_proto(graph)` and returns it `reindexed`."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from onnxscope.graph import (
    FUNCTION_BODY,
    Graph,
    Node,
    all_graphs,
    function_key,
    index_model,
    subgraphs,
)
from onnxscope.graph.io import copy_proto

Holder = onnx.GraphProto | onnx.FunctionProto


def reindexed(graph: Graph, model: onnx.ModelProto) -> Graph:
    """The Graph of an edited copy of `graph`'s protobuf. It shares the weights."""
    return index_model(model, graph.weights, None, graph.root.name)


def find_graph(model: onnx.ModelProto, graph: Graph) -> Holder:
    """In a copy of the model, the protobuf of one of its graphs. Calls share their function's."""
    owner = graph.owner
    if owner is None:
        return model.graph
    if owner.is_call and owner.bodies[FUNCTION_BODY] is graph:
        key = function_key(owner.proto)
        return next(f for f in model.functions if (f.domain, f.name, f.overload) == key)
    attribute = next(name for name, subgraph in owner.bodies.items() if subgraph is graph)
    return dict(subgraphs(find_node(model, owner)))[attribute]


def find_node(model: onnx.ModelProto, node: Node) -> onnx.NodeProto:
    """In a copy of the model, the protobuf of one of its nodes."""
    wanted = node.proto.op_type, node.proto.output[:]
    return next(p for p in find_graph(model, node.graph).node if (p.op_type, p.output[:]) == wanted)


def insert_beside(
    holder: Holder,
    node: onnx.NodeProto,
    before: Sequence[onnx.NodeProto] = (),
    after: Sequence[onnx.NodeProto] = (),
) -> None:
    """Put new nodes directly before and after one of a graph's own."""
    at = next(at for at, other in enumerate(holder.node) if other.output == node.output)
    for new in reversed(after):
        holder.node.insert(at + 1, new)
    for new in reversed(before):
        holder.node.insert(at, new)


def remove_where(items: Any, is_unwanted: Callable[[Any], bool]) -> None:
    """Delete from a repeated field of a protobuf."""
    for position in reversed([at for at, item in enumerate(items) if is_unwanted(item)]):
        del items[position]


def without_declarations(graph: Graph) -> Graph:
    """The model with no declared type for any tensor but its inputs."""
    model = copy_proto(graph)
    for subgraph in all_graphs(model):
        del subgraph.value_info[:]
    for output in model.graph.output:
        output.ClearField("type")
    return reindexed(graph, model)
