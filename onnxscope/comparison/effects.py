"""What one error does to the outputs, found by putting it alone into the reference."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from onnxscope.graph import Graph
from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError, Run
from onnxscope.transforms import Switch, with_switches
from onnxscope.verification import CachedSession, Outputs, has_slices, strict_snr_db, task_of

# Opening a session costs about as much as a few overrides, each of which opens its own.
_LEAST_FOR_A_SESSION = 4
_WHERE_OPSET = 9


class OutputJudge:
    """Gives the SNR of the worst output, or of a channel or column that stands apart in one."""

    def __init__(self, graph: Graph, expected: Mapping[str, Value]) -> None:
        self._expected = expected
        self._slices = {id: has_slices(task_of(graph, id, v)) for id, v in expected.items()}

    def snr_db(self, outputs: Outputs) -> float:
        levels = (
            strict_snr_db(outputs[id], value, slices=self._slices[id])
            if id in outputs
            else -math.inf
            for id, value in self._expected.items()
        )
        return min(levels, default=math.inf)


class EffectMeter:
    """Replaces any one of `tensors` in the reference. Only the `outputs` are judged, if given."""

    def __init__(
        self, reference: Run, tensors: Collection[str], outputs: Collection[str] | None = None
    ) -> None:
        graph, self._reference = reference.graph, reference
        expected = {id: v for id, v in reference.outputs.items() if not outputs or id in outputs}
        self._judge = OutputJudge(graph, expected)
        self._switches: dict[str, Switch] = {}
        made = {id for node in graph.nodes if not node.is_constant for id in node.outputs}
        plain = [id for id in tensors if id in made and reference.type(id).dtype == "float32"]
        is_plain_run = not (reference.overridden or reference.failure)
        has_where = graph.opsets.get("", 0) >= _WHERE_OPSET
        if len(plain) >= _LEAST_FOR_A_SESSION and is_plain_run and has_where:
            switched, switches = with_switches(graph, plain)
            self._session = CachedSession(switched, replace(reference.options, optimization="none"))
            self._switches = {} if self._session.refusal else switches
        self._feeds = dict(reference.inputs)
        for flag, value in self._switches.values():
            self._feeds |= {flag: np.array(False), value: np.zeros((), np.float32)}

    def snr_db(self, tensor: str, value: Value) -> float:
        if (switch := self._switches.get(tensor)) is None:
            return self._judge.snr_db(self._reference.override({tensor: value}).outputs)
        feeds = self._feeds | {switch.flag: np.array(True), switch.value: value}
        try:
            return self._judge.snr_db(self._session.run(feeds))
        except ExecutionError:
            return -math.inf
