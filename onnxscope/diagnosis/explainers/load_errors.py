"""unsupported and invalid_model: why onnxruntime would not load a node, or the model."""

from dataclasses import replace

from onnxscope.checks import op_name
from onnxscope.checks.model import why_unknown
from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.load_remedies.kernels import no_kernel_finding
from onnxscope.diagnosis.load_remedies.opsets import too_new
from onnxscope.findings import Finding, Fix, Source
from onnxscope.graph.io import MissingWeightError
from onnxscope.runtime import Failure
from onnxscope.runtime.ort import Reason


def explain_model(context: Context, reason: Reason) -> Finding | None:
    """A refusal that no node is to blame for."""
    remedy = too_new(context.graph, reason)
    if remedy is None or remedy.finding.fix is None:
        return None
    runs = f"stamped as {reason.limit}, the model runs"
    fix = context.as_user.attempt(remedy.edits).fix(
        remedy.finding.fix.text, runs, proof=f"{runs}, and {remedy.proof}", loses=remedy.loses
    )
    return replace(remedy.finding, fix=fix)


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
