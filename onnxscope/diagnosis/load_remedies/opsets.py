"""Remedies for a missing opset import, and for nodes in the form of another opset."""

from collections.abc import Iterator, Sequence

from onnxscope.checks.model import why_unknown
from onnxscope.diagnosis.load_remedies.remedy import Remedy
from onnxscope.display import count, join_words
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Graph, Node, ValueType, schema_of
from onnxscope.phrases import phrase, public
from onnxscope.runtime.ort import Reason, defines
from onnxscope.shapes import Analysis
from onnxscope.transforms import (
    can_convert,
    changes_meaning,
    is_only_a_stamp,
    misfit_at,
    newest_opset,
    newest_opset_of_ir,
    signature,
)

# onnxruntime has no kernels for most ops of earlier opsets.
_OLDEST_SUPPORTED = 7
Reading = tuple[str, tuple[Edit, ...]]


def missing_import(analysis: Analysis) -> Remedy | None:
    """For the first domain that has nodes which onnxruntime knows, and no import."""
    graph = analysis.graph
    lacking = [n for n in graph.walk() if n.opset is None and (n.is_call or _is_known(n))]
    if not lacking:
        return None
    first, *rest = (node for node in lacking if node.domain == lacking[0].domain)
    domain, name = first.domain, first.domain or "ai.onnx"
    fitting = [1]
    if newest := newest_opset(domain):
        top = min(newest, newest_opset_of_ir(graph.ir_version, domain) or newest)
        fitting = list(_fitting(analysis, domain, [*range(top, 0, -1), *range(top + 1, newest)]))
    if not fitting:
        return None
    version = fitting[0]
    finding = Finding(
        kind="invalid_model",
        severity="error",
        **first.place(),
        message=phrase("the model imports no opset for the domain {name}", name=public(name)),
        cause="an edit or a merge added nodes, and left opset_import as it was",
        sources=(Source("declaration", "opset"), first.as_source()),
        fix=Fix(
            phrase(
                "add {name} {version} to opset_import", name=public(name), version=public(version)
            ),
            edits=(Edit("import_opset", domain, {"version": version}),),
        ),
        related=tuple(node.id for node in rest),
    )
    return Remedy(finding, f"every node of {name} fits its definition in opset {version}")


def other_form(analysis: Analysis) -> Remedy | None:
    """Declare the opset that all nodes fit, or else convert those that do not fit."""
    graph = analysis.graph
    suspects = [node for node in graph.walk() if _is_known(node) and _misfit(analysis, node)]
    home = {node: _nearest_home(analysis, node) for node in suspects}
    if not (strays := [node for node in suspects if home[node]]):
        return None
    first, *rest = (node for node in strays if node.domain == strays[0].domain)
    declared = first.opset or 0
    readings = list(_readings(analysis, [first, *rest], home[first] or declared))
    ops = join_words(dict.fromkeys(node.op_type for node in (first, *rest)), most=4)
    advice = f"export again with opset {home[first]}, or convert {ops} to opset {declared}"
    text, edits = readings[0] if readings else (advice, ())
    details = [("breach", _misfit(analysis, first) or "")]
    details += [("also", f"{count(len(rest), 'more node')}: {ops}")] if rest else []
    details += [("or", other) for other, own in readings[1:] if own[0].action != edits[0].action]
    is_restamped = bool(edits and first.schema) and edits[0].action == "set_opset"
    sources = (Source("declaration", "opset", value=declared), first.as_source())
    finding = Finding(
        kind="invalid_model",
        severity="error",
        **first.place(),
        message=phrase(
            "the model declares opset {declared}, but this {op} is written for opset {home}",
            declared=public(declared),
            op=public(first.op_type),
            home=public(home[first]),
        ),
        cause=_what_changed(first, home[first] or declared),
        details=tuple(details),
        sources=sources if is_restamped else sources[::-1],
        fix=Fix(text, edits=edits),
        related=tuple(node.id for node in rest),
    )
    proof = "every node then fits its definition"
    return Remedy(finding, proof, rivals=tuple(readings[1:]))


def too_new(graph: Graph, reason: Reason) -> Remedy | None:
    """Stamp the newest opset or IR version that onnxruntime's refusal says it knows."""
    domain, limit = reason.domain, reason.limit
    if reason.kind == "opset":
        what, used = f"{domain} opset".strip(), graph.opsets.get(domain)
        edit = Edit("set_opset", domain, {"version": limit})
    elif reason.kind == "ir_version":
        what, used = "IR version", graph.ir_version
        edit = Edit("set_ir_version", "", {"version": limit})
    else:
        return None
    finding = Finding(
        kind="unsupported",
        severity="error",
        message=f"the model has {what} {used}, and this onnxruntime goes up to {limit}",
        sources=(Source("declaration", reason.kind, value=used),),
        fix=Fix(f"upgrade onnxruntime, or lower the {what} to {limit}", edits=(edit,)),
    )
    is_same = is_only_a_stamp(graph, edit)
    loses = None if is_same else f"its ops may mean something else in {what} {used}"
    return Remedy(finding, "it uses nothing that changed since", loses)


def too_old(analysis: Analysis) -> Remedy | None:
    declared = analysis.graph.opsets.get("", _OLDEST_SUPPORTED)
    if declared >= _OLDEST_SUPPORTED:
        return None
    versions = {"declared": public(declared), "oldest": public(_OLDEST_SUPPORTED)}
    finding = Finding(
        kind="unsupported",
        severity="error",
        message=phrase(
            "the model has opset {declared}, and onnxruntime lacks kernels below opset {oldest}",
            **versions,
        ),
        sources=(Source("declaration", "opset", value=declared),),
        fix=Fix(
            phrase("convert it to opset {oldest} with onnx.version_converter", **versions),
            edits=(Edit("convert_opset", "", {"version": _OLDEST_SUPPORTED}),),
        ),
    )
    return Remedy(finding, "onnx's version converter rewrote each node")


def _readings(analysis: Analysis, strays: Sequence[Node], home: int) -> Iterator[Reading]:
    """The ways to make every node fit, the likeliest first."""
    graph, domain, declared = analysis.graph, strays[0].domain, strays[0].opset or 0

    def stamp(version: int) -> Edit:
        return Edit("set_opset", domain, {"version": version})

    def conversions(nodes: Sequence[Node]) -> tuple[Edit, ...]:
        return tuple(Edit("convert_node", node.id) for node in nodes)

    # An exporter writes the IR version of its opset, and a new stamp leaves that as it was.
    by_ir = newest_opset_of_ir(graph.ir_version, domain) or declared
    nearest = next(_fitting(analysis, domain, _by_distance(domain, declared)), None)
    if nearest:
        yield f"declare opset {nearest}, which all its nodes are written for", (stamp(nearest),)
    if all(can_convert(node, declared) for node in strays):
        text = f"convert {count(len(strays), 'node')} to the form of opset {declared}"
        yield text, conversions(strays)
    elif not nearest:
        nodes = _nodes_of(graph, domain)
        others = [node for node in nodes if misfit_at(node, home)]
        is_safe = not any(changes_meaning(node, home) for node in nodes if node not in strays)
        if is_safe and all(can_convert(node, home) for node in others):
            text = f"declare opset {home}, and convert {count(len(others), 'other node')} to it"
            yield text, (stamp(home), *conversions(others))
    if nearest and by_ir < nearest < declared and any(_fitting(analysis, domain, [by_ir])):
        yield f"declare opset {by_ir}, which its IR version suggests", (stamp(by_ir),)


def _what_changed(node: Node, home: int) -> str:
    here, there = node.schema, schema_of(node.op_type, home, node.domain)
    if here is None or here.deprecated or there is None:
        return why_unknown(node).cause
    older, newer = sorted((here, there), key=lambda schema: schema.since_version)
    inputs = [formal.name for formal in newer.inputs]
    moved = [f"`{n}`" for n in older.attributes if n not in newer.attributes and n in inputs]
    change = f"{node.op_type} changed in opset {newer.since_version}"
    if moved:
        verb = "is an input, not an attribute" if len(moved) == 1 else "are inputs, not attributes"
        change = f"from opset {newer.since_version}, {join_words(moved)} {verb}"
    return f"{change}. Stamping another opset on a model, or merging two, converts no node"


def _is_known(node: Node) -> bool:
    is_onnx = schema_of(node.op_type, newest_opset(node.domain), node.domain)
    return not node.is_call and bool(is_onnx or defines(node.domain, node.op_type))


def _misfit(analysis: Analysis, node: Node) -> str | None:
    newest = newest_opset(node.domain)
    if node.opset is None or newest is None or node.opset > newest:
        return None
    if node.schema is None and defines(node.domain, node.op_type, at=node.opset):
        return None
    return misfit_at(node, node.opset, _types(analysis, node))


def _nearest_home(analysis: Analysis, node: Node) -> int | None:
    versions, types = _by_distance(node.domain, node.opset or 0), _types(analysis, node)
    return next((version for version in versions if not misfit_at(node, version, types)), None)


def _by_distance(domain: str, declared: int) -> list[int]:
    versions = range(1 if domain else _OLDEST_SUPPORTED, (newest_opset(domain) or 0) + 1)
    return sorted(set(versions) - {declared}, key=lambda version: abs(version - declared))


def _fitting(analysis: Analysis, domain: str, versions: Sequence[int]) -> Iterator[int]:
    """Those of these opsets that every node of the domain fits."""
    nodes = _nodes_of(analysis.graph, domain)
    kinds = {signature(n, _types(analysis, n)): n for n in nodes if not n.is_constant}.values()
    for version in versions:
        if not any(misfit_at(node, version, _types(analysis, node)) for node in kinds):
            yield version


def _nodes_of(graph: Graph, domain: str) -> list[Node]:
    """Those that ONNX defines. The ones that onnxruntime adds to a domain fit any opset."""
    newest = newest_opset(domain)
    own = (node for node in graph.walk() if node.domain == domain and not node.is_call)
    return [node for node in own if schema_of(node.op_type, newest, domain)]


def _types(analysis: Analysis, node: Node) -> list[ValueType]:
    return [analysis.types.get(id) or ValueType() for id in node.inputs]
