"""Findings for nodes that break ONNX's definitions, or that ONNX does not define."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from onnxscope.checks.blockers import op_name
from onnxscope.display import count
from onnxscope.findings import Finding, Fix, Kind, Severity, Source
from onnxscope.graph import Graph, Node, ValueType, schema_of
from onnxscope.runtime.ort import defines
from onnxscope.shapes import Analysis
from onnxscope.transforms import breach_of_definition, is_in_running_order, newest_opset, signature

_UNKNOWN = ValueType()
_HIGHER = "export with a higher opset"


class _Problem(NamedTuple):
    kind: Kind
    severity: Severity
    message: str
    advice: str


def definition_findings(analysis: Analysis, *, has_target: bool) -> Iterator[Finding]:
    """With a target, whether an op or opset is supported is for that target to say."""
    graph = analysis.graph
    answers: dict[Hashable, _Problem | None] = {}
    groups: dict[_Problem, list[Node]] = {}
    for node in graph.walk():
        if node.is_call or node.is_constant:
            continue
        types = [analysis.types.get(id, _UNKNOWN) for id in node.inputs]
        key = signature(node, types)
        if key not in answers:
            answers[key] = _problem(node, types)
        if (problem := answers[key]) and not (has_target and problem.kind == "unsupported"):
            groups.setdefault(problem, []).append(node)
    for problem, (first, *rest) in groups.items():
        yield Finding(
            kind=problem.kind,
            severity=problem.severity,
            **first.place(),
            message=problem.message,
            sources=(first.as_source(),),
            fix=Fix(problem.advice),
            details=(("also", count(len(rest), "more node")),) if rest else (),
            related=tuple(node.id for node in rest),
        )
    if not has_target:
        yield from _unreleased_opsets(graph)
    if not graph.faults and not is_in_running_order(graph):
        yield Finding(
            kind="invalid_model",
            severity="warning",
            message="the file lists a node before one that it reads",
            cause="onnxruntime sorts the nodes itself, but onnx's checker and most importers do not",
            fix=Fix("`onnxscope shapes --output` writes them in running order"),
        )


def _problem(node: Node, types: list[ValueType]) -> _Problem | None:
    op, newest, again = op_name(node), newest_opset(node.domain), "export the model again"
    if node.opset is None:
        # onnxruntime assumes the newest version of each domain that it knows.
        severity: Severity = "warning" if defines(node.domain, node.op_type) else "error"
        message = f"the model imports no opset for the domain {node.domain or 'ai.onnx'}"
        return _Problem("invalid_model", severity, message, "add it to opset_import")
    if newest is not None and node.opset > newest:
        return None  # Its definition may have changed.
    if node.schema and node.schema.deprecated:
        message = f"ONNX has deprecated {op} at opset {node.opset}"
        return _Problem("unsupported", "warning", message, again)
    if breach := breach_of_definition(node, types):
        message = f"this breaks the definition of {op} in opset {node.opset}: {breach}"
        return _Problem(
            "invalid_model", "error", message, f"{again}, or undo the edit that broke it"
        )
    if node.schema:
        return None
    if schema_of(node.op_type, newest, node.domain):
        return _too_early(node)
    if defines(node.domain, node.op_type):
        return None
    message = f"{op} is no operator of ONNX or onnxruntime, so it needs a library of custom ops"
    return _Problem(
        "unsupported", "warning", message, "export with standard ops, or ship that library"
    )


def _too_early(node: Node) -> _Problem:
    message = f"ONNX added {op_name(node)} after the model's opset, {node.opset}"
    if defines(node.domain, node.op_type, at=node.opset):
        return _Problem(
            "unsupported", "warning", f"{message}; only onnxruntime has it there", _HIGHER
        )
    return _Problem("invalid_model", "error", message, _HIGHER)


def _unreleased_opsets(graph: Graph) -> Iterator[Finding]:
    for domain, version in graph.opsets.items():
        if version > (newest := newest_opset(domain) or version):
            yield Finding(
                kind="unsupported",
                severity="warning",
                message=f"the model has {f'{domain} opset'.strip()} {version}, and the installed "
                f"onnx goes up to {newest}, so its nodes were not held against their definitions",
                sources=(Source("declaration", "opset", value=version),),
                fix=Fix(f"upgrade onnx, or export with opset {newest} or lower"),
            )
