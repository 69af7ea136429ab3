"""Opens snapshots, shows their note and what they lack, and exports new ones."""

import itertools
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from onnxscope.graph import Graph
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.subject import is_analysis

if TYPE_CHECKING:
    from onnxscope.snapshots import Snapshot

# A larger file would stall the notebook's connection, so it stays on the kernel's machine.
MOST_DOWNLOAD_BYTES = 64_000_000


class Snapshots(Feature):
    def state(self) -> Any:
        if (snapshot := self._opened()) is None:
            return None
        from onnxscope.snapshots import origin_rows

        return {"note": snapshot.note, "rows": origin_rows(snapshot)[bool(snapshot.note) :]}

    @request
    def export(self, weights: bool, values: bool) -> dict[str, Any]:
        """The file's `name` with its `data`; or if it is large, the `path` that it was put at."""
        from onnxscope.snapshots import gather, withheld, write_snapshot

        subject, opened = self.subject, self._opened()
        snapshot = withheld(
            gather(self._results(), opened.note if opened else None),
            weights=weights and not subject.hide_weights,
            values=values and not subject.hide_values,
        )
        stem = "".join(
            c if c.isalnum() or c in "-_" else "_" for c in Path(subject.graph.name).stem
        )
        name = f"{stem[:80] or 'model'}.onnxscope"
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            write_snapshot(snapshot, path)
            if path.stat().st_size <= MOST_DOWNLOAD_BYTES:
                return {"name": name, "data": path.read_bytes()}
            names = (
                f"{path.stem}{f'-{n}' if n > 1 else ''}{path.suffix}" for n in itertools.count(1)
            )
            target = next(Path.cwd() / name for name in names if not Path(name).exists())
            shutil.move(path, target)
            return {"name": target.name, "path": str(target)}

    def _opened(self) -> "Snapshot | None":
        if not any(map(is_analysis, self.subject.results)):
            return None
        from onnxscope.snapshots import Snapshot

        return self.subject.first(Snapshot)

    def _results(self) -> list[object]:
        """What is on the screen: the first result of each kind about the graph that is drawn."""
        from onnxscope.comparison import Comparison
        from onnxscope.diagnosis import Report
        from onnxscope.shapes import Shapes

        subject = self.subject

        def is_drawn(graph: Graph) -> bool:
            return graph not in subject.other_graphs

        report = next((r for r in subject.all(Report) if r.run is subject.run), None)
        shapes = next((s for s in subject.all(Shapes) if is_drawn(s.graph)), None)
        comparison = next((c for c in subject.all(Comparison) if is_drawn(c.graph)), None)
        return [subject.graph, subject.run, report, shapes, comparison, *subject.findings]
