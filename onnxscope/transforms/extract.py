"""Cuts nodes out of a graph, as a model of their own."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from onnxscope.graph import (
    Graph,
    Node,
    Stored,
    Tensor,
    ValueType,
    all_graphs,
    index_model,
    is_float,
    tensors_of_attributes,
    tensors_of_function,
    tensors_of_model,
)
from onnxscope.graph.analysis import CONV_OPS, CONVERSION_OPS, MATMUL_OPS, MOVE_OPS, op_set
from onnxscope.graph.io import EXTERNAL, FileArray, WatchedFile, copy_proto, stored_bytes
from onnxscope.transforms.rewriting import remove_where

# Smaller tensors stay inside the model: shape inference reads them before weights are handed over.
SEPARATE_BYTES = 65_536
# So does a list of integers, which may be sizes, unless it is far longer than any list of sizes.
_SEPARATE_INTEGER_LIST_BYTES = 16_000_000
OLD_IR_VERSION = 10  # Every supported onnxruntime reads it.
NODE_PREFIX = "onnxscope_node_"
# onnxruntime wants the file that a handed-over weight refers to to exist. This one is empty.
PLACEHOLDER = (Path(__file__).parents[1] / "py.typed").resolve()
# A vectorized sum starts at the first aligned element, so alignment can change its last bits.
# These ops pack or copy a weight before they compute with it.
_VECTOR_BYTES = 16
_ANY_ALIGNMENT_OPS = (MATMUL_OPS | CONV_OPS | MOVE_OPS | CONVERSION_OPS) - op_set("Einsum")


@dataclass(frozen=True, slots=True)
class Runnable:
    """A serialized model, and the large initializers that it leaves out, by name.

    Its other external data lies in `files`, at locations that are relative to `folder`.
    """

    model: bytes
    weights: Mapping[str, NDArray[Any] | FileArray]
    files: tuple[WatchedFile, ...] = ()
    folder: str | None = None


def boundary(
    nodes: Iterable[Node], *, fed: Collection[str] = ()
) -> tuple[list[Tensor], list[Tensor]]:
    """What these nodes of one graph read and do not make: the values, and the stored tensors.

    A stored tensor counts as a value if its id is in `fed`.
    """
    made = {""}
    read: dict[str, None] = {}
    tensors: Mapping[str, Tensor] = {}
    for node in nodes:
        tensors = node.graph.index.tensors
        for id in node.inputs + node.captures:
            if id not in made:
                read[id] = None
        made.update(node.outputs)
    values: list[Tensor] = []
    stored: list[Tensor] = []
    for id in read:
        tensor = tensors[id]
        (stored if is_stored(tensor, fed) else values).append(tensor)
    return values, stored


def is_stored(tensor: Tensor, fed: Collection[str] = ()) -> bool:
    """Whether its value comes from the file, also when a function gets it as an argument."""
    while tensor.bound_to and tensor.id not in fed:
        tensor = tensor.graph.tensor(tensor.bound_to)
    return tensor.stored is not None and tensor.id not in fed


def runnable_segment(
    nodes: Sequence[Node],
    inputs: Mapping[Tensor, ValueType],
    stored: Iterable[Tensor],
    *,
    seed: float | None = None,
) -> Runnable:
    """These nodes with every output exposed, and named `NODE_PREFIX` and their position.

    Weights stay initializers: fed as inputs they would not be prepacked, which changes bits.
    `seed` is for the first node.
    """
    graph = nodes[0].graph
    model = _empty_model(graph, nodes, inputs)
    for function in model.functions:
        for proto in tensors_of_function(function):
            graph.weights.inline(proto)
    add_node, add_output = model.graph.node.add, model.graph.output.add
    for position, node in enumerate(nodes):
        copy = add_node()
        copy.CopyFrom(node.proto)
        copy.name = f"{NODE_PREFIX}{position}"
        for name in filter(None, copy.output[:]):
            add_output(name=name)
        if node.bodies or any(a.type in _HOLDS_TENSORS for a in copy.attribute):
            for proto in tensors_of_attributes(copy.attribute):
                graph.weights.inline(proto)
    if seed is not None:
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("seed", seed))
    weights: dict[str, NDArray[Any] | FileArray] = {}
    for tensor in stored:
        _hand_over(model.graph.initializer.add(), tensor, weights)
    return Runnable(model.SerializeToString(), weights)


def lone_node(node: Node, types: Sequence[ValueType], opsets: Mapping[str, int]) -> Runnable:
    """A model of one node without subgraphs. All its operands are inputs, so no weight is read."""
    model = _blank_model(OLD_IR_VERSION, opsets)
    copy = model.graph.node.add()
    copy.CopyFrom(node.proto)
    copy.input[:] = [id and f"input_{at}" for at, id in enumerate(node.inputs)]
    copy.output[:] = [id and f"output_{at}" for at, id in enumerate(node.outputs)]
    for stored in tensors_of_attributes(copy.attribute):
        node.graph.weights.inline(stored)
    for name, given in zip(copy.input, types, strict=True):
        if name:
            model.graph.input.add(name=name).type.CopyFrom(given.to_proto())
    for name in filter(None, copy.output):
        model.graph.output.add(name=name)
    return Runnable(model.SerializeToString(), {})


def no_nodes(ir_version: int, opsets: Mapping[str, int]) -> Runnable:
    """A model that does nothing, to ask a runtime whether it accepts these versions."""
    model = _blank_model(ir_version, opsets)
    value = onnx.helper.make_tensor_value_info("value", onnx.TensorProto.FLOAT, [])
    model.graph.input.append(value)
    model.graph.output.append(value)
    return Runnable(model.SerializeToString(), {})


def runnable_model(graph: Graph, *, mapped: bool = False) -> Runnable:
    """The whole model as its file has it, with its own names, outputs and declarations.

    With `mapped`, onnxruntime opens the weights' files itself, and so holds no second copy. It
    dies if one is then cut short, so that is only for a worker process.
    """
    model = copy_proto(graph)
    weights: dict[str, NDArray[Any] | FileArray] = {}
    by_name = {tensor.name: tensor for tensor in graph.initializers}
    # onnxruntime drops an initializer that nothing reads, and then refuses to be handed its value.
    unread = {name for name, tensor in by_name.items() if not tensor.consumers}
    unread -= {info.name for info in model.graph.output}
    unread_inputs = unread & {info.name for info in model.graph.input}
    remove_where(
        model.graph.initializer,
        lambda proto: (
            proto.name in unread and proto.name not in unread_inputs and _is_separate(proto)
        ),
    )
    in_files = list(_mappable(model, graph)) if mapped else []
    left_out = {id(proto): proto for proto, _ in in_files}
    for proto in model.graph.initializer:
        if _is_separate(proto) and proto.name not in unread_inputs and id(proto) not in left_out:
            _hand_over(proto, by_name[proto.name], weights)
            left_out[id(proto)] = proto
    for proto in tensors_of_model(model):
        if id(proto) not in left_out:
            graph.weights.inline(proto)
    files = tuple({array.file: None for _, array in in_files})
    folder = os.path.commonpath([file.path.parent for file in files]) if files else ""
    for proto, array in in_files:
        location = array.file.path.relative_to(folder).as_posix()
        proto.ClearField("external_data")
        for key, value in (
            ("location", location),
            ("offset", array.offset),
            ("length", array.length),
        ):
            proto.external_data.add(key=key, value=str(value))
    return Runnable(model.SerializeToString(), weights, files, folder or None)


def _mappable(model: onnx.ModelProto, graph: Graph) -> Iterator[tuple[onnx.TensorProto, FileArray]]:
    """The large tensors of a copy of the model that give the same bits from where they lie."""
    need_alignment = {
        tensor.name
        for tensor in graph.all_tensors.values()
        if tensor.stored is not None
        and tensor.stored_bytes >= SEPARATE_BYTES
        and is_float((tensor.declared or ValueType()).dtype)
        and not all(node in _ANY_ALIGNMENT_OPS or node.bodies for node in tensor.consumers)
    }
    for subgraph in all_graphs(model):
        named = [(proto.name, proto) for proto in subgraph.initializer]
        for node in subgraph.node:
            if node.op_type == "Constant" and not node.domain and len(node.output) == 1:
                named += [(node.output[0], a.t) for a in node.attribute if a.name == "value"]
        for name, proto in named:
            array = graph.weights.in_file(proto) if _is_separate(proto) else None
            is_misaligned = array and array.offset % _VECTOR_BYTES and name in need_alignment
            # A path that is not UTF-8 cannot be written in a model.
            if array and not is_misaligned and str(array.file.path).isprintable():
                yield proto, array


def cut(
    nodes: Sequence[Node], inputs: Mapping[Tensor, ValueType], outputs: Mapping[Tensor, ValueType]
) -> Graph:
    """Nodes of one graph as a model with these inputs and outputs. No weights are copied.

    The stored tensors that the nodes read become initializers, unless they are among `inputs`.
    """
    graph = nodes[0].graph
    model = _empty_model(graph, nodes, inputs)
    model.graph.node.extend(node.proto for node in nodes)
    for tensor, declared in outputs.items():
        model.graph.output.add(name=tensor.name).type.CopyFrom(declared.to_proto())
    for tensor in boundary(nodes, fed={tensor.id for tensor in inputs})[1]:
        proto = model.graph.initializer.add()
        proto.CopyFrom(_dense(tensor))
        proto.name = tensor.name
    return index_model(model, graph.weights, None, f"part of {graph.root.name}")


_HOLDS_TENSORS = frozenset(
    {
        onnx.AttributeProto.TENSOR,
        onnx.AttributeProto.TENSORS,
        onnx.AttributeProto.SPARSE_TENSOR,
        onnx.AttributeProto.SPARSE_TENSORS,
    }
)


def _blank_model(ir_version: int, opsets: Mapping[str, int]) -> onnx.ModelProto:
    imports = [onnx.helper.make_opsetid(*pair) for pair in opsets.items()]
    ir_version = max(ir_version, 4)  # Before IR 4, an initializer had to be an input too.
    return onnx.ModelProto(ir_version=ir_version, opset_import=imports, graph={"name": "segment"})


def _empty_model(
    graph: Graph, nodes: Sequence[Node], inputs: Mapping[Tensor, ValueType]
) -> onnx.ModelProto:
    model = _blank_model(graph.ir_version, graph.opsets)
    if graph.index.functions and any(node.bodies for node in nodes):
        model.functions.extend(graph.index.proto.functions)
    for tensor, declared in inputs.items():
        model.graph.input.add(name=tensor.name).type.CopyFrom(declared.to_proto())
    return model


def _dense(tensor: Tensor) -> onnx.TensorProto:
    stored = tensor.origin.stored
    return (
        stored if isinstance(stored, onnx.TensorProto) else numpy_helper.from_array(tensor.value())
    )


def _is_separate(proto: Stored) -> bool:
    if not isinstance(proto, onnx.TensorProto) or not proto.dims or proto.data_type == proto.STRING:
        return False
    may_be_sizes = len(proto.dims) == 1 and proto.data_type in (proto.INT32, proto.INT64)
    return stored_bytes(proto) >= (_SEPARATE_INTEGER_LIST_BYTES if may_be_sizes else SEPARATE_BYTES)


def _hand_over(
    target: onnx.TensorProto, tensor: Tensor, weights: dict[str, NDArray[Any] | FileArray]
) -> None:
    """Make `target` an initializer for a stored tensor; a large one only refers to `weights`."""
    source = _dense(tensor)
    if _is_separate(source):
        array = tensor.graph.weights.in_file(source)
        is_plain = array and array.dtype.kind in "fiub" and array.dtype.isbuiltin == 1
        weights[tensor.name] = array if array and is_plain else tensor.value()
        stub = onnx.TensorProto(
            dims=source.dims, data_type=source.data_type, data_location=EXTERNAL
        )
        stub.external_data.add(key="location", value=PLACEHOLDER.name)
        target.CopyFrom(stub)
    else:
        target.CopyFrom(source)
        tensor.graph.weights.inline(target)
    target.name = tensor.name
