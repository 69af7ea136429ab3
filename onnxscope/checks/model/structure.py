"""Findings for the breaks in a graph's structure."""

from onnxscope.checks.model.duplicate_names import duplicate_name_finding
from onnxscope.display import count
from onnxscope.errors import near_matches
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Fault, Graph
from onnxscope.transforms import is_in_running_order


def structural_findings(graph: Graph) -> list[Finding]:
    """One for each break. All the weights of one missing file are one break.

    So are all the names that are defined twice.
    """
    groups: dict[object, list[Fault]] = {}
    for fault in (fault for fault in graph.faults if fault.kind != "two_producers"):
        groups.setdefault(fault.file or fault.tensor or fault.node, []).append(fault)
    found = [duplicate_name_finding(graph), *(_finding(graph, own) for own in groups.values())]
    return [finding for finding in found if finding]


def unsorted_finding(graph: Graph) -> Finding | None:
    if graph.faults or is_in_running_order(graph):
        return None
    return Finding(
        kind="invalid_model",
        severity="warning",
        message="the file lists a node before one that it reads",
        cause="onnxruntime sorts the main graph's nodes itself, but not a subgraph's. "
        "onnx's checker and most importers sort none",
        fix=Fix(
            "sort the nodes topologically, as `onnxscope fix` does", edits=(Edit("sort_nodes", ""),)
        ),
    )


def _finding(graph: Graph, faults: list[Fault]) -> Finding:
    fault = faults[0]
    node = graph.node(fault.node) if fault.node is not None else None
    tensor = graph.tensor(fault.tensor) if fault.tensor is not None else None
    sources = [node.as_source()] if node else []
    cause, advice = None, "export the model again, or undo the edit that broke it"
    if tensor and fault.kind == "missing_weight":
        sources = [Source("constant", tensor.name)]
        weights = len({other.tensor for other in faults})
        cause = (
            f"{count(weights, 'tensor')} of this model "
            f"{'is' if weights == 1 else 'are'} kept in that file"
        )
        advice = "put the whole data file beside the model, under that name"
    elif tensor and fault.kind == "dangling":
        sources = sources or [Source("declaration", tensor.name)]
        cause = "the node or initializer that made it was removed or renamed"
        made = [t for t in tensor.graph.tensors.values() if t.kind != "missing"]
        unread = [t.name for t in made if not t.consumers and t not in t.graph.outputs]
        if near := near_matches(tensor.name, unread, most=1) or (
            unread if len(unread) == 1 else []
        ):
            cause += f"; nothing reads {near[0]}, which may have been meant"
    return Finding(
        kind="invalid_model",
        severity="error",
        **(node.place() if node else {}),
        message=fault.message,
        cause=cause,
        sources=tuple(sources),
        fix=Fix(advice),
        related=tuple(dict.fromkeys(f.node for f in faults[1:] if f.node and f.node != fault.node)),
    )
