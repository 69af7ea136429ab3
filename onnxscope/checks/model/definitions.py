"""Findings for nodes that break ONNX's definitions, or that ONNX does not define."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from onnxscope.checks.blockers import op_name
from onnxscope.display import count
from onnxscope.findings import Finding, Fix, Kind, Severity, Source
from onnxscope.graph import Graph, Node, ValueType, schema_of
from onnxscope.graph.analysis import MICROSOFT
from onnxscope.runtime.ort import defines
from onnxscope.shapes import Analysis
from onnxscope.transforms import breach_of_definition, newest_opset, signature

_UNKNOWN = ValueType()
_PASS_LIBRARY = "pass the library that implements it as custom_ops"


class UnknownOp(NamedTuple):
    cause: str
    advice: str


_EXTENSIONS = UnknownOp(
    "it is a custom op, in the domain of onnxruntime-extensions",
    "pass onnxruntime_extensions.get_library_path() as custom_ops, or else your own op's library",
)
# For these, "a custom op" would send the user looking for a library that is known, or is none.
_KNOWN_DOMAINS = {
    MICROSOFT: UnknownOp(
        f"{MICROSOFT} is onnxruntime's own domain, but this build has no such op",
        "try a newer onnxruntime, or the build that the model was made for; "
        "if none has it, export without the step that needs it",
    ),
    "org.pytorch.aten": UnknownOp(
        "PyTorch's exporter had no ONNX form for this op, and fell back on ATen",
        "export again without ONNX_ATEN_FALLBACK, with that op rewritten or a higher opset",
    ),
    "ai.onnx.contrib": _EXTENSIONS,
    "com.microsoft.extensions": _EXTENSIONS,
}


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


def why_unknown(node: Node) -> UnknownOp:
    """Why a runtime may not know a node's op, and what to do about it."""
    if node.opset is None:
        cause = f"the model imports no opset for the domain {node.domain or 'ai.onnx'}"
        library = "" if defines(node.domain, node.op_type) else f", and {_PASS_LIBRARY}"
        return UnknownOp(cause, f"add it to opset_import{library}")
    if node.schema and node.schema.deprecated:
        cause = f"it was removed from ONNX in opset {node.schema.since_version}"
        return UnknownOp(cause, "export the model again")
    if node.schema:
        advice = "upgrade onnxruntime, or export with a lower opset"
        return UnknownOp("it is newer than this onnxruntime", advice)
    if schema_of(node.op_type, newest_opset(node.domain), node.domain):
        cause = f"ONNX added {op_name(node)} after the model's opset, {node.opset}"
        return UnknownOp(cause, "export with a higher opset")
    if node.domain in _KNOWN_DOMAINS:
        return _KNOWN_DOMAINS[node.domain]
    cause = "it is a custom op" if node.domain else "it is not part of ONNX"
    return UnknownOp(cause, f"{_PASS_LIBRARY}, or export with standard ops")


def _problem(node: Node, types: list[ValueType]) -> _Problem | None:
    op, newest, why = op_name(node), newest_opset(node.domain), why_unknown(node)
    if node.opset is None:
        # onnxruntime assumes the newest version of each domain that it knows.
        severity: Severity = "warning" if defines(node.domain, node.op_type) else "error"
        return _Problem("invalid_model", severity, *why)
    if newest is not None and node.opset > newest:
        return None  # Its definition may have changed.
    if node.schema and node.schema.deprecated:
        message = f"ONNX has deprecated {op} at opset {node.opset}"
        return _Problem("unsupported", "warning", message, why.advice)
    if breach := breach_of_definition(node, types):
        message = f"this breaks the definition of {op} in opset {node.opset}: {breach}"
        advice = "`onnxscope fix` looks for the opset or dtype that was meant; or export it again"
        return _Problem("invalid_model", "error", message, advice)
    if node.schema:
        return None
    if schema_of(node.op_type, newest, node.domain):
        if not defines(node.domain, node.op_type, at=node.opset):
            return _Problem("invalid_model", "error", *why)
        message = f"{why.cause}; only onnxruntime has it there"
    elif defines(node.domain, node.op_type):
        return None
    else:
        message = f"{op} is no operator of ONNX or onnxruntime, so it needs a library of custom ops"
    return _Problem("unsupported", "warning", message, why.advice)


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
