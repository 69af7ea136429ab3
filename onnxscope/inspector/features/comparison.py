"""A comparison: errors by node and by depth, and each tensor beside its reference."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxscope.display import jsonable, shape_text
from onnxscope.errors import NotFoundError
from onnxscope.graph import Address, Graph, Node
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.recording import AT_ENDS, IN_SUMMARY, ORDINARY, Recording
from onnxscope.inspector.subject import DIFFERENCE, is_analysis
from onnxscope.runtime import Slot
from onnxscope.verification import error_of

if TYPE_CHECKING:
    from onnxscope.comparison import Comparison, Difference
    from onnxscope.comparison.diff import Change

_MOST_BLAMED, _MOST_ENDS = 6, 3  # As many as web/features/comparison/index.js lists.
_SHOWN_FIELDS = ("node", "reference", "match", "size", "mismatched", "problem", "dequantized")
_MEASURED_FIELDS = ("snr_db", "scaled_snr_db", "max_abs", "mean_abs", "cosine", "worst_index")


class Differences(Feature):
    def applies(self) -> bool:
        return self._found is not None

    def state(self) -> Any:
        comparison = self._comparison
        first, worst = comparison.first_divergence, comparison.worst
        run = self.subject.run or comparison.run
        return {
            "is_outdated": run.overridden != comparison.run.overridden,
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
        weights = {name: self._weight_row(change) for name, change in self._weights.items()}
        return jsonable(
            {"tensors": tensors, "weights": weights, "blame": blame, "changes": changes}
        )

    def read(self, source: str, key: str) -> Any:
        if source not in ("dequantized", "reference", DIFFERENCE):
            return None
        comparison = self._comparison
        if key not in self._weights:
            if source == DIFFERENCE:
                return comparison.error(key)
            return comparison.values(key)[source == "reference"]
        slots = self._weight_slots(self._weights[key])
        if source != DIFFERENCE:
            return slots[source == "reference"].read()
        value, reference = (np.asarray(slot.read()) for slot in slots)
        if value.shape != reference.shape or value.dtype.kind == "O":
            raise NotFoundError(f"{key!r} has no difference to show.")
        return error_of(value, reference, masks=False, rtol=0)

    def record(self, recording: Recording) -> None:
        comparison = self._comparison
        recording.add_request(self.errors)
        ends = list(comparison.outputs.values())[:_MOST_ENDS]
        listed = [comparison.worst, *ends, comparison.first_divergence]
        significant = [blame for blame in comparison.blame if blame.significant]
        listed += [comparison.tensors.get(blame.tensor) for blame in significant[:_MOST_BLAMED]]

        def add(key: str, is_dequantized: bool, focus: Any, priority: int) -> None:
            sources = ("dequantized" if is_dequantized else "value", "reference", DIFFERENCE)
            recording.add_together(key, sources, guide=DIFFERENCE, focus=focus, priority=priority)

        ranked = [(found, IN_SUMMARY) for found in listed if found]
        ranked += [(found, AT_ENDS) for found in comparison.outputs.values()]
        ranked += [(found, ORDINARY) for found in comparison.tensors.values()]
        for found, priority in ranked:
            if found.identical:  # The page shows the value itself.
                recording.add_value(found.tensor, priority=priority)
            else:
                is_tensor = comparison.run.type(found.tensor).kind == "tensor"
                focus = found.worst_index if is_tensor else None
                add(found.tensor, found.dequantized, focus, priority)
        changed = [(key, change) for key, change in self._weights.items() if not change.rounding]
        for at, (key, change) in enumerate(changed):
            is_dequantized = self._weight_row(change)["dequantized"]
            add(key, is_dequantized, None, IN_SUMMARY if at < _MOST_BLAMED else ORDINARY)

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
    def _weights(self) -> "dict[str, Change]":
        """The changed weights that can be shown. A snapshot lacks those that were only rounded."""
        comparison, subject = self._comparison, self.subject
        if subject.hide_weights or subject.hide_values:
            return {}
        held = {key for key, slot in comparison.reference_slots.items() if slot.available}
        return {
            change.name: change
            for change in comparison.changes
            if change.name and change.reference_name and change.name not in comparison.tensors
            if comparison.reference_run is not None or change.name in held
        }

    def _weight_slots(self, change: "Change") -> tuple[Slot, Slot]:
        from onnxscope.comparison import real_slot

        comparison, name = self._comparison, change.name
        assert name and change.reference_name
        ours = real_slot(comparison.run, Address(name))
        if comparison.reference_run is None:
            return ours, comparison.reference_slots[name]
        return ours, real_slot(comparison.reference_run, Address(change.reference_name))

    def _weight_row(self, change: "Change") -> dict[str, Any]:
        ours, theirs = (slot.type for slot in self._weight_slots(change))
        shapes = [shape_text(type.shape or ()) for type in (ours, theirs)]
        return {
            "reference": change.reference_name,
            "scaled_snr_db": _short(change.snr_db),
            "problem": None if ours.shape == theirs.shape else f"shape {', not '.join(shapes)}",
            "dequantized": ours.dtype != self._comparison.run.type(str(change.name)).dtype,
            "rounding": change.rounding,
        }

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
