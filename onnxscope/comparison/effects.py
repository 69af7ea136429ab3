"""What one error does to the outputs, found by putting it alone into the reference."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from onnxscope.graph import Graph, ValueType
from onnxscope.graph.analysis import downstream
from onnxscope.inputs import Value, type_of
from onnxscope.runtime import ExecutionError, Run
from onnxscope.transforms import boundary, cut, with_switches, without_declarations
from onnxscope.verification import CachedSession, Outputs, has_slices, strict_snr_db, task_of

# Opening a session costs about as much as a few overrides, each of which opens its own.
_LEAST_FOR_A_SESSION = 4
# Each session starts at its own stretch of the tensors, so that what lies above does not run again.
_MOST_SESSIONS, _LEAST_IN_A_STRETCH = 6, 8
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
    """Replaces one tensor of the reference at a time. Only the `outputs` are judged, if given."""

    def __init__(self, reference: Run, outputs: Collection[str] | None = None) -> None:
        self._reference, self._graph = reference, reference.graph
        self._expected = {
            id: v for id, v in reference.outputs.items() if not outputs or id in outputs
        }
        self._judge = OutputJudge(self._graph, self._expected)

    def measure(
        self, tensors: Mapping[str, str], value_of: Callable[[str], Value]
    ) -> Iterator[tuple[str, float]]:
        """For each key, the SNR with its value in place of the reference's tensor that it maps to."""
        reference, graph = self._reference, self._graph
        made = (id for node in graph.nodes if not node.is_constant for id in node.outputs)
        order = {id: at for at, id in enumerate(made)}
        can_switch = graph.opsets.get("", 0) >= _WHERE_OPSET and not (
            reference.overridden or reference.failure
        )
        plain = [
            key
            for key, id in tensors.items()
            if can_switch and id in order and reference.type(id).dtype == "float32"
        ]
        plain.sort(key=lambda key: order[tensors[key]])
        left = dict(tensors)
        if len(plain) >= _LEAST_FOR_A_SESSION:
            size = max(math.ceil(len(plain) / _MOST_SESSIONS), _LEAST_IN_A_STRETCH)
            for keys in (plain[start : start + size] for start in range(0, len(plain), size)):
                for key, level in self._switched({key: tensors[key] for key in keys}, value_of):
                    del left[key]
                    yield key, level
        for key, id in left.items():
            yield key, self._judge.snr_db(reference.override({id: value_of(key)}).outputs)

    def _switched(
        self, tensors: Mapping[str, str], value_of: Callable[[str], Value]
    ) -> Iterator[tuple[str, float]]:
        """In one session of the nodes from these tensors on. It gives nothing if that is refused."""
        reference, graph, ids = self._reference, self._graph, set(tensors.values())
        below = ids | set(downstream(graph, ids))
        nodes = [node for node in graph.nodes if not below.isdisjoint(node.outputs)]
        ends = {graph.tensor(id): ValueType() for id in self._expected if id in below}
        fed = boundary(nodes, fed=reference.given)[0]
        if not ends or not all(t.id in reference for t in fed):
            return
        feeds = {tensor.name: reference[tensor.id] for tensor in fed}
        part = cut(nodes, {tensor: type_of(feeds[tensor.name]) for tensor in fed}, ends)
        switched, switches = with_switches(without_declarations(part), ids)
        session = CachedSession(switched, replace(reference.options, optimization="none"))
        if session.refusal:
            return
        for flag, value in switches.values():
            feeds |= {flag: np.array(False), value: np.zeros((), np.float32)}
        for key, id in tensors.items():
            switch = {switches[id].flag: np.array(True), switches[id].value: value_of(key)}
            try:
                outputs = session.run(feeds | switch)
            except ExecutionError:
                yield key, -math.inf
            else:
                yield key, self._judge.snr_db({**self._expected, **outputs})
