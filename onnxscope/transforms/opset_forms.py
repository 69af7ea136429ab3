"""Tells which opset a node is written for, and rewrites it in another opset's form."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.shape_inference import InferenceError

from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Edit
from onnxscope.graph import Graph, Node, ValueType, schema_of
from onnxscope.graph.analysis import op_set
from onnxscope.graph.io import copy_proto, to_proto
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import find_graph, find_node, insert_beside, reindexed
from onnxscope.transforms.validity import breach_of_schema, is_same_op_at, newest_opset

# Attributes that became inputs under another name.
_INPUT_FOR = {"k": "K", "value": "constant_value"}
# Ops that look the same on both sides of an opset, but compute something else.
_NEW_MEANING = {
    11: op_set("Resize"),
    13: op_set("Hardmax LogSoftmax Softmax"),
    16: op_set("RoiAlign"),
    20: op_set("DFT GridSample"),
    21: op_set("GroupNormalization"),
}
_SPLIT_COUNTS_OUTPUTS = 18
_RESIZE_HAS_ROI, _ROI_IS_OPTIONAL = 11, 13


def misfit_at(node: Node, opset: int, types: Sequence[ValueType] | None = None) -> str | None:
    """How a node departs from its op's definition in an opset. Without `types`, only by its form."""
    schema = schema_of(node.op_type, opset, node.domain)
    if schema is None:
        return f"opset {opset} has no {node.op_type}"
    if schema.deprecated:
        return f"{node.op_type} was removed in opset {schema.since_version}"
    # Two rules that only the op's description has.
    is_uncounted = not node.input(1) and "num_outputs" not in node.attribute_names
    breach = breach_of_schema(node, schema, types or [ValueType()] * len(node.inputs))
    if not breach and node.op_type == "Split" and opset >= _SPLIT_COUNTS_OUTPUTS and is_uncounted:
        return "it has neither a split input nor num_outputs"
    if node.op_type == "Resize" and opset >= _RESIZE_HAS_ROI and len(node.inputs) == 2:
        return "its scales stand where roi belongs"
    return breach


def changes_meaning(node: Node, opset: int) -> bool:
    """Whether the very same node may compute something else when this opset is stamped on it."""
    low, high = sorted((node.opset or opset, opset))
    is_last_axis = node in _NEW_MEANING[13] and node.attribute("axis") == -1
    return not is_last_axis and any(
        low < at <= high and node in ops for at, ops in _NEW_MEANING.items()
    )


def is_only_a_stamp(graph: Graph, edit: Edit) -> bool:
    """Whether a `set_ir_version` or `set_opset` leaves the meaning of every node as it is.

    An IR version only adds dtypes and fields. Of an opset that onnx does not know, nothing is sure.
    """
    if edit.action == "set_ir_version":
        return True
    domain, version = edit.target, edit.arguments["version"]
    own = (node for node in graph.walk() if node.domain == domain and node.schema)
    return graph.opsets.get(domain, 0) <= (newest_opset(domain) or 0) and all(
        is_same_op_at(node, version)
        or not (misfit_at(node, version) or changes_meaning(node, version))
        for node in own
    )


def can_convert(node: Node, opset: int) -> bool:
    """Whether `convert_node` can write this node in the form of that opset."""
    # An attribute that a function's caller sets has no one value.
    written = find_node(node.graph.index.proto, node).attribute
    return not any(a.ref_attr_name for a in written) and bool(_converted(node, opset, Names()))


def convert_node(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """Rewrite each node in the form of the opset that the model declares."""
    model, names = copy_proto(graph), Names.of(graph)
    for node in (graph.node(edit.target) for edit in edits):
        if (made := _converted(node, node.opset or 0, names)) is None:
            raise OnnxscopeError(f"{node.label!r} cannot be written for opset {node.opset}.")
        *constants, converted = made
        proto = find_node(model, node)
        proto.CopyFrom(converted)
        insert_beside(find_graph(model, node.graph), proto, before=constants)
    return reindexed(graph, model)


def convert_opset(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """Convert the whole model to another `version` of the default domain, as onnx does it."""
    version = edits[-1].arguments["version"]
    try:
        model = onnx.version_converter.convert_version(to_proto(graph), version)
    except (RuntimeError, onnx.version_converter.ConvertError, InferenceError) as error:
        raise OnnxscopeError(f"onnx cannot convert the model to opset {version}: {error}") from None
    return reindexed(graph, model)


def _converted(node: Node, opset: int, names: Names) -> list[onnx.NodeProto] | None:
    """The Constants that the node needs, and then the node."""
    proto = onnx.NodeProto()
    proto.CopyFrom(node.proto)
    values = _as_successor(node, proto, opset)
    schema = schema_of(proto.op_type, opset, node.domain)
    if schema is None:
        return None
    formal = [parameter.name for parameter in schema.inputs]
    for at in reversed(range(len(proto.attribute))):
        name = proto.attribute[at].name
        if name in schema.attributes:
            continue
        if (operand := _INPUT_FOR.get(name, name)) in formal:
            values[formal.index(operand)] = _as_operand(node, name)
        elif not _is_default(node, proto.attribute[at]):
            return None
        del proto.attribute[at]
    made = []
    for at, (value, is_like_data) in sorted(values.items()):
        if at < len(proto.input) and proto.input[at]:
            return None
        proto.input.extend([""] * (at + 1 - len(proto.input)))
        proto.input[at] = names.fresh(f"{proto.output[0]}_{formal[at]}")
        if is_like_data and (declared := node.graph.tensor(node.inputs[0]).declared):
            value = value.astype(declared.dtype or value.dtype)
        stored = numpy_helper.from_array(value)
        made.append(helper.make_node("Constant", [], [proto.input[at]], value=stored))
    if len(proto.input) > schema.max_input and not _inputs_to_attributes(node, proto, schema):
        return None
    if "num_outputs" in schema.attributes and not any(proto.input[1:]):
        proto.attribute.append(helper.make_attribute("num_outputs", len(proto.output)))
    result = replace(node, op_type=proto.op_type, inputs=tuple(proto.input), proto=proto)
    return None if misfit_at(result, opset) else [*made, proto]


def _as_successor(node: Node, proto: onnx.NodeProto, opset: int) -> dict[int, tuple[Any, bool]]:
    """Turn a removed op, or the first form of Resize, into what replaced it."""
    if node.op_type == "Scatter" and opset >= _RESIZE_HAS_ROI:
        proto.op_type = "ScatterElements"
    is_old_resize = node.op_type == "Resize" and len(node.inputs) == 2
    if not (node.op_type == "Upsample" or is_old_resize) or opset < _RESIZE_HAS_ROI - 1:
        return {}
    proto.op_type = "Resize"
    if opset < _RESIZE_HAS_ROI:
        return {}
    proto.input.insert(1, "")
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    proto.attribute.extend(
        helper.make_attribute(*pair) for pair in old.items() if pair[0] not in node.attribute_names
    )
    return {} if opset >= _ROI_IS_OPTIONAL else {1: (np.empty(0, np.float32), False)}


def _as_operand(node: Node, name: str) -> tuple[Any, bool]:
    """An attribute's value as an array, and whether it must have the dtype of the data."""
    value = np.array([node.attribute(name)] if name == "k" else node.attribute(name))
    is_integer = value.dtype.kind == "i" or not value.size
    return value.astype(np.int64 if is_integer else np.float32), name in ("min", "max", "value")


def _is_default(node: Node, attribute: onnx.AttributeProto) -> bool:
    """Whether another opset defines the attribute, and it only says what is done without it."""
    value = helper.get_attribute_value(attribute)
    if attribute.name == "num_outputs":
        return bool(value == len(node.outputs))
    if attribute.name == "dilations":
        return set(value) == {1}
    for opset in range(newest_opset(node.domain) or 0, 0, -1):
        schema = schema_of(node.op_type, opset, node.domain)
        if schema and (defined := schema.attributes.get(attribute.name)):
            default = defined.default_value
            return bool(default.type and helper.get_attribute_value(default) == value)
    return False


def _inputs_to_attributes(node: Node, proto: onnx.NodeProto, schema: onnx.defs.OpSchema) -> bool:
    """Move the constant operands that a later opset added back into attributes."""
    later = schema_of(node.op_type, newest_opset(node.domain), node.domain)
    if later is None or len(node.inputs) > len(later.inputs):
        return False
    attribute_for = {operand: name for name, operand in _INPUT_FOR.items()}
    for id, formal in list(zip(node.inputs, later.inputs, strict=False))[schema.max_input :]:
        if not id:
            continue
        name, tensor = attribute_for.get(formal.name, formal.name), node.graph.tensor(id)
        if tensor.stored is None:
            return False
        value = tensor.value()
        if (defined := schema.attributes.get(name)) is None:
            if name == "steps" and (value == 1).all():
                continue
            return False
        kind: Any = defined.type  # onnx's stubs lack its enums' members.
        numbers = value.astype(float if "FLOAT" in kind.name else int).ravel().tolist()
        given = numbers if kind.name.endswith("S") else numbers[0]
        proto.attribute.append(helper.make_attribute(name, given, attr_type=kind.value))
    del proto.input[schema.max_input :]
    return True
