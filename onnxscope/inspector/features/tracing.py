"""Clicking a cell traces that element back to its source."""

from collections.abc import Iterable, Sequence
from typing import Any

from onnxscope.display import jsonable
from onnxscope.errors import OnnxscopeError
from onnxscope.inspector.feature import Feature, request
from onnxscope.provenance import Trace, trace


class Tracing(Feature):
    @staticmethod
    def unpack(result: object) -> Iterable[object] | None:
        if not isinstance(result, Trace):
            return None
        return [hop.node.graph.root for hop in result.hops if hop.node][:1]

    def applies(self) -> bool:
        return self.subject.run is not None or self.subject.first(Trace) is not None

    def state(self) -> Any:
        given = None if self.subject.hide_values else self.subject.first(Trace)
        return given and _as_json(given)

    @request
    def trace(self, key: str, index: Sequence[int]) -> dict[str, Any]:
        if self.subject.run is None or self.subject.hide_values:
            raise OnnxscopeError("Tracing needs the values of a run.")
        return _as_json(trace(self.subject.run, key, tuple(index)))


def _as_json(found: Trace) -> dict[str, Any]:
    hops = [{**hop.to_dict(), "text": str(hop)} for hop in found.hops]
    return jsonable({"source": str(found.source), "hops": hops})
