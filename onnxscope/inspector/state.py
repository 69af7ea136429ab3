"""What can change while a model is shown: the run, the findings and each feature's state."""

from typing import Any

from onnxscope.display import jsonable
from onnxscope.findings import Finding
from onnxscope.inspector.structure import Table, type_entries
from onnxscope.inspector.subject import Subject
from onnxscope.runtime import Run

_MOST_FINDINGS = 500


def state_of(subject: Subject) -> dict[str, Any]:
    features = {name: subject.guarded(name, f.state) for name, f in subject.features.items()}
    findings = subject.findings
    return {
        "run": None if subject.run is None else _run_state(subject, subject.run),
        "findings": [finding_json(finding) for finding in findings[:_MOST_FINDINGS]],
        "findingCount": len(findings),
        "notes": subject.notes,
        "features": jsonable(features),
        "drawing": subject.drawing,
        "errors": subject.errors,
    }


def finding_json(finding: Finding) -> dict[str, Any]:
    """A finding's JSON, with each source also in words."""
    data = finding.to_dict()
    for entry, source in zip(data["sources"], finding.sources, strict=True):
        entry["text"] = str(source)
    if data["fix"]:
        data["fix"]["edits"] = [{"action": edit["action"]} for edit in data["fix"]["edits"]]
    return data


def _run_state(subject: Subject, run: Run) -> dict[str, Any]:
    """`observed` has a type for each tensor, in the structure's order; in a loop, the last one."""
    types = Table()
    observed = {address.id: types.number(slot.type) for address, slot in run.slots.items()}
    nodes = [node for node in run.graph.walk() if not node.is_constant]
    statuses = [(node.id, run.status(node)) for node in nodes]
    outermost = [node for node in nodes if node.graph is run.graph]
    return {
        "types": type_entries(types),
        "observed": [observed.get(id, -1) for id in subject.graph.all_tensors],
        "failed": [id for id, status in statuses if status == "failed"],
        "notRun": [id for id, status in statuses if status == "not run"],
        "isComplete": not (run.failures or run.caveats)
        and all(run.status(n) == "ran" for n in outermost),
        "overridden": list(run.overridden),
    }
