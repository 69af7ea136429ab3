"""Clicking a cell traces that element back to its source."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from onnxscope.display import jsonable
from onnxscope.errors import OnnxscopeError
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.features.calls import show_call, shown_calls
from onnxscope.inspector.subject import is_analysis

if TYPE_CHECKING:
    from onnxscope.provenance import Trace


class Tracing(Feature):
    @staticmethod
    def unpack(result: Any) -> Iterable[object] | None:
        if not _is_trace(result):
            return None
        return [hop.node.graph.root for hop in result.hops if hop.node][:1]

    def applies(self) -> bool:
        return self.subject.run is not None or any(map(_is_trace, self.subject.results))

    def state(self) -> Any:
        traces = () if self.subject.hide_values else filter(_is_trace, self.subject.results)
        given: Any = next(iter(traces), None)
        calls = shown_calls(self.subject)
        return {"given": given and self._as_json(given), "call": calls and calls.focus.index}

    @request
    def trace(self, key: str, index: Sequence[int]) -> dict[str, Any]:
        from onnxscope.provenance import trace

        if self.subject.run is None or self.subject.hide_values:
            raise OnnxscopeError("Tracing needs the values of a run.")
        return self._as_json(trace(self.subject.run, key, tuple(index)))

    @request
    def cross(self, call: int, key: str, index: Sequence[int]) -> None:
        """Open an earlier call, with the trace of an element that it returned."""
        from onnxscope.provenance import trace

        if (calls := shown_calls(self.subject)) is not None:
            chosen = calls.focused_on(call)
            show_call(self.subject, chosen, trace(chosen.run, key, tuple(index)))

    def _as_json(self, found: "Trace") -> dict[str, Any]:
        hops = [{**hop.to_dict(), "text": str(hop)} for hop in found.hops]
        return jsonable({"source": str(found.source), "hops": hops, "before": self._before(found)})

    def _before(self, found: "Trace") -> dict[str, Any] | None:
        """Where a trace goes on, if it ends in an input that an earlier call returned."""
        calls, first = shown_calls(self.subject), found.hops[0]
        if calls is None or first.index is None:
            return None
        link = calls.recording.maker_of(calls.focus, first.tensor, first.index)
        if link is None or (maker := calls.recording.at(link.call)) is None:
            return None
        label = f"step {maker.index if calls.generation else maker.step}"
        if not calls.generation and maker.called is not calls.focus.called:
            label += f" of {maker.called.name}"
        return {"call": link.call, "key": link.output, "index": first.index, "label": label}


def _is_trace(result: object) -> bool:
    if not (is_analysis(result) and isinstance(result, Sequence)):
        return False
    from onnxscope.provenance import Trace

    return isinstance(result, Trace)
