"""Inferred shapes on edges and in the panel, the origins of their dims, and binding."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.recording import Recording
from onnxscope.inspector.state import finding_json
from onnxscope.inspector.structure import Table, type_entries
from onnxscope.inspector.subject import is_analysis

if TYPE_CHECKING:
    from onnxscope.shapes import Shapes


class ShapesFeature(Feature):
    """It has no `state`: the browser asks once the graph is on the screen."""

    @staticmethod
    def unpack(result: Any) -> Iterable[object] | None:
        if not _is_shapes(result):
            return None
        # The causes are listed under Dims, where they follow what is typed.
        return [result.graph, *(f for f in result.findings if f.kind != "unresolved_shape")]

    def record(self, recording: Recording) -> None:
        recording.add_request(self.infer)

    @request
    def infer(self, dims: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Without `dims`, the shapes that were passed in, or else those with nothing bound."""
        from onnxscope.shapes import infer_shapes

        given: Any = next(filter(_is_shapes, self.subject.results), None)
        if dims is not None or given is None or given.graph in self.subject.other_graphs:
            given = infer_shapes(self.subject.graph, dims=dims)
        return _as_json(given, list(self.subject.graph.all_tensors), self.subject.hide_weights)


def _is_shapes(result: object) -> bool:
    if not (is_analysis(result) and isinstance(result, Mapping)):
        return False
    from onnxscope.shapes import Shapes

    return isinstance(result, Shapes)


def _as_json(shapes: "Shapes", ids: list[str], hide_weights: bool) -> dict[str, Any]:
    """Tensors are given by their place in `ids`, which is the structure's order."""
    from onnxscope.shapes import contradictions, steps_back

    analysis, types = shapes.analysis, Table()
    places = {id: place for place, id in enumerate(ids)}
    inferred = np.array([types.number(shapes[id]) for id in ids], np.int32)
    errors = [f for f in shapes.findings if f.kind == "shape_mismatch"]
    return {
        "types": type_entries(types),
        "inferred": inferred,
        "bound": dict(shapes.dims),
        "dims": [
            {**analysis.unbound.symbols[name].to_dict(), "name": name, "limits": limits.clauses()}
            for name, limits in analysis.unbound.limits.items()
        ],
        "symbols": [{**symbol.to_dict(), "name": name} for name, symbol in shapes.symbols.items()],
        "causes": [cause.to_dict() for cause in shapes.causes],
        "steps": [
            [name, np.array([places[id] for pair in back.items() for id in pair], np.int32)]
            for name, back in steps_back(analysis).items()
        ],
        "misdeclared": [found.tensor for found in contradictions(analysis)],
        "clashes": [finding_json(f) | ({"sources": []} if hide_weights else {}) for f in errors],
    }
