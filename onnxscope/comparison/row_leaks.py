"""The finding for a model whose rows depend on each other, or on their padding."""

from collections.abc import Mapping, Sequence

from onnxscope.comparison.blame import Blame
from onnxscope.comparison.tensor_differences import Difference
from onnxscope.comparison.wording import decibel_text, extent_text, worst_element_text
from onnxscope.display import count
from onnxscope.findings import Finding, Fix
from onnxscope.graph import Graph
from onnxscope.graph.analysis import DYNAMIC_SCALE_OPS
from onnxscope.phrases import phrase, public


def leak_finding(
    graph: Graph, tensors: Mapping[str, Difference], blames: Sequence[Blame]
) -> Finding:
    """Each node was run again on the lone rows' values, so its own error is a leak of its own.

    Dynamic quantization always leaks a little, and early. It must not hide a broken mask below it.
    """
    first = next(difference for difference in tensors.values() if not difference.match)
    node = graph.node(first.node) if first.node else None
    leaks = {blame.tensor: blame for blame in blames if not blame.own.match}
    others = [
        tensors[name]
        for name in tensors
        if name in leaks
        and not any(graph.node(id) in DYNAMIC_SCALE_OPS for id in leaks[name].nodes)
    ]
    cause, fix, details = None, None, []
    if node in DYNAMIC_SCALE_OPS and others:
        first = others[0]
        node = graph.node(leaks[first.tensor].node_id)
        details.append(("also", "dynamic quantization takes one scale from the whole batch"))
    elif node and node in DYNAMIC_SCALE_OPS:
        cause = f"{node.op_type} takes one scale from the whole batch, padding included"
        fix = Fix("use static quantization, or run batches of one without padding")
        if leaks:
            has_mask = any("mask" in tensor.name.lower() for tensor in graph.inputs)
            tried = phrase(
                "on the lone rows' values, only {nodes} differ{verdict}",
                nodes=public(count(len(leaks), "dynamically quantized node")),
                verdict=public(", so the mask is sound" * has_mask),
            )
            details.append(("tried", tried))
    outputs = [tensors[t.id] for t in graph.outputs if t.id in tensors and not tensors[t.id].match]
    ends = [("output", f"{d.tensor} differs at {decibel_text(d.snr_db)}") for d in outputs[:2]]
    state = phrase("{tensor} {extent}", tensor=public(first.tensor), extent=extent_text(first))
    worst = [] if first.worst_index is None else [worst_element_text(first, first.tensor)]
    return Finding(
        kind="mismatch",
        severity="error",
        message="a row's result depends on the rest of the batch, or on its padding",
        cause=cause,
        fix=fix,
        sources=(node.as_source(),) if node else (),
        details=(("first", state), *(("worst", text) for text in worst), *ends, *details),
        **(node.place(graph.address(first.tensor).iterations) if node else {}),
    )
