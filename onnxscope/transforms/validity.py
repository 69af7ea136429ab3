"""Checks a node against its operator's definition, and a model with onnx's checker."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import onnx

from onnxscope.graph import (
    Graph,
    Node,
    ValueType,
    element_type,
    schema_of,
    tensors_of_model,
)
from onnxscope.graph.io import copy_proto, stored_bytes

_MOST_CHECKED_BYTES = 1 << 16
_Attribute = onnx.AttributeProto
_OPTION = onnx.defs.OpSchema.FormalParameterOption


def newest_opset(domain: str) -> int | None:
    """The last version of a domain that the installed onnx defines."""
    return onnx.defs.C.schema_version_map().get(domain, (None, None))[1]


def newest_opset_of_ir(ir_version: int, domain: str) -> int | None:
    """The last version of a domain that onnx released with this IR version."""
    releases = onnx.helper.OP_SET_ID_VERSION_MAP.items()
    own = (opset for (d, opset), ir in releases if d == (domain or "ai.onnx") and ir == ir_version)
    return max(own, default=None)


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
    return breach_of_schema(node, node.schema, types) if node.schema else None


def breach_of_schema(
    node: Node, schema: onnx.defs.OpSchema, types: Sequence[ValueType]
) -> str | None:
    """`breach_of_definition`, for any version of the node's op."""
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
    subgraphs = (inner for node in graph.walk() for inner in node.bodies.values())
    return all(
        [node.proto.output for node in own.nodes] == [proto.output for proto in own.proto.node]
        for own in (graph, *subgraphs)
    )


def full_check(graph: Graph) -> str | None:
    """Why onnx's full check refuses the model, if it does. Large weights are not read for it."""
    model = copy_proto(graph)
    main = model.graph
    listed = {info.name for info in main.input}
    for position in reversed(range(len(main.initializer))):
        weight = main.initializer[position]
        if stored_bytes(weight) > _MOST_CHECKED_BYTES:
            if weight.name not in listed:
                main.input.append(
                    onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
                )
            del main.initializer[position]
    for stored in tensors_of_model(model):
        graph.weights.inline(stored)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())[:400]
    return None


def is_same_op_at(node: Node, opset: int) -> bool:
    """Whether a node computes the same when this opset is stamped on its domain.

    A later version of an op with the same inputs, attributes and defaults only accepts more.
    """
    if opset == node.opset or node.is_call:
        return True
    here, there = node.schema, schema_of(node.op_type, opset, node.domain)
    if here is None or there is None or there.deprecated:
        return False
    is_later = there.since_version > here.since_version
    return (
        _formals(here) == _formals(there) if is_later else there.since_version == here.since_version
    )


def _formals(schema: onnx.defs.OpSchema) -> object:
    defaults = {name: str(attribute.default_value) for name, attribute in schema.attributes.items()}
    return [parameter.name for parameter in schema.inputs], defaults


def type_text(dtype: str) -> str:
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
        if type_text(given.dtype) not in parameter.types:
            return f"its input {name} cannot be {given.dtype}"
        other, dtype = bound.setdefault(parameter.type_str, (name, given.dtype))
        if dtype != given.dtype and parameter.is_homogeneous:
            return f"{other} is {dtype} and {name} is {given.dtype}, but they must have one dtype"
    return None
