"""Edits. Each gives a new Graph that shares the old one's weights."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import (
    FUNCTION_BODY,
    Graph,
    Node,
    ValueType,
    function_key,
    index_model,
    subgraphs,
)

Holder = onnx.GraphProto | onnx.FunctionProto


def edited(graph: Graph, change: Callable[[onnx.ModelProto], None]) -> Graph:
    """Apply `change` to a copy of the protobuf, in which large tensors are only references."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.index.proto)
    change(model)
    return index_model(model, graph.weights, None, graph.root.name)


def find_graph(model: onnx.ModelProto, graph: Graph) -> Holder:
    """In a copy of the model, the protobuf of one of its graphs. Calls share their function's."""
    owner = graph.owner
    if owner is None:
        return model.graph
    if owner.is_call and owner.bodies[FUNCTION_BODY] is graph:
        key = function_key(owner.proto)
        return next(f for f in model.functions if (f.domain, f.name, f.overload) == key)
    attribute = next(name for name, body in owner.bodies.items() if body is graph)
    return dict(subgraphs(find_node(model, owner)))[attribute]


def find_node(model: onnx.ModelProto, node: Node) -> onnx.NodeProto:
    """In a copy of the model, the protobuf of one of its nodes."""
    wanted = node.proto.op_type, node.proto.output[:]
    return next(p for p in find_graph(model, node.graph).node if (p.op_type, p.output[:]) == wanted)


def with_constant(graph: Graph, id: str, value: NDArray[Any]) -> Graph:
    """Give an initializer, or a Constant node's output, another value."""
    tensor = graph.tensor(id).origin
    if tensor.stored is None:
        raise OnnxscopeError(f"{id!r} is not stored in the model.")
    replacement = numpy_helper.from_array(value, tensor.name)

    def change(model: onnx.ModelProto) -> None:
        holder = find_graph(model, tensor.graph)
        if tensor.producer:
            attributes = find_node(model, tensor.producer).attribute
            attributes[0].CopyFrom(onnx.helper.make_attribute("value", replacement))
        elif isinstance(holder, onnx.GraphProto):
            _remove(holder.initializer, lambda proto: proto.name == tensor.name)
            _remove(holder.sparse_initializer, lambda proto: proto.values.name == tensor.name)
            holder.initializer.append(replacement)
        _remove(holder.value_info, lambda info: info.name == tensor.name)

    return edited(graph, change)


def with_declarations(graph: Graph, types: Mapping[str, ValueType | None]) -> Graph:
    """Declare these tensors anew, by id. None leaves the type open."""

    def change(model: onnx.ModelProto) -> None:
        for id, declared in types.items():
            tensor = graph.tensor(id)
            holder = find_graph(model, tensor.graph)
            ends = [*holder.input, *holder.output] if isinstance(holder, onnx.GraphProto) else []
            for info in (*ends, *holder.value_info):
                if info.name == tensor.name:
                    info.ClearField("type")
                    if declared:
                        info.type.CopyFrom(declared.to_proto())
            _remove(holder.value_info, lambda info: not info.HasField("type"))

    return edited(graph, change)


def without_training_flags(graph: Graph, dropouts: Iterable[str]) -> Graph:
    def change(model: onnx.ModelProto) -> None:
        for id in dropouts:
            del find_node(model, graph.node(id)).input[2:]

    return edited(graph, change)


def with_opset(graph: Graph, domain: str, version: int) -> Graph:
    """Stamp another opset on the same nodes. It converts nothing."""

    def change(model: onnx.ModelProto) -> None:
        for opset in (*model.opset_import, *(o for f in model.functions for o in f.opset_import)):
            if (opset.domain or "ai.onnx") == (domain or "ai.onnx"):
                opset.version = version

    return edited(graph, change)


def with_ir_version(graph: Graph, version: int) -> Graph:
    return edited(graph, lambda model: setattr(model, "ir_version", version))


def _remove(items: Any, unwanted: Callable[[Any], bool]) -> None:
    for position in reversed([at for at, item in enumerate(items) if unwanted(item)]):
        del items[position]
