"""A comparison: errors by node and by depth, and each tensor beside its reference."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from onnxscope.display import jsonable
from onnxscope.graph import Graph, Node
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.recording import Recording
from onnxscope.inspector.subject import is_analysis

if TYPE_CHECKING:
    from onnxscope.comparison import Comparison, Difference

_MOST_BLAMED = 5
_SHOWN_FIELDS = ("node", "reference", "match", "size", "mismatched", "problem", "dequantized")
_MEASURED_FIELDS = ("snr_db", "scaled_snr_db", "max_abs", "mean_abs", "cosine", "worst_index")


class Differences(Feature):
    def applies(self) -> bool:
        return self._found is not None

    def state(self) -> Any:
        comparison = self._comparison
        first, worst = comparison.first_divergence, comparison.worst
        return {
            "match": comparison.match,
            "reference": comparison.reference,
            "compared": comparison.compared,
            "unmatched": len(comparison.unmatched),
            "first": first and first.tensor,
            "worst": worst and worst.tensor,
            "outputs": list(comparison.outputs),
        }

    @request
    def errors(self) -> Any:
        comparison = self._comparison
        depths = _depths(comparison.graph)
        tensors = {
            name: {**self._row(found), "depth": depths.get(found.node or "", 0)}
            for name, found in comparison.tensors.items()
        }
        names = (
            "node_id",
            "tensor",
            "own_snr_db",
            "inherited_snr_db",
            "effect_snr_db",
            "significant",
        )
        blame = [
            {"others": len(blame.nodes) - 1, **{name: getattr(blame, name) for name in names}}
            for blame in comparison.blame
        ]
        hidden = self.subject.hide_weights or self.subject.hide_values
        changes = [
            {"node": c.node, "text": f"its {c.kind} differs" if hidden else c.text}
            for c in comparison.changes
            if c.node and c.kind != "added"
        ]
        return jsonable({"tensors": tensors, "blame": blame, "changes": changes})

    def read(self, source: str, key: str) -> Any:
        comparison = self._comparison
        if source == "difference":
            return comparison.error(key)
        if source in ("dequantized", "reference"):
            return comparison.values(key)[source == "reference"]
        return None

    def record(self, recording: Recording) -> None:
        comparison = self._comparison
        recording.add_request(self.errors)
        telling = [
            found.tensor for found in (comparison.first_divergence, comparison.worst) if found
        ]
        telling += [blame.tensor for blame in comparison.blame[:_MOST_BLAMED]]
        for name, found in comparison.tensors.items():
            if found.identical:
                continue  # The page shows the value itself twice over.
            priority = 0 if name in telling else 1 if name in comparison.outputs else 2
            for source in (
                "dequantized" if found.dequantized else "value",
                "reference",
                "difference",
            ):
                recording.add_value(name, source, priority=priority)

    def heatmap(self, key: str, axes: tuple[int, int] | None, at: Sequence[int] | None) -> Any:
        from onnxscope.inspector.comparison_figure import comparison_figure

        comparison = self._comparison
        is_compared = str(comparison.graph.address(key)) in comparison.tensors
        return comparison_figure(comparison, key, axes, at) if is_compared else None

    def _row(self, found: "Difference") -> dict[str, Any]:
        if found.identical:
            return {
                "node": found.node,
                "reference": found.reference,
                "match": True,
                "identical": True,
            }
        names = _SHOWN_FIELDS + (
            ("snr_db", "scaled_snr_db") if self.subject.hide_values else _MEASURED_FIELDS
        )
        row = {name: getattr(found, name) for name in names}
        return {name: _short(value) for name, value in row.items()}

    @cached_property
    def _found(self) -> "Comparison | None":
        if not any(map(is_analysis, self.subject.results)):
            return None
        from onnxscope.comparison import Comparison

        return self.subject.first(Comparison)

    @property
    def _comparison(self) -> "Comparison":
        assert self._found is not None
        return self._found


def _short(value: Any) -> Any:
    return float(f"{value:.7g}") if isinstance(value, float) and math.isfinite(value) else value


def _depths(graph: Graph) -> dict[str, int]:
    """The longest path from an input to each node. A body continues from its owner's inputs."""
    depths: dict[str, int] = {}
    for node in graph.nodes:
        _place(node, 0, depths)
    return depths


def _place(node: Node, start: int, depths: dict[str, int]) -> int:
    makers = filter(None, map(node.graph.producer, node.reads))
    depth = max((start, *(depths.get(maker.id, 0) for maker in makers)))
    inner = [_place(n, depth, depths) for body in node.bodies.values() for n in body.nodes]
    depths[node.id] = max((depth, *inner)) + (not node.is_constant)
    return depths[node.id]
