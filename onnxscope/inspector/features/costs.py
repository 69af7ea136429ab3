"""Multiply-adds, weight bytes and activation bytes by node, counted when the user asks for them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.recording import Recording
from onnxscope.inspector.subject import is_analysis


class Costs(Feature):
    def state(self) -> Any:
        return {"isAskedFor": any(map(_is_info, self.subject.results))}

    def record(self, recording: Recording) -> None:
        recording.add_request(self.count)

    @request
    def count(self, dims: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Without `dims`, at those of an Info or a Shapes that was passed in, or else of the run."""
        from onnxscope.costs import numbers_by_node, numbers_in_run

        graph, run = self.subject.graph, self.subject.run
        if dims is None:
            results: list[Any] = list(filter(is_analysis, self.subject.results))
            own = (result for result in results if getattr(result, "graph", None) is graph)
            dims = next(filter(None, (getattr(result, "dims", None) for result in own)), None)
        if run is not None and not dims:
            with suppress(OnnxscopeError):  # A finding says why its inputs do not fit.
                return asdict(numbers_in_run(run))
        return asdict(numbers_by_node(graph, dims))


def _is_info(result: object) -> bool:
    if not (is_analysis(result) and hasattr(result, "macs")):
        return False
    from onnxscope.costs import Info

    return isinstance(result, Info)
