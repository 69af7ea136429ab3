"""What the installed onnxruntime has against a model."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace

from onnxscope.checks.blockers import Objection, op_name
from onnxscope.checks.model.definitions import why_unknown
from onnxscope.display import join_words
from onnxscope.findings import Source
from onnxscope.graph import Graph, Node, ValueType
from onnxscope.graph.io import MissingWeightError
from onnxscope.runtime import CPU, Options
from onnxscope.runtime.ort import (
    Reason,
    defines,
    kernels_for,
    loads_when_optimized,
    refusal_of_node,
    refusals_of_versions,
)
from onnxscope.shapes import Analysis
from onnxscope.transforms import breach_of_definition, is_without_weights, signature

_UNKNOWN = ValueType()


def kernel_objections(analysis: Analysis, options: Options) -> list[Objection]:
    graph = analysis.graph
    versions = refusals_of_versions(graph, options)
    limits = {r.domain: r.limit for r in versions if r.kind == "opset" and r.limit}
    found = list(_of_nodes(analysis, limits, options))
    if is_without_weights(graph):  # It would be refused for the attributes that were left out.
        found = [objection for objection in found if objection.rule != "attribute"]
    if found and not versions and loads_when_optimized(graph, options):
        cause = "the model loads all the same, unless optimization is turned off"
        # Any other refusal came from being loaded alone, without its constant operands.
        kept = (objection for objection in found if objection.rule != "attribute")
        found = [replace(objection, severity="warning", cause=cause) for objection in kept]
    return [*(_too_new(graph, refusal) for refusal in versions), *found]


def _too_new(graph: Graph, refusal: Reason) -> Objection:
    if refusal.kind == "opset":
        what, used = f"{refusal.domain} opset".strip(), graph.opsets[refusal.domain]
    else:
        what, used = "IR version", graph.ir_version
    return Objection(
        "version",
        f"the model has {what} {used}, and this onnxruntime goes up to {refusal.limit}",
        advice=f"upgrade onnxruntime, or export with {what} {refusal.limit} or lower",
        sources=(Source("declaration", refusal.kind, value=used),),
    )


def _of_nodes(
    analysis: Analysis, limits: Mapping[str, int], options: Options
) -> Iterator[Objection]:
    answers: dict[Hashable, Objection | None] = {}
    for node in analysis.graph.walk():
        if node.is_call or node.is_constant or node.opset is None:
            continue
        types = [analysis.types.get(id, _UNKNOWN) for id in node.inputs]
        key = signature(node, types)
        if key not in answers:
            answers[key] = _of_node(node, types, limits, options)
        if objection := answers[key]:
            yield replace(objection, node=node)


def _of_node(
    node: Node, types: Sequence[ValueType], limits: Mapping[str, int], options: Options
) -> Objection | None:
    if node.bodies:
        is_known = defines(node.domain, node.op_type)
        return None if is_known or options.custom_ops else _unknown(node)
    if breach_of_definition(node, types):
        return None  # That is a fault whatever the target, and is reported as one.
    is_typed = all(_is_complete(t) for id, t in zip(node.inputs, types, strict=True) if id)
    # Without its dtypes, a node can still show whether its operator is known.
    given = [_with_plain_dims(t) if _is_complete(t) else ValueType("float32") for t in types]
    try:
        refusal = refusal_of_node(node, given, limits, options)
    except MissingWeightError:
        return None
    if refusal and refusal.reason.kind == "unknown_op":
        # The message may be about an operator inside its function, which needs the right types.
        return _unknown(node) if is_typed or node.op_type in str(refusal) else None
    if refusal is None or not is_typed:
        return None
    if refusal.reason.kind == "no_kernel":
        return _no_kernel(node, types)
    message = f"onnxruntime refuses this {op_name(node)}: {refusal!s:.300}"
    return Objection("attribute", message, about=op_name(node))


def _is_complete(given: ValueType) -> bool:
    return _is_complete(given.element or _UNKNOWN) if given.kind != "tensor" else bool(given.dtype)


def _with_plain_dims(given: ValueType) -> ValueType:
    shape = given.shape and tuple(dim if isinstance(dim, int) else None for dim in given.shape)
    return replace(given, shape=shape)


def _unknown(node: Node) -> Objection:
    message = f"this onnxruntime does not know {op_name(node)} at opset {node.opset}"
    return Objection("operator", message, advice=why_unknown(node).advice)


def _no_kernel(node: Node, types: Sequence[ValueType]) -> Objection:
    listed, op = kernels_for(node), op_name(node)
    own = [kernel for kernel in listed if kernel.provider == CPU]
    given = dict.fromkeys(t.dtype or t.kind for id, t in zip(node.inputs, types, strict=True) if id)
    formal = (node.schema.inputs or node.schema.outputs) if node.schema else ()
    variable = formal[1 if node.op_type == "Where" else 0].type_str if formal else "T"
    dtypes = dict.fromkeys(dtype for kernel in own for dtype in kernel.dtypes(variable))
    data = types[1 if node.op_type == "Where" else 0].dtype if types else None
    others = {k.provider for k in listed if k.provider != CPU and data in k.dtypes(variable)}
    causes = [f"it has CPU kernels for {join_words(dtypes, most=12)}"] if dtypes else []
    causes += [f"{join_words(sorted(others))} has one for {data}"] if others else []
    operands = f" on {join_words(given)}" if given else ""
    return Objection(
        "dtype" if own else "operator",
        f"this onnxruntime has no CPU kernel for {op}{operands}, at opset {node.opset}",
        severity="warning" if others else "error",
        cause="; ".join(causes) or None,
        advice="cast its inputs to a dtype that has a kernel" if own else "try another opset",
    )
