"""What `fix` does for a file that onnxruntime refuses, or that only it accepts."""

from collections.abc import Iterator

from onnxscope.checks.model import unsorted_finding
from onnxscope.diagnosis import Report, missing_import
from onnxscope.findings import Finding
from onnxscope.repairs.export_edits import GraphChange
from onnxscope.shapes import Analysis

_LOAD_ACTIONS = frozenset(
    (
        "cast_around",
        "convert_node",
        "convert_opset",
        "import_opset",
        "rename_duplicates",
        "set_dtype",
        "sort_nodes",
    )
)


def load_change_for(finding: Finding) -> GraphChange | None:
    """The remedy for a refused model. It has edits only if nothing speaks against them."""
    actions = {edit.action for edit in finding.fix.edits} if finding.fix else set()
    is_restamped = finding.kind == "invalid_model" and "set_opset" in actions
    if not (finding.fix and (is_restamped or actions & _LOAD_ACTIONS)):
        return None
    is_refused = finding.severity == "error"
    return GraphChange("load" if is_refused else "form", finding.fix.text, finding.fix.edits)


def form_changes(analysis: Analysis) -> Iterator[GraphChange]:
    """What onnxruntime overlooks, and onnx's checker and other runtimes do not."""
    remedy = missing_import(analysis)
    if remedy and remedy.finding.fix:
        yield GraphChange("form", remedy.finding.fix.text, remedy.edits)
    if (finding := unsorted_finding(analysis.graph)) and finding.fix:
        yield GraphChange("form", "sorted the nodes topologically", finding.fix.edits)


def grounds_of(report: Report, change: GraphChange) -> Iterator[str]:
    """What the diagnosis showed of a change that makes the model load, and what that costs."""
    for fix in (finding.fix for finding in report.findings):
        if fix and fix.verified and fix.edits == change.edits:
            yield f"{fix.outcome}, but {fix.loses}" if fix.loses else f"{fix.outcome}"
