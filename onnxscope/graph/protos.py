"""Walks over the parts of a protobuf that nest."""

from collections.abc import Iterable, Iterator

import onnx

_Attribute = onnx.AttributeProto


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    """A node's bodies, each with the name of its attribute."""
    for attribute in node.attribute:
        if attribute.type == _Attribute.GRAPH:
            yield attribute.name, attribute.g
        elif attribute.type == _Attribute.GRAPHS:
            yield from ((f"{attribute.name}.{i}", body) for i, body in enumerate(attribute.graphs))


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those in their bodies."""
    for node in nodes:
        yield node
        for _, body in subgraphs(node):
            yield from all_nodes(body.node)


def all_graphs(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    yield model.graph
    for owner in (model.graph, *model.functions):
        for node in all_nodes(owner.node):  # type: ignore[attr-defined]
            yield from (body for _, body in subgraphs(node))


def tensors_of_attributes(attributes: Iterable[_Attribute]) -> Iterator[onnx.TensorProto]:
    """The tensors that these attributes store, in their bodies too."""
    for attribute in attributes:
        if attribute.HasField("t"):
            yield attribute.t
        yield from attribute.tensors
        sparse = [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else []
        for tensor in (*sparse, *attribute.sparse_tensors):
            yield from (tensor.values, tensor.indices)
        for body in (*([attribute.g] if attribute.HasField("g") else []), *attribute.graphs):
            yield from tensors_of_graph(body)


def tensors_of_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for sparse in graph.sparse_initializer:
        yield from (sparse.values, sparse.indices)
    for node in graph.node:
        yield from tensors_of_attributes(node.attribute)


def tensors_of_function(function: onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    yield from tensors_of_attributes(function.attribute_proto)
    for node in function.node:
        yield from tensors_of_attributes(node.attribute)


def tensors_of_model(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    yield from tensors_of_graph(model.graph)
    for function in model.functions:
        yield from tensors_of_function(function)
