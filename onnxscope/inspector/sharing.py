"""What is on an inspector's screen, as the results that a snapshot can hold."""

from dataclasses import replace

from onnxscope.comparison import Comparison
from onnxscope.diagnosis import Report
from onnxscope.graph import Graph
from onnxscope.inspector.features.calls import shown_calls
from onnxscope.inspector.subject import Subject
from onnxscope.shapes import Shapes
from onnxscope.snapshots import Snapshot, gather, withheld


def snapshot_of(subject: Subject, *, weights: bool = True, values: bool = True) -> Snapshot:
    """The first result of each kind about the graph that is drawn, and the note, if any."""

    def is_drawn(graph: Graph) -> bool:
        return graph not in subject.other_graphs

    report = next((r for r in subject.all(Report) if r.run is subject.run), None)
    shapes = next((s for s in subject.all(Shapes) if is_drawn(s.graph)), None)
    comparison = next((c for c in subject.all(Comparison) if is_drawn(c.graph)), None)
    results = [subject.graph, subject.run, report, shapes, comparison, *subject.findings]
    opened = subject.first(Snapshot)
    whole = gather(results, opened.note if opened else None)
    names = subject.meanings.saved.over(whole.names)
    shared = withheld(
        replace(whole, calls_report=shown_calls(subject), names=names),
        weights=weights and not subject.hide_weights,
        values=values and not subject.hide_values,
    )
    return replace(shared, names=subject.meanings.given.over(shared.names))
