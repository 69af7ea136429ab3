"""What differs between two graphs: another model's, or the one that onnxruntime really runs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, Node
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.recording import Recording
from onnxscope.runtime import ExecutionError, Options

if TYPE_CHECKING:
    from onnxscope.comparison.diff import GraphDiff

_OPTIMIZATION = "optimization="


@dataclass(frozen=True, slots=True)
class Optimized:
    """Stands for the model after onnxruntime's optimizers, among an inspector's results."""

    level: str


class Changes(Feature):
    @property
    def compares_graphs(self) -> bool:  # type: ignore[override]
        """With one bare model. Results about it, such as a Run, would pass for the first one's."""
        others = self.subject.other_graphs
        abouts = (getattr(result, "graph", None) for result in self.subject.results)
        return len(others) == 1 and all(about is not others[0] for about in abouts)

    @staticmethod
    def unpack(result: object) -> Iterable[object] | None:
        if isinstance(result, Optimized):
            return ()
        if isinstance(result, str) and result.startswith(_OPTIMIZATION):
            level = Options.of(optimization=result.removeprefix(_OPTIMIZATION)).optimization
            return [Optimized(level)]
        return None

    def state(self) -> Any:
        other, asked = self._other(), self.subject.first(Optimized)
        return {
            "other": other and other.name,
            "first": "optimized" if asked else "other" if self.subject.other_graphs else None,
        }

    @request
    def changes(self, against: str) -> Any:
        from onnxscope.comparison.diff import diff_graphs

        graph, other = self.subject.graph, self._other()
        format_values = not self.subject.hide_weights
        if against == "other" and other:
            return _since(diff_graphs(graph, other, format_values=format_values))
        return _until(
            diff_graphs(self._optimized(), graph, optimized=True, format_values=format_values)
        )

    def record(self, recording: Recording) -> None:
        if self._other():
            recording.add_request(self.changes, against="other")
        if self.subject.first(Optimized):
            recording.add_request(self.changes, against="optimized")

    def _other(self) -> Graph | None:
        runs = (getattr(result, "reference_run", None) for result in self.subject.results)
        references = [run.graph for run in runs if run and run.graph is not self.subject.graph]
        return next(iter([*self.subject.other_graphs, *references]), None)

    def _optimized(self) -> Graph:
        from onnxscope.runtime.ort import optimized_graph

        run, asked = self.subject.run, self.subject.first(Optimized)
        options = run.options if run else Options()
        level = asked.level if asked else "all"
        try:  # In a worker, since an optimizer can crash the kernel.
            return optimized_graph(
                self.subject.graph, replace(options, optimization=level, isolate=True)
            )
        except ExecutionError as error:
            raise OnnxscopeError(f"onnxruntime cannot optimize this model: {error}") from None


def _since(diff: "GraphDiff") -> dict[str, Any]:
    """For a drawing of the new graph. A removed node is shown `at` the nearest that is left."""
    places = {old: new for new, old in diff.pairs.items()}
    places |= {old: group.lead for group in diff.replacements for old in group.old}
    for node in reversed(diff.removed):
        readers = (reader for id in node.outputs if id for reader in diff.old.consumers(id))
        if node not in places and (place := next(filter(None, map(places.get, readers)), None)):
            places[node] = place
    return {
        **_totals(diff),
        "added": [_entry(node, node) for node in diff.added],
        "removed": [_entry(node, places.get(node)) for node in diff.removed],
        "changed": [{**_entry(node, node), "texts": texts} for node, texts in diff.changed.items()],
        "groups": [
            {
                "op": g.lead.op_type,
                "drawn": [n.id for n in g.new],
                "others": [n.op_type for n in g.old],
            }
            for g in diff.replacements
        ],
    }


def _until(diff: "GraphDiff") -> dict[str, Any]:
    """For a drawing of the old graph, on which what became of each node is marked."""
    fused = {node for group in diff.replacements for node in (*group.old, *group.new)}
    places = dict(diff.pairs) | {n: g.old[-1] for g in diff.replacements for n in g.new}
    for node in reversed(diff.added):
        readers = (reader for id in node.outputs if id for reader in diff.new.consumers(id))
        if node not in places and (place := next(filter(None, map(places.get, readers)), None)):
            places[node] = place
    return {
        **_totals(diff),
        "added": [_entry(node, places.get(node)) for node in diff.added if node not in fused],
        "removed": [
            {**_entry(node, node), "folded": node in diff.folded}
            for node in diff.removed
            if node not in fused
        ],
        "changed": [
            {**_entry(n, diff.pairs[n]), "texts": texts} for n, texts in diff.changed.items()
        ],
        "groups": [
            {
                "op": g.lead.op_type,
                "drawn": [n.id for n in g.old],
                "others": [n.op_type for n in g.new],
            }
            for g in diff.replacements
        ],
    }


def _totals(diff: "GraphDiff") -> dict[str, Any]:
    return {"before": len(diff.old.nodes), "after": len(diff.new.nodes), "ends": diff.ends}


def _entry(node: Node, place: Node | None) -> dict[str, Any]:
    return {"name": node.label, "op": node.op_type, "at": place and place.id}
