"""Shows an opened snapshot's note, its origin and what it lacks."""

from typing import Any

from onnxscope.inspector.feature import Feature
from onnxscope.inspector.subject import is_analysis


class Snapshots(Feature):
    def state(self) -> Any:
        if not any(map(is_analysis, self.subject.results)):
            return None
        from onnxscope.snapshots import Snapshot, origin_rows

        if (snapshot := self.subject.first(Snapshot)) is None:
            return None
        return {"note": snapshot.note, "rows": origin_rows(snapshot)[bool(snapshot.note) :]}
