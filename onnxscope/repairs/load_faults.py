"""What `fix` does for a file that breaks ONNX's rules, beyond the edits of its findings."""

from collections.abc import Iterator

from onnxscope.checks.model import unsorted_finding
from onnxscope.diagnosis import Report, missing_import
from onnxscope.repairs.export_edits import GraphChange
from onnxscope.shapes import Analysis


def form_changes(analysis: Analysis) -> Iterator[GraphChange]:
    """What onnxruntime overlooks, and onnx's checker and other runtimes do not."""
    remedy = missing_import(analysis)
    if remedy and remedy.finding.fix:
        yield GraphChange("form", remedy.finding.fix.text, remedy.edits)
    if (finding := unsorted_finding(analysis.graph)) and finding.fix:
        yield GraphChange("form", "sorted the nodes topologically", finding.fix.edits)


def grounds_of(report: Report, change: GraphChange) -> Iterator[str]:
    """What the diagnosis showed of a change that has no outputs to be held against, and what that costs."""
    for fix in (finding.fix for finding in report.findings):
        if fix and fix.verified and fix.edits == change.edits:
            yield f"{fix.outcome}, but {fix.loses}" if fix.loses else f"{fix.outcome}"
