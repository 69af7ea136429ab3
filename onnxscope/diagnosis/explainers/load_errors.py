"""unsupported and invalid_model: why onnxruntime would not load a node, or the model."""

import re

from onnxscope.diagnosis.context import Context
from onnxscope.display import join_words
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Node, Tensor, schema_of
from onnxscope.graph.io import MissingWeightError
from onnxscope.runtime import Failure

_NO_KERNEL = re.compile(r"Could not find an implementation|Failed to find kernel|Kernel not found")
_UNKNOWN_OP = re.compile(
    r"No Op registered|not a registered function/op|No opset import|is deprecated"
)
_OPSET_LIMIT = re.compile(r"support for domain (\S+) is till opset (\d+)")
_IR_LIMIT = re.compile(r"max supported IR version: (\d+)")
_BROKEN_NODE = re.compile(
    r"Type Error|TypeInferenceError|INVALID_GRAPH|"
    r"Unrecognized attribute|Required attribute|Mismatched attribute"
)
_NEWEST_OPSET = 2**31 - 1


def explain_model(context: Context, raw: str) -> Finding | None:
    """A refusal that no node is to blame for."""
    graph = context.graph
    if opset := _OPSET_LIMIT.search(raw):
        domain, limit = "" if opset[1] == "ai.onnx" else opset[1], int(opset[2])
        what, name, used = (
            "opset" if not domain else f"{domain} opset",
            "opset",
            graph.opsets.get(domain),
        )
        edit = Edit("set_opset", domain, {"version": limit})
    elif version := _IR_LIMIT.search(raw):
        what, name, used, limit = "IR version", "ir_version", graph.ir_version, int(version[1])
        edit = Edit("set_ir_version", "", {"version": limit})
    else:
        return None
    fix = Fix(f"upgrade onnxruntime, or export with {what} {limit} or lower", edits=(edit,))
    return Finding(
        kind="unsupported",
        severity="error",
        message=f"the model has {what} {used}, and this onnxruntime goes up to {limit}",
        sources=(Source("declaration", name, value=used),),
        fix=context.as_user.verify(fix, outcome=f"stamped as {limit}, the model runs"),
    )


def explain_node(context: Context, failure: Failure) -> Finding | None:
    node = failure.node
    assert node is not None
    if damaged := _damaged_weight(failure):
        return damaged
    sources: tuple[Source, ...] = (node.as_source(),)
    if _UNKNOWN_OP.search(failure.raw):
        message, cause, advice = _unknown_op(node)
    elif _NO_KERNEL.search(failure.raw):
        dtypes = dict.fromkeys(
            slot.type.dtype or slot.type.kind for slot in failure.operands.values()
        )
        providers = join_words(
            name.removesuffix("ExecutionProvider") for name in context.run.options.provider_names
        )
        message = (
            f"onnxruntime has no {providers} kernel for {node.op_type} "
            f"on {join_words(dtypes) or 'these dtypes'}, at opset {node.opset}"
        )
        origin = _origin_of_dtype(context, failure)
        cause = f"{next(iter(dtypes))} comes from {origin.kind} {origin.name}" if origin else ""
        sources += (origin,) if origin else ()
        advice = (
            "cast its inputs to a dtype that has a kernel, such as float32, or use another provider"
        )
    elif _BROKEN_NODE.search(failure.raw):
        return Finding(
            kind="invalid_model",
            severity="error",
            **node.place(failure.iterations),
            message=failure.message,
            cause=f"this node breaks the definition of {node.op_type} in opset {node.opset}",
            details=tuple(failure.operand_lines()),
            sources=sources,
        )
    else:
        return None
    same = [
        other.id
        for other in context.graph.walk()
        if other.op_type == node.op_type and other is not node
    ]
    return Finding(
        kind="unsupported",
        severity="error",
        **node.place(failure.iterations),
        message=message,
        cause=cause or None,
        sources=sources,
        fix=Fix(advice),
        related=tuple(same) if _UNKNOWN_OP.search(failure.raw) else (),
    )


def _damaged_weight(failure: Failure) -> Finding | None:
    assert failure.node is not None
    for id in failure.operands:
        tensor = failure.node.graph.tensor(id).origin
        try:
            if tensor.stored is not None:
                tensor.value()
        except MissingWeightError as error:
            return Finding(
                kind="invalid_model",
                severity="error",
                **failure.node.place(failure.iterations),
                message=str(error),
                sources=(Source("constant", tensor.name),),
                fix=Fix("download or export the model again"),
            )
    return None


def _unknown_op(node: Node) -> tuple[str, str, str]:
    op, domain = node.op_type, node.domain
    message = f"onnxruntime does not know the op {f'{domain}.' if domain else ''}{op}"
    if node.opset is None:
        return (
            message,
            f"the model imports no opset for the domain {domain!r}",
            "import it, and pass the op's library as custom_ops",
        )
    if node.schema and node.schema.deprecated:
        return (
            message,
            f"it was removed from ONNX in opset {node.schema.since_version}",
            "export the model again",
        )
    if node.schema:
        return (
            message,
            "it is newer than this onnxruntime",
            "upgrade onnxruntime, or export with a lower opset",
        )
    if schema_of(op, _NEWEST_OPSET, domain):
        return (
            message,
            f"ONNX added it after the model's opset, {node.opset}",
            "export with a higher opset",
        )
    cause = "it is a custom op" if domain else "it is not part of ONNX"
    return (
        message,
        cause,
        "pass the library that implements it as custom_ops, or export with standard ops",
    )


def _origin_of_dtype(context: Context, failure: Failure) -> Source | None:
    """Follow the first operand back for as long as it has the same dtype."""
    if not failure.operands:
        return None
    graph, run = context.graph, context.run
    id, slot = next(iter(failure.operands.items()))
    tensor: Tensor = graph.tensor(id).origin

    def has_same_dtype(other: Tensor) -> bool:
        address = other.at(failure.iterations)
        return address in run and run.type(address).dtype == slot.type.dtype

    while tensor.stored is None and (maker := tensor.producer):
        same = [
            t for t in (graph.tensor(id).origin for id in maker.inputs if id) if has_same_dtype(t)
        ]
        if not same:
            return maker.as_source()
        tensor = min(same, key=lambda other: other.stored is not None)
    if tensor.stored is None and tensor.graph.owner:
        return None
    return Source("constant" if tensor.stored is not None else "input", tensor.name)
