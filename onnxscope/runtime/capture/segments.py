"""A segment: a run of nodes, cut out as a model of its own."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from onnxscope.graph import Node, Tensor, ValueType, dtype_name
from onnxscope.graph.io import MissingWeightError
from onnxscope.inputs import Value, type_of
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.options import Options
from onnxscope.runtime.ort.executor import AnySession, open_session
from onnxscope.runtime.ort.isolation import IsolatedSession
from onnxscope.runtime.ort.recurrence import Recurrence
from onnxscope.runtime.ort.session import Job
from onnxscope.runtime.store.value_store import frozen
from onnxscope.transforms import NODE_PREFIX, boundary, runnable_segment

_NODE_NAME = re.compile(rf"{NODE_PREFIX}(\d+)")
_BRIEF_SECONDS = 0.05
# Copying a small output keeps it from splitting the arena's large free blocks.
_COPIED_BYTES = 32_768


class Segment:
    """Nodes of one graph. `execute` takes values for `inputs`, and gives those of `outputs`.

    A stored tensor is an input only if its id is in `fed`. Set `types` before executing.
    """

    def __init__(self, nodes: Sequence[Node], options: Options, fed: Collection[str] = ()) -> None:
        self.nodes, self.options = tuple(nodes), options
        self.inputs, self._stored = boundary(nodes, fed=fed)
        self.outputs = [id for node in nodes for id in node.outputs if id]
        self.types: tuple[ValueType, ...] = ()
        self.seed: float | None = None
        self.profile = False
        self._session: AnySession | None = None
        self._is_brief = False

    @cached_property
    def weight_bytes(self) -> int:
        return sum(tensor.origin.stored_bytes for tensor in self._stored)

    def job(self, *, lingering: bool = False, types: Sequence[ValueType] = ()) -> Job:
        inputs = dict(zip(self.inputs, types or self.types, strict=True))
        try:
            runnable = runnable_segment(self.nodes, inputs, self._stored, seed=self.seed)
        except MissingWeightError as error:
            raise ExecutionError("graph", str(error)) from None
        return Job(runnable, self.options, segment=True, lingering=lingering, profile=self.profile)

    def feeds(self, values: Sequence[Value]) -> dict[str, Value]:
        return {tensor.name: value for tensor, value in zip(self.inputs, values, strict=True)}

    def execute(
        self, values: Sequence[Value], *, stay_open: bool = False
    ) -> tuple[list[Value], list[ValueType]]:
        """The outputs, read-only, and their types. Raises ExecutionError."""
        session = self._session or self.open(values, stay_open)
        start = time.perf_counter()
        results = session.run(self.feeds(values), brief=self._is_brief)
        self._is_brief = time.perf_counter() - start < _BRIEF_SECONDS and not self.nodes[0].bodies
        types = list(session.types)
        for position, value in enumerate(results):
            if isinstance(value, np.ndarray) and types[position].kind == "tensor":
                if value.nbytes < _COPIED_BYTES:
                    value = results[position] = value.copy()
                value.setflags(write=False)
                types[position] = _tensor_type(value.dtype, value.shape)
            else:
                results[position], types[position] = frozen(value), type_of(value, types[position])
        return results, types

    def run_iterations(
        self, feeds: Mapping[str, Value], recurrence: Recurrence, most: int
    ) -> list[Value]:
        """The stacked outputs of several iterations; none unless a session is open in the worker."""
        if not isinstance(self._session, IsolatedSession):
            return []
        return self._session.run_iterations(feeds, recurrence, most)

    def open(self, values: Sequence[Value], stay_open: bool = False) -> AnySession:
        try:
            session = open_session(self.job(lingering=stay_open))
        except ExecutionError as error:
            if error.stage != "load" or len(self.nodes) > 1:
                raise
            return self._open_with_other_types(values, error)
        self._session = session if stay_open else None
        return session

    def _open_with_other_types(self, values: Sequence[Value], error: ExecutionError) -> AnySession:
        """A node may load only when it knows its inputs' sizes, or when it knows not even ranks."""
        exact = tuple(map(type_of, values, self.types))
        for types in (exact, tuple(replace(type, shape=None) for type in self.types)):
            with suppress(ExecutionError):
                return open_session(self.job(types=types))
        raise error

    def close(self) -> None:
        self._session = None

    def position_in(self, message: str) -> int | None:
        """The position of the node that one of onnxruntime's messages or kernel names mentions."""
        match = _NODE_NAME.search(message)
        return int(match[1]) if match and int(match[1]) < len(self.nodes) else None

    def in_own_names(self, error: ExecutionError) -> ExecutionError:
        def label(match: re.Match[str]) -> str:
            position = self.position_in(match[0])
            return match[0] if position is None else self.nodes[position].label

        return ExecutionError(error.stage, _NODE_NAME.sub(label, error.raw))


def input_type(tensor: Tensor, observed: ValueType) -> ValueType:
    """How a segment declares an input: with its rank, and sizes left open for other iterations."""
    if tensor.kind == "input" and (declared := tensor.declared) and declared.kind != observed.kind:
        # An optional and its content pass for each other between a loop's iterations.
        if declared.kind == "optional":
            observed = ValueType(kind="optional", element=observed)
        elif observed.kind == "optional" and observed.element:
            observed = observed.element
    return _without_sizes(observed)


def run_nodes(
    nodes: Sequence[Node], values: Mapping[str, Value], options: Options
) -> dict[str, Value]:
    """Run some nodes of one graph, in running order, and return their outputs by id.

    `values` has what they read, by id; stored tensors may be left out. Raises ExecutionError.
    """
    with node_runner(nodes, values, options, stay_open=False) as run:
        return run({})


@contextmanager
def node_runner(
    nodes: Sequence[Node], values: Mapping[str, Value], options: Options, *, stay_open: bool = True
) -> Iterator[Callable[[Mapping[str, Value]], dict[str, Value]]]:
    """`run_nodes` as a function of the values to replace. Its calls share one session."""
    segment = Segment(nodes, options, fed=values.keys())
    segment.types = tuple(
        input_type(tensor, type_of(values[tensor.id], tensor.declared)) for tensor in segment.inputs
    )

    def run(changed: Mapping[str, Value]) -> dict[str, Value]:
        given = [changed.get(tensor.id, values[tensor.id]) for tensor in segment.inputs]
        try:
            results = segment.execute(given, stay_open=stay_open)[0]
        except ExecutionError as error:
            raise segment.in_own_names(error) from None
        return dict(zip(segment.outputs, results, strict=True))

    with closing(segment):
        yield run


@lru_cache(maxsize=4096)
def _tensor_type(dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> ValueType:
    return ValueType(dtype_name(dtype), shape)


@lru_cache(maxsize=4096)
def _without_sizes(type: ValueType) -> ValueType:
    if type.element:
        return replace(type, element=replace(_without_sizes(type.element), shape=None))
    return replace(type, shape=None if type.shape is None else (None,) * len(type.shape))
