"""Gives a node other attributes, or puts a few nodes in its place."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from onnxscope.findings import Edit
from onnxscope.graph import Graph, Node, element_type, function_key, numpy_dtype
from onnxscope.graph.analysis import downstream
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names, rename_reads
from onnxscope.transforms.opset_forms import convert_opset
from onnxscope.transforms.rewriting import find_graph, find_node, reindexed, remove_where

_OPERAND = re.compile(r"(in|out)(\d+)")
_RESIZES = ("Resize", "Upsample")
_RESIZE_HAS_MODES = 11
_AXES_ARE_AN_OPERAND = 13


def with_nodes_rewritten(graph: Graph, rewrites: Mapping[str, Mapping[str, Any]]) -> Graph:
    """The model with these nodes rewritten. Each keeps the names of its outputs.

    Args:
        graph: The model.
        rewrites: By node id, any of these. `attributes` are set on the node; None removes one.
            `steps` replace it: nodes in ONNX's text syntax, in which `in0` and `out0` are its
            operands and the op `Self` is the node itself. They may read `constants`, each a
            value and a dtype, and `tensors`, each an id. `reshapes` says that the result's shape
            may change. `opset` is the least that the rewrite needs; the model is converted to it.

    Returns:
        A new Graph that shares the weights.

    >>> with_nodes_rewritten(graph, {"mod": {"attributes": {"fmod": 1}}})
    """
    nodes = {graph.node(id): rewrite for id, rewrite in rewrites.items()}
    opset = max(rewrite.get("opset", 0) for rewrite in rewrites.values())
    if opset > graph.opsets.get("", opset):
        graph = _converted(graph, opset)
        nodes = {_successor(graph, node): rewrite for node, rewrite in nodes.items()}
    model, names = copy_proto(graph), Names.of(graph)
    # All calls of a function share its nodes, which must be rewritten only once.
    for node in {_identity(node): node for node in nodes}.values():
        _rewrite(model, node, names, **nodes[node])
    return reindexed(graph, model)


def unsqueeze_step(
    graph: Graph, result: str, operand: str, axes: Sequence[int]
) -> tuple[str, dict[str, tuple[Any, str]]]:
    """A rewrite's step that adds axes, in the form of the model's opset, and its constants."""
    if graph.root.opsets.get("", 0) < _AXES_ARE_AN_OPERAND:
        return f"{result} = Unsqueeze<axes = {list(axes)}>({operand})", {}
    return f"{result} = Unsqueeze({operand}, axes)", {"axes": (list(axes), "int64")}


def _identity(node: Node) -> object:
    owners = (node.graph.node(frame.node_id or "") for frame in reversed(node.frames()))
    call = next((owner for owner in owners if owner.is_call), None)
    return (function_key(call.proto), node.name, *node.proto.output) if call else node


def _rewrite(
    model: onnx.ModelProto,
    node: Node,
    names: Names,
    attributes: Mapping[str, Any] | None = None,
    steps: Sequence[str] = (),
    constants: Mapping[str, tuple[Any, str]] | None = None,
    tensors: Mapping[str, str] | None = None,
    reshapes: bool = False,
    opset: int = 0,
) -> None:
    proto, holder = find_node(model, node), find_graph(model, node.graph)
    for name, value in (attributes or {}).items():
        remove_where(proto.attribute, lambda attribute, name=name: attribute.name == name)  # type: ignore[misc]
        if value is not None:
            proto.attribute.append(helper.make_attribute(name, value))
    if reshapes:
        _forget_shapes(model, node)
    if not steps:
        return
    known = {local: node.graph.tensor(id).name for local, id in (tensors or {}).items()}

    def name_of(local: str) -> str:
        if operand := _OPERAND.fullmatch(local):
            return (proto.input if operand[1] == "in" else proto.output)[int(operand[2])]
        if local not in known:
            known[local] = names.fresh(f"{proto.output[0]}_{local}")
        return known[local]

    made = []
    for local, (value, dtype) in (constants or {}).items():
        array = numpy_helper.from_array(np.array(value, numpy_dtype(element_type(dtype))))
        made.append(helper.make_node("Constant", [], [name_of(local)], value=array))
    for step in map(parser.parse_node, steps):
        step.input[:], step.output[:] = map(name_of, step.input[:]), map(name_of, step.output[:])
        is_last = step.output[0] == proto.output[0]
        step.name = proto.name if is_last else names.fresh(f"{node.label}_{step.op_type}")
        if step.op_type == "Self":
            step.op_type, step.domain = proto.op_type, proto.domain
            step.attribute.extend(proto.attribute)
        made.append(step)
    at = next(at for at, other in enumerate(holder.node) if other.output == proto.output)
    del holder.node[at]
    for step in reversed(made):
        holder.node.insert(at, step)


def _forget_shapes(model: onnx.ModelProto, node: Node) -> None:
    below = {node.graph.tensor(id).name for id in downstream(node.graph, node.outputs)}
    remove_where(model.graph.value_info, lambda info: info.name in below)
    for output in model.graph.output:
        for dim in output.type.tensor_type.shape.dim if output.name in below else ():
            dim.ClearField("dim_value")


def _converted(graph: Graph, opset: int) -> Graph:
    model = copy_proto(convert_opset(graph, [Edit("convert_opset", "", {"version": opset})]))
    # The converter's own guesses of shapes would outlive the rewrite.
    remove_where(model.graph.value_info, lambda info: info.name not in graph.declarations)
    model.ir_version = max(model.ir_version, 4)  # It may add initializers that are no inputs.
    if graph.opsets[""] < _RESIZE_HAS_MODES <= opset:
        before = [proto for proto in graph.proto.node if proto.op_type in _RESIZES]
        after = [proto for proto in model.graph.node if proto.op_type in _RESIZES]
        for old, new in zip(before, after, strict=True):
            _keep_meaning(model, old, new)
    return reindexed(graph, model)


def _keep_meaning(model: onnx.ModelProto, old: onnx.NodeProto, new: onnx.NodeProto) -> None:
    """The converter leaves a Resize with the new defaults, and renames what was an Upsample."""
    implied = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    remove_where(new.attribute, lambda attribute: attribute.name in implied)
    new.attribute.extend(helper.make_attribute(*item) for item in implied.items())
    renamed = {new.output[0]: old.output[0]}
    for proto in model.graph.node:
        rename_reads(proto, renamed)
    for output in model.graph.output:
        output.name = renamed.get(output.name, output.name)
    new.name, new.output[0] = old.name, old.output[0]


def _successor(graph: Graph, node: Node) -> Node:
    found = graph.producer(node.outputs[0])
    assert found is not None
    return found
