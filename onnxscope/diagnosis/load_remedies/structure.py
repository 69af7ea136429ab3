"""Remedies for repeated names, and for nodes that are out of order."""

from onnxscope.checks.model import duplicate_name_finding, unsorted_finding
from onnxscope.diagnosis.load_remedies.remedy import Remedy
from onnxscope.shapes import Analysis


def unique_names(analysis: Analysis) -> Remedy | None:
    finding = duplicate_name_finding(analysis.graph, is_refused=True)
    proof = "the file's order leaves one reading, in which every definition is used"
    return Remedy(finding, proof) if finding else None


def running_order(analysis: Analysis) -> Remedy | None:
    finding = unsorted_finding(analysis.graph)
    return Remedy(finding, "only the order of its nodes changed") if finding else None
