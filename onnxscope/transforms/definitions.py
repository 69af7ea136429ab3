"""Replaces a node with the ops through which ONNX defines it."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper
from onnx.inliner import inline_local_functions

from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Edit
from onnxscope.graph import Graph, Node, ValueType
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import (
    find_graph,
    find_node,
    insert_beside,
    reindexed,
    remove_where,
)

_LOCAL = "definition"


def definition_of(node: Node, types: Sequence[ValueType | None]) -> list[onnx.NodeProto]:
    """The nodes of an op's function, given its operands' types. Empty if it has none at this opset.

    They read `in0`, `in1` and so on, and write `out0` and so on.
    """
    schema, opset = node.schema, node.opset or 0
    if schema is None or not (schema.has_function or schema.has_context_dependent_function):  # type: ignore[attr-defined]
        return []
    call = helper.make_node(
        node.op_type,
        [id and f"in{at}" for at, id in enumerate(node.inputs)],
        [id and f"out{at}" for at, id in enumerate(node.outputs)],
        domain=_LOCAL,
    )
    call.attribute.extend(node.proto.attribute)
    defaults = (
        a.default_value for n, a in schema.attributes.items() if n not in node.attribute_names
    )
    call.attribute.extend(default for default in defaults if default.type)
    function = _function(schema, opset, call, types)
    if not function.node:
        return []
    function.domain, function.name = _LOCAL, node.op_type
    del function.opset_import[:]
    function.opset_import.append(helper.make_opsetid("", opset))
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid(_LOCAL, 1)]
    model = helper.make_model(
        onnx.GraphProto(node=[call]), opset_imports=opsets, functions=[function]
    )
    nodes = list(inline_local_functions(model).graph.node)
    return [] if any(a.type == a.GRAPH for made in nodes for a in made.attribute) else nodes


def _function(
    schema: "onnx.defs.OpSchema",
    opset: int,
    call: onnx.NodeProto,
    types: Sequence[ValueType | None],
) -> onnx.FunctionProto:
    """An op keeps its function from the first opset that has one, which may be after the model's."""
    any_schema: Any = schema  # onnx's stubs lack these methods.
    versions = (
        any_schema.function_opset_versions or any_schema.context_dependent_function_opset_versions
    )
    version = max((v for v in versions if v <= opset), default=min(versions))
    if any_schema.has_function:
        return onnx.FunctionProto.FromString(any_schema.get_function_with_opset_version(version))
    protos = [
        (found.to_proto() if found else onnx.TypeProto()).SerializeToString() for found in types
    ]
    written = any_schema.get_context_dependent_function_with_opset_version(
        version, call.SerializeToString(), protos
    )
    return onnx.FunctionProto.FromString(written)


def expand_node(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """Put each node's definition in its place. `types` are those of its operands."""
    model, names = copy_proto(graph), Names.of(graph)
    for edit in edits:
        node = graph.node(edit.target)
        types = [found and ValueType.from_dict(found) for found in edit.arguments["types"]]
        if not (steps := definition_of(node, types)):
            raise OnnxscopeError(f"ONNX does not define {node.op_type} through other ops.")
        proto, holder = find_node(model, node), find_graph(model, node.graph)
        known = {"": "", **{f"in{at}": name for at, name in enumerate(proto.input)}}
        known |= {f"out{at}": name for at, name in enumerate(proto.output)}
        for step in steps:
            for local in (name for name in step.output if name not in known):
                known[local] = names.fresh(f"{proto.output[0]}_{local}")
            step.input[:], step.output[:] = (
                [known[n] for n in ns] for ns in (step.input, step.output)
            )
            step.name = names.fresh(f"{node.label}_{step.op_type}")
        insert_beside(holder, proto, before=steps)
        remove_where(holder.node, lambda other, old=proto: other is old)  # type: ignore[misc]
    return reindexed(graph, model)
