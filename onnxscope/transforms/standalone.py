"""A few nodes as a model to hand to someone else, with nothing of the rest in it."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxscope.graph import (
    Graph,
    Node,
    Tensor,
    ValueType,
    all_graphs,
    all_nodes,
    element_type,
    function_key,
    index_model,
    numpy_dtype,
    tensors_of_attributes,
)
from onnxscope.graph.analysis import reachable
from onnxscope.graph.io import MOST_INLINE_BYTES, copy_proto, is_emptied, stored_bytes
from onnxscope.transforms.extract import cut
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import remove_where
from onnxscope.transforms.strip_weights import drop_free_text

LARGE_TABLE_BYTES = 1024
_CONSTANT_OF_SHAPE_OPSET = 9
_INDICES = (onnx.TensorProto.INT32, onnx.TensorProto.INT64)


def standalone_model(
    nodes: Sequence[Node],
    inputs: Mapping[Tensor, ValueType],
    outputs: Mapping[Tensor, ValueType],
    zeros: Mapping[Tensor, ValueType],
    *,
    generated: bool = True,
    declarations: bool = False,
) -> Graph:
    """The tensors in `zeros` keep their type and lose their values.

    If `generated`, a ConstantOfShape makes them, so that they take no room in the file.
    """
    source = nodes[0].graph
    model = copy_proto(cut(nodes, {**inputs, **zeros}, outputs))
    model.producer_name, model.graph.name = "onnxscope", "reproduction"
    del model.graph.input[len(inputs) :]
    for node, proto in zip(nodes, model.graph.node, strict=True):
        proto.name = node.label
    for output in model.graph.output:
        if output.type.HasField("tensor_type") and not output.type.tensor_type.elem_type:
            output.ClearField("type")
    if declarations:
        made = {name for proto in model.graph.node for name in proto.output}
        made -= {output.name for output in model.graph.output}
        infos = source.proto.value_info
        model.graph.value_info.extend(info for info in infos if info.name in made)
    can_generate = generated and source.opsets.get("", 0) >= _CONSTANT_OF_SHAPE_OPSET
    for tensor, type in zeros.items():
        _add_zeros(model.graph, tensor.name, type, source, generated=can_generate)
    _drop_unused(model)
    drop_free_text(model)
    return index_model(model, source.weights, None, "model.onnx")


def without_tables(graph: Graph, *, outermost: bool) -> Iterator[tuple[Graph, tuple[str, ...]]]:
    """The model with zeros for what it stores in subgraphs, functions and attributes, and their names.

    First for every large table, then for those that hold no indices, and then only for what a
    snapshot left out. With `outermost`, the main graph's initializers count too.
    """
    tables = list(_tables(graph.index.proto, outermost))
    lacking = {at for at, (_, proto) in enumerate(tables) if is_emptied(proto)}
    large = {at for at, (_, proto) in enumerate(tables) if _size(proto) >= LARGE_TABLE_BYTES}
    no_indices = {at for at in large if tables[at][1].data_type not in _INDICES}
    for chosen in dict.fromkeys(
        tuple(sorted(lacking | more)) for more in (large, no_indices, set())
    ):
        if sum(_size(tables[at][1]) for at in chosen) > MOST_INLINE_BYTES:
            continue
        model = copy_proto(graph)
        copies = list(_tables(model, outermost))
        for at in chosen:
            _fill_with_zeros(copies[at][1])
        drop_free_text(model)
        names = tuple(dict.fromkeys(tables[at][0] for at in chosen))
        yield index_model(model, graph.weights, None, "model.onnx"), names


def _tables(model: onnx.ModelProto, outermost: bool) -> Iterator[tuple[str, onnx.TensorProto]]:
    for subgraph in list(all_graphs(model))[0 if outermost else 1 :]:
        yield from ((proto.name, proto) for proto in subgraph.initializer)
    for nodes in (model.graph.node, *(function.node for function in model.functions)):
        for node in all_nodes(nodes):
            for attribute in (a for a in node.attribute if a.type in (a.TENSOR, a.TENSORS)):
                is_constant = node.op_type == "Constant" and node.output
                name = node.output[0] if is_constant else f"{node.op_type}.{attribute.name}"
                yield from ((name, proto) for proto in tensors_of_attributes([attribute]))


def _size(proto: onnx.TensorProto) -> int:
    return stored_bytes(proto) + sum(map(len, proto.string_data))


def _fill_with_zeros(proto: onnx.TensorProto) -> None:
    zeros = onnx.TensorProto(name=proto.name, dims=proto.dims, data_type=proto.data_type)
    if proto.data_type == proto.STRING:
        zeros.string_data.extend([b""] * math.prod(proto.dims))
    else:
        zeros.raw_data = bytes(max(stored_bytes(proto), 0))
    proto.CopyFrom(zeros)


def interface_of(graph: Graph) -> Graph:
    """A model with the same inputs, opsets and IR version, which only passes its inputs on."""
    original = graph.index.proto
    model = onnx.ModelProto(ir_version=original.ir_version, opset_import=original.opset_import)
    model.producer_name, model.graph.name = "onnxscope", "reproduction"
    names = {tensor.name for tensor in graph.inputs}
    for info in original.graph.input:
        if info.name in names:
            model.graph.input.add(name=info.name, type=info.type)
            model.graph.output.add(name=f"{info.name}.out", type=info.type)
            model.graph.node.append(helper.make_node("Identity", [info.name], [f"{info.name}.out"]))
    return index_model(model, graph.weights, None, "model.onnx")


def _add_zeros(
    graph: onnx.GraphProto, name: str, type: ValueType, source: Graph, *, generated: bool
) -> None:
    dtype, shape = numpy_dtype(element_type(type.dtype)), np.array(type.shape, np.int64)
    if type.dtype == "string":  # ConstantOfShape makes no text.
        graph.initializer.append(numpy_helper.from_array(np.full(shape, "", object), name))
        return
    if not generated or shape.prod() <= len(shape) + 1:
        graph.initializer.append(numpy_helper.from_array(np.zeros(shape, dtype), name))
        return
    shape_name = Names.of(source).fresh(f"{name}.shape")
    graph.initializer.append(numpy_helper.from_array(shape, shape_name))
    zero = numpy_helper.from_array(np.zeros(1, dtype))
    graph.node.insert(0, helper.make_node("ConstantOfShape", [shape_name], [name], value=zero))


def _drop_unused(model: onnx.ModelProto) -> None:
    """Functions that no node calls, and the opsets of domains that no node is from."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    def called_by(nodes: Sequence[onnx.NodeProto]) -> set[tuple[str, str, str]]:
        return functions.keys() & map(function_key, all_nodes(nodes))

    called = set(reachable(called_by(model.graph.node), lambda key: called_by(functions[key].node)))
    remove_where(model.functions, lambda f: (f.domain, f.name, f.overload) not in called)
    nodes = all_nodes([*model.graph.node, *(node for f in model.functions for node in f.node)])
    domains = {"", "ai.onnx", *(node.domain for node in nodes)}
    remove_where(model.opset_import, lambda opset: opset.domain not in domains)
