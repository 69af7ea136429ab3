"""A few nodes as a model to hand to someone else, with nothing of the rest in it."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxscope.graph.cutting import cut
from onnxscope.graph.elements import Node, Tensor
from onnxscope.graph.functions import function_key
from onnxscope.graph.graph import Graph
from onnxscope.graph.indexing import index_model
from onnxscope.graph.protos import all_nodes
from onnxscope.graph.value_types import ValueType, element_type, numpy_dtype

_CONSTANT_OF_SHAPE_OPSET = 9


def standalone(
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
    part = cut(nodes, {**inputs, **zeros}, outputs)
    model = onnx.ModelProto()
    model.CopyFrom(part.index.proto)
    model.producer_name, model.graph.name = "onnxscope", "reproduction"
    del model.graph.input[len(inputs) :]
    for node, proto in zip(nodes, model.graph.node, strict=True):
        proto.name = node.label
    called = (proto for function in model.functions for proto in all_nodes(function.node))
    for proto in (*all_nodes(model.graph.node), *called):
        proto.ClearField("doc_string")  # These two hold the paths and lines of the source.
        proto.ClearField("metadata_props")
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
    return index_model(model, source.weights, None, "model.onnx")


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
    shape_name = f"{name}.shape"
    while source.has_tensor(shape_name):
        shape_name += "_"
    graph.initializer.append(numpy_helper.from_array(shape, shape_name))
    zero = numpy_helper.from_array(np.zeros(1, dtype))
    graph.node.insert(0, helper.make_node("ConstantOfShape", [shape_name], [name], value=zero))


def _drop_unused(model: onnx.ModelProto) -> None:
    """Functions that no node calls, and the opsets of domains that no node is from."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    called, domains, unvisited = set(), {"", "ai.onnx"}, list(all_nodes(model.graph.node))
    while unvisited:
        node = unvisited.pop()
        domains.add(node.domain)
        if (key := function_key(node)) in functions and key not in called:
            called.add(key)
            unvisited += all_nodes(functions[key].node)
    for key in functions.keys() - called:
        model.functions.remove(functions[key])
    for opset in [opset for opset in model.opset_import if opset.domain not in domains]:
        model.opset_import.remove(opset)
