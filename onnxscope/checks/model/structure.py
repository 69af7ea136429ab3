"""Findings for the breaks in a graph's structure."""

from collections import Counter
from collections.abc import Iterator

from onnxscope.display import count
from onnxscope.errors import near_matches
from onnxscope.findings import Finding, Fix, Source
from onnxscope.graph import Fault, Graph


def structural_findings(graph: Graph) -> list[Finding]:
    """One for each break. All the weights of one missing file are one break."""
    groups: dict[object, list[Fault]] = {}
    for fault in graph.faults:
        groups.setdefault(fault.file or fault.tensor or fault.node, []).append(fault)
    return [_finding(graph, faults) for faults in groups.values()]


def duplicate_node_names(graph: Graph) -> Iterator[Finding]:
    """onnxruntime refuses a graph in which two nodes share a name."""
    bodies = [body for node in graph.walk() if not node.is_call for body in node.bodies.values()]
    for own in (graph, *bodies):
        # It turns Constant nodes into initializers first, so their names do not count.
        named = [node for node in own.nodes if node.name and node.standard_op != "Constant"]
        names = Counter(node.name for node in named)
        if repeated := [node for node in named if names[node.name] > 1]:
            first = repeated[0]
            yield Finding(
                kind="invalid_model",
                severity="error",
                **first.place(),
                message=f"{names[first.name]} nodes are named {first.name}",
                cause="onnxruntime needs the names in one graph to be unique",
                sources=(first.as_source(),),
                fix=Fix("give each node a name of its own, or none"),
                related=tuple(node.id for node in repeated[1:]),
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
    elif tensor and fault.kind == "two_producers":
        first = next(t for t in tensor.graph.tensors.values() if t.name == tensor.name)
        cause = (
            f"it is also made by {first.producer.label}"
            if first.producer
            else f"it is also an {first.kind}"
        )
        sources += [first.producer.as_source()] if first.producer else []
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
