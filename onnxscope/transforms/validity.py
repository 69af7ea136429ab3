"""Holds a node against its operator's definition, and cuts it out to ask a runtime about it."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import onnx

from onnxscope.graph import Graph, Node, Tensor, ValueType, element_type, tensors_of_attributes
from onnxscope.transforms.extract import Runnable

OLD_IR_VERSION = 10  # Every supported onnxruntime reads it.

_Attribute = onnx.AttributeProto
_OPTION = onnx.defs.OpSchema.FormalParameterOption


def newest_opset(domain: str) -> int | None:
    """The last version of a domain that the installed onnx defines."""
    return onnx.defs.C.schema_version_map().get(domain, (None, None))[1]


def signature(node: Node, types: Sequence[ValueType]) -> Hashable:
    """Equal for nodes that differ only in their names, and in the sizes of their operands."""
    attributes = tuple(
        a.name if a.type == _Attribute.GRAPH else a.SerializeToString()
        for a in node.proto.attribute
    )
    operands = tuple(
        id and (t.dtype, None if t.shape is None else len(t.shape), t.kind, t.element)
        for id, t in zip(node.inputs, types, strict=True)
    )
    outputs = tuple(map(bool, node.outputs))
    return node.domain, node.op_type, node.opset, attributes, operands, outputs


def breach_of_definition(node: Node, types: Sequence[ValueType]) -> str | None:
    """How a node with inputs of these types departs from its schema, if it does."""
    schema = node.schema
    if schema is None:
        return None
    return (
        _wrong_arity("input", node.inputs, schema.inputs, schema.min_input, schema.max_input)
        or _wrong_arity(
            "output", node.outputs, schema.outputs, schema.min_output, schema.max_output
        )
        or _wrong_attribute(node, schema)
        or _wrong_dtype(node, schema, types)
    )


def is_in_running_order(graph: Graph) -> bool:
    """Whether the file lists each node after those that it reads, as ONNX requires."""
    made_at = {name: at for at, node in enumerate(graph.proto.node) for name in node.output}
    made_at.pop("", None)
    return all(
        made_at.get(name, -1) < at
        for at, node in enumerate(graph.proto.node)
        for name in node.input
    )


def written_attributes(node: Node) -> set[str]:
    """The names of those in the file. No value is read."""
    return {attribute.name for attribute in node.proto.attribute}


def is_sparse(tensor: Tensor) -> bool:
    return isinstance(tensor.stored, onnx.SparseTensorProto)


def lone_node(node: Node, types: Sequence[ValueType], opsets: Mapping[str, int]) -> Runnable:
    """A model of one node without bodies. All its operands are inputs, so no weight is read."""
    model = _blank(OLD_IR_VERSION, opsets)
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
    """A model that has these versions, and does nothing."""
    model = _blank(ir_version, opsets)
    value = onnx.helper.make_tensor_value_info("value", onnx.TensorProto.FLOAT, [])
    model.graph.input.append(value)
    model.graph.output.append(value)
    return Runnable(model.SerializeToString(), {})


def _blank(ir_version: int, opsets: Mapping[str, int]) -> onnx.ModelProto:
    imports = [onnx.helper.make_opsetid(*pair) for pair in opsets.items()]
    return onnx.ModelProto(ir_version=ir_version, opset_import=imports, graph={"name": "probe"})


def _type_text(dtype: str) -> str:
    """A dtype as schemas spell it: `tensor(float)` for float32."""
    return f"tensor({onnx.TensorProto.DataType.Name(element_type(dtype)).lower()})"


def _wrong_arity(
    word: str,
    ids: Sequence[str],
    formal: Sequence[onnx.defs.OpSchema.FormalParameter],
    least: int,
    most: int,
) -> str | None:
    if not least <= len(ids) <= most:
        bound = f"at least {least}" if len(ids) < least else f"at most {most}"
        allowed = least if least == most else bound
        return f"it has {len(ids)} {word}{'' if len(ids) == 1 else 's'}, and takes {allowed}"
    for id, parameter in zip(ids, formal, strict=False):
        if not id and parameter.option == _OPTION.Single:
            return f"its required {word} {parameter.name} is omitted"
    return None


def _wrong_attribute(node: Node, schema: onnx.defs.OpSchema) -> str | None:
    defined: Mapping[str, Any] = schema.attributes  # onnx's stubs lack its enums' members.
    given = {attribute.name: attribute for attribute in node.proto.attribute}
    for name, attribute in defined.items():
        if attribute.required and name not in given:
            return f"its required attribute {name} is missing"
    for name, written in given.items():
        if name not in defined:
            # onnx lets these two kinds pass unchecked.
            if not name.startswith("__") and node.op_type != "LayerNormalization":
                return f"it has an attribute {name}, which the operator does not define"
        elif written.type and written.type != defined[name].type.value:
            kind = _Attribute.AttributeType.Name(written.type)
            return f"its attribute {name} is of type {kind}, and must be {defined[name].type.name}"
    return None


def _wrong_dtype(node: Node, schema: onnx.defs.OpSchema, types: Sequence[ValueType]) -> str | None:
    formal, bound = schema.inputs, dict[str, tuple[str, str]]()
    for at, (name, given) in enumerate(zip(node.input_names, types, strict=True)):
        if given.kind != "tensor" or given.dtype is None:
            continue
        parameter = formal[min(at, len(formal) - 1)]
        if _type_text(given.dtype) not in parameter.types:
            return f"its input {name} cannot be {given.dtype}"
        other, dtype = bound.setdefault(parameter.type_str, (name, given.dtype))
        if dtype != given.dtype and parameter.is_homogeneous:
            return f"{other} is {dtype} and {name} is {given.dtype}, but they must have one dtype"
    return None
