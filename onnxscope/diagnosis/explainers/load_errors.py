"""unsupported and invalid_model: why onnxruntime would not load a node, or the model."""

from onnxscope.checks import op_name
from onnxscope.checks.model import why_unknown
from onnxscope.diagnosis.context import Context
from onnxscope.display import join_words
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Tensor
from onnxscope.graph.io import MissingWeightError
from onnxscope.runtime import Failure
from onnxscope.runtime.ort import Reason


def explain_model(context: Context, reason: Reason) -> Finding | None:
    """A refusal that no node is to blame for."""
    graph, domain, limit = context.graph, reason.domain, reason.limit
    if reason.kind == "opset":
        what, used = f"{domain} opset".strip(), graph.opsets.get(domain)
        edit = Edit("set_opset", domain, {"version": limit})
    elif reason.kind == "ir_version":
        what, used = "IR version", graph.ir_version
        edit = Edit("set_ir_version", "", {"version": limit})
    else:
        return None
    fix = Fix(f"upgrade onnxruntime, or export with {what} {limit} or lower", edits=(edit,))
    return Finding(
        kind="unsupported",
        severity="error",
        message=f"the model has {what} {used}, and this onnxruntime goes up to {limit}",
        sources=(Source("declaration", reason.kind, value=used),),
        fix=context.as_user.verify(fix, outcome=f"stamped as {limit}, the model runs"),
    )


def explain_node(context: Context, failure: Failure) -> Finding | None:
    node, reason = failure.node, failure.reason.kind
    assert node is not None
    if damaged := _damaged_weight(failure):
        return damaged
    sources: tuple[Source, ...] = (node.as_source(),)
    if reason == "unknown_op":
        message = f"onnxruntime does not know the op {op_name(node)}"
        cause, advice = why_unknown(node)
    elif reason == "no_kernel":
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
    elif reason == "invalid_node":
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
        related=tuple(same) if reason == "unknown_op" else (),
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
