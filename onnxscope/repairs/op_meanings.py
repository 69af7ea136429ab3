"""Repairs the nodes that mean something else than the reference's, as a comparison found."""

from dataclasses import replace
from typing import Any

from onnxscope.comparison import compare
from onnxscope.display import count, join_words
from onnxscope.findings import Finding
from onnxscope.graph import Graph
from onnxscope.repairs.export_edits import GraphChange
from onnxscope.repairs.export_faults import RepairedExport
from onnxscope.runtime import RunOptions
from onnxscope.transforms import Feeds, apply_edits, without_leftovers

_FOR_PRECISION = "For a quantized or float16 model, also give a goal, such as --snr 30."


def match_reference(
    graph: Graph, reference: Any, feeds: Feeds, options: RunOptions
) -> RepairedExport:
    """The model with every cause that an experiment confirmed repaired, if its outputs then match."""
    before = compare(graph, reference, feeds, outputs_only=True, **options)
    result = RepairedExport(
        original=graph, graph=None, ok=before.match, summary="", findings=before.findings
    )
    if before.match:
        return replace(result, summary="it matches the reference already")
    mended = [finding for finding in before.findings if finding.fix and finding.fix.edits]
    result = replace(result, changes=tuple(_change(graph, finding) for finding in mended))
    fix = next((f.fix for f in mended if f.fix and f.fix.kind == "repair"), None)
    if doubt := next((f.fix.loses for f in mended if f.fix and f.fix.loses), None):
        return replace(result, summary=f"a change makes it match on these inputs, but {doubt}")
    if fix is None:
        notes = () if mended else (_FOR_PRECISION,)
        return replace(
            result, summary="no change that was tried makes it match the reference", notes=notes
        )
    repaired = without_leftovers(apply_edits(graph, {}, fix.edits)[0], graph)
    # What is written is what is judged, by a comparison of its own.
    after = compare(
        repaired, reference, before.run.inputs, outputs_only=True, blame=False, **options
    )
    if not after.match:
        return replace(result, summary="the changed model still differs from the reference")
    largest = max(found.max_abs or 0 for found in after.outputs.values())
    opset = repaired.opsets.get("")
    return replace(
        result,
        graph=repaired,
        ok=True,
        findings=(),
        summary=f"{count(len(fix.edits), 'node')} changed, and it matches the reference",
        verification=(
            f"on these inputs, the outputs are within {largest:.2g} of {before.reference}",
        ),
        notes=(f"It was converted to opset {opset}.",) if opset != graph.opsets.get("") else (),
    )


def _change(graph: Graph, finding: Finding) -> GraphChange:
    assert finding.fix and finding.node_id
    ids = (finding.node_id, *finding.related)
    labels = join_words((graph.node(id).label for id in ids), most=2)
    edits = tuple(edit for edit in finding.fix.edits if edit.target in ids)
    return GraphChange("op_meaning", f"{finding.op_type} {labels}: {finding.cause}", edits)
