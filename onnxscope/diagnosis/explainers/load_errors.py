"""unsupported and invalid_model: why onnxruntime would not load a node, or the model."""

from dataclasses import replace

from onnxscope.checks import op_name
from onnxscope.checks.model import why_unknown
from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.load_remedies.kernels import no_kernel_finding
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph.io import MissingWeightError
from onnxscope.runtime import Failure
from onnxscope.runtime.ort import Reason
from onnxscope.transforms import is_only_a_stamp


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
    text = f"upgrade onnxruntime, or lower the {what} to {limit}"
    runs = f"stamped as {limit}, the model runs"
    is_same = is_only_a_stamp(graph, edit)
    proof = f"{runs}, and it uses nothing that changed since" if is_same else None
    loses = None if is_same else f"its ops may mean something else in {what} {used}"
    return Finding(
        kind="unsupported",
        severity="error",
        message=f"the model has {what} {used}, and this onnxruntime goes up to {limit}",
        sources=(Source("declaration", reason.kind, value=used),),
        fix=context.as_user.attempt([edit]).fix(text, runs, proof=proof, loses=loses),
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
        finding = no_kernel_finding(context.analysis, node, context.run.options)
        return replace(finding, frames=node.frames(failure.iterations))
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
        related=tuple(same),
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
