"""Edits that change a dtype: of what a node makes, of one operand, or of one node's arithmetic."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxscope.findings import Edit
from onnxscope.graph import Graph, Node, Tensor, element_type, numpy_dtype
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import (
    find_graph,
    find_node,
    insert_beside,
    reindexed,
    remove_where,
)


def can_retype(tensor: Tensor) -> bool:
    """Whether `set_dtype` can make this tensor in another dtype."""
    if tensor.stored is not None:
        return not tensor.is_sparse and tensor not in tensor.graph.defaults
    return bool(tensor.producer and tensor.producer.standard_op in ("Cast", "ConstantOfShape"))


def set_dtype(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """Make a stored tensor, or the output of a Cast or ConstantOfShape, in another `dtype`."""
    model = copy_proto(graph)
    for edit in edits:
        tensor, element = graph.tensor(edit.target), element_type(edit.arguments["dtype"])
        holder, maker = find_graph(model, tensor.graph), tensor.producer
        if maker and maker.standard_op == "Cast":
            next(a for a in find_node(model, maker).attribute if a.name == "to").i = element
            continue
        old = tensor.value() if tensor.stored is not None else maker and maker.attribute("value")
        array = np.zeros(1) if old is None else np.asarray(old)
        with np.errstate(all="ignore"):  # Whether the values survive is for the caller to test.
            value = numpy_helper.from_array(array.astype(numpy_dtype(element)), tensor.name)
        if maker:
            attributes = find_node(model, maker).attribute
            del attributes[:]
            attributes.append(helper.make_attribute("value", value))
        elif isinstance(holder, onnx.GraphProto):
            next(t for t in holder.initializer if t.name == tensor.name).CopyFrom(value)
            for info in (info for info in holder.input if info.name == tensor.name):
                info.type.tensor_type.elem_type = element
        remove_where(holder.value_info, lambda info, name=tensor.name: info.name == name)  # type: ignore[misc]
    return reindexed(graph, model)


def cast_around(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """Cast a node's `inputs` to `dtype`, and its `outputs` back to `restore`. Both are positions."""
    model, names = copy_proto(graph), Names.of(graph)
    # A node is found by its outputs, so all are found before any is renamed.
    nodes: list[Node] = [graph.node(edit.target) for edit in edits]
    found = [(find_graph(model, node.graph), find_node(model, node)) for node in nodes]
    for edit, (holder, proto) in zip(edits, found, strict=True):
        dtype, before, after = edit.arguments["dtype"], [], []
        for at in edit.arguments["inputs"]:
            old = proto.input[at]
            proto.input[at] = names.fresh(f"{old}_as_{dtype}")
            before.append(_cast(old, proto.input[at], dtype, names))
        for at in edit.arguments.get("outputs", ()):
            old = proto.output[at]
            proto.output[at] = names.fresh(f"{old}_as_{dtype}")
            after.append(_cast(proto.output[at], old, edit.arguments["restore"], names))
        insert_beside(holder, proto, before, after)
    return reindexed(graph, model)


def _cast(source: str, target: str, dtype: str, names: Names) -> onnx.NodeProto:
    name = names.fresh(f"{target}_Cast")
    return helper.make_node("Cast", [source], [target], name, to=element_type(dtype))
