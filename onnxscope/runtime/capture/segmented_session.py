"""Stands in for a session where the weights do not fit in memory together, or with overrides."""

from collections.abc import Mapping
from dataclasses import replace

from onnxscope.graph import Address, Graph, ValueType
from onnxscope.inputs import Value
from onnxscope.runtime.capture.runner import capture
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.options import Options


class SegmentedSession:
    """Each run is a capture that keeps only the outputs. It loads nothing until then."""

    def __init__(
        self, graph: Graph, options: Options, overrides: Mapping[Address, Value] | None = None
    ) -> None:
        self._overrides = overrides or {}
        self._graph, self._options = graph, replace(options, progress=False)
        self.names: list[str] = [tensor.name for tensor in graph.outputs]
        self.types: list[ValueType] = [tensor.declared or ValueType() for tensor in graph.outputs]

    def run(self, feeds: Mapping[str, Value], *, brief: bool = False) -> list[Value]:
        if not all(self._graph.has_tensor(address.id) for address in self._overrides):
            raise ExecutionError("graph", "an edit has removed a tensor that was overridden")
        run = capture(self._graph, feeds, self._options, self._overrides)
        if run.failure:
            raise ExecutionError(run.failure.stage, run.failure.raw or run.failure.message)
        return [run[tensor.id] for tensor in self._graph.outputs]
