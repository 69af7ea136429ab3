"""Run: every value of one execution of a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from onnxscope.display import (
    Block,
    Displayable,
    Heading,
    Paragraph,
    Span,
    Table,
    count,
    join_words,
    number_text,
)
from onnxscope.errors import NotFoundError, OnnxscopeError
from onnxscope.findings import SCHEMA
from onnxscope.graph import Address, Graph, Iterations, Node, Tensor, ValueType
from onnxscope.inputs import Value
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.options import Options
from onnxscope.runtime.profile import Profile
from onnxscope.runtime.store.slots import Slot, find_slot

if TYPE_CHECKING:
    from onnxscope.runtime.capture.walk_state import Record

Key = str | Address
Status = Literal["ran", "failed", "not run"]
_MOST_SHOWN = 12


class Run(Displayable, Mapping[Any, Value]):
    """A read-only mapping from each input and node output to its value, in running order.

    Get one from `onnxscope.run`. A key is a tensor's id, and inside a Loop or Scan also its
    iteration: `run["h@4"]`. Weights can be read too, but are not listed. Reading a value may
    compute it again; `in` and `type` never do.

    >>> from onnxscope import example
    >>> run = onnxscope.run(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> run.ok, run["grid"].shape
    (True, (1, 6, 6, 6))
    """

    def __init__(
        self,
        graph: Graph,
        slots: Mapping[Address, Slot],
        *,
        given: Mapping[str, Slot],
        failures: Sequence[Failure] = (),
        options: Options | None = None,
        shifted: Mapping[str, Slot] | None = None,
        record: Record | None = None,
        overridden: Sequence[str] = (),
        paused_at: str | None = None,
    ) -> None:
        self._graph, self._slots, self._given, self._record = graph, slots, given, record
        self._failures, self._options = tuple(failures), options or Options()
        self._shifted = shifted or {}
        self._overridden, self._paused_at = tuple(overridden), paused_at

    # Mapping compares by content, which would replay everything.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        state = f", {self.failure!r}" if self.failure else ""
        return f"<Run of {self._graph.name!r}: {count(len(self), 'value')}{state}>"

    def __len__(self) -> int:
        return len(self._slots)

    def __iter__(self) -> Iterator[str]:
        return map(str, self._slots)

    def __contains__(self, key: object) -> bool:
        slot = self._find(key) if isinstance(key, str | Address) else None
        return slot is not None and slot.available

    def __getitem__(self, key: Key) -> Value:
        return self.slot(key).read()

    @property
    def graph(self) -> Graph:
        """The model that was run."""
        return self._graph

    @property
    def options(self) -> Options:
        """The options that it was run with."""
        return self._options

    @property
    def slots(self) -> Mapping[Address, Slot]:
        """Internal: where each value is kept, by address."""
        return MappingProxyType(self._slots)

    @property
    def given(self) -> Mapping[str, Slot]:
        """Internal: what was fed, by name, whether or not the model took it."""
        return MappingProxyType(self._given)

    @property
    def shifted(self) -> Mapping[str, Slot]:
        """For each output that float16 instrumentation changed, what it was changed to."""
        return MappingProxyType(self._shifted)

    @property
    def failures(self) -> tuple[Failure, ...]:
        """Every failure. Nodes that do not depend on a failed one still run."""
        return self._failures

    @property
    def failure(self) -> Failure | None:
        """The first failure, or None if the whole model ran."""
        return self._failures[0] if self._failures else None

    @property
    def ok(self) -> bool:
        """Whether nothing failed. `diagnose` also looks for wrong values."""
        return not self._failures

    @property
    def interrupted(self) -> bool:
        """Whether Ctrl-C stopped it."""
        return any(failure.stage == "interrupted" for failure in self._failures)

    @property
    def is_live(self) -> bool:
        """Whether it was computed here, and so can be overridden and profiled."""
        return self._record is not None

    @property
    def overridden(self) -> tuple[str, ...]:
        """The addresses of the tensors that were given a value, in place of the model's own."""
        return self._overridden

    @property
    def overrides(self) -> dict[Address, Value]:
        """Internal: the values that those were given, also where a paused run has yet to get."""
        if self._record is not None:
            return {address: slot.read() for address, slot in self._record.overrides.items()}
        return {self._graph.address(key): self[key] for key in self._overridden if key in self}

    @property
    def paused_at(self) -> str | None:
        """The address of the node at which a Debugger stood, if it had not finished."""
        return self._paused_at

    @property
    def caveats(self) -> tuple[str, ...]:
        """In sentences, how this differs from a plain run of the whole model."""
        found = []
        if self._overridden:
            names = list(map(repr, self._overridden[:_MOST_SHOWN]))
            if rest := len(self._overridden) - len(names):
                names.append(f"{rest:,} more")
            verb = "was" if len(names) == 1 else "were"
            found.append(
                f"{join_words(names)} {verb} overridden, so what follows from that is not "
                "what the model computes from these inputs."
            )
        if self._paused_at:
            found.append(f"The run is paused at {self._paused_at!r}, and no later node has run.")
        return tuple(found)

    @property
    def inputs(self) -> dict[str, Value]:
        """The values that were fed, by name."""
        return {name: slot.read() for name, slot in self._given.items()}

    @property
    def outputs(self) -> dict[str, Value]:
        """The model's outputs, as far as they were computed."""
        return {tensor.id: self[tensor.id] for tensor in self._graph.outputs if tensor.id in self}

    def slot(self, key: Key) -> Slot:
        """Internal: where one value is kept."""
        return self._find(key) or self._explain_absence(self._graph.address(key))

    def type(self, key: Key) -> ValueType:
        """Look up a value's dtype and shape, without reading the value.

        Args:
            key: A tensor's id or address.

        Returns:
            The type that it had in this run.

        >>> run.type("grid").shape
        (1, 6, 6, 6)
        """
        return self.slot(key).type

    def iterations(self, id: str) -> tuple[Iterations, ...]:
        """List the loop iterations in which a tensor got a value.

        Args:
            id: The tensor's id.

        Returns:
            A tuple of iteration numbers for each value; `((),)` for a tensor outside any loop.

        >>> run.iterations("relu")
        ((),)
        """
        if self._graph.tensor(id).graph.loop_depth == 0:
            return ((),) if self._find(id) else ()
        return tuple(self._iterations_by_id.get(id, ()))

    def status(self, node: str | Node, iterations: Iterations | None = None) -> Status:
        """Say whether a node ran.

        Args:
            node: The node or its id.
            iterations: The iteration of each loop around it. By default, any iteration counts.

        Returns:
            "ran", "not run" or "failed". A node whose subgraph failed has failed too.

        >>> run.status("node_relu")
        'ran'
        """
        node = self._graph.node(node) if isinstance(node, str) else node
        if any(iterations in (None, at) for at in self._failed_nodes.get(node, ())):
            return "failed"
        outputs = filter(None, node.outputs)
        if iterations is None and node.graph.loop_depth:
            return "ran" if any(id in self._iterations_by_id for id in outputs) else "not run"
        ran = any(Address(id, iterations or ()) in self._slots for id in outputs)
        return "ran" if ran else "not run"

    def override(self, values: Mapping[Key, Any]) -> Run:
        """See what the model computes if some tensors have other values.

        Args:
            values: The new values, by tensor id or address.

        Returns:
            A new Run, for which only the nodes downstream ran again.

        >>> run.override({"relu": run["relu"] * 0}).overridden
        ('relu',)
        """
        from onnxscope.runtime.capture.runner import finish  # It builds Runs.

        if self._record is None:
            raise OnnxscopeError("A saved run cannot be overridden. Run its model on `run.inputs`.")
        addressed = {exact_address(self._graph, key): value for key, value in values.items()}
        fork = finish(self._record.fork(addressed), self._record)
        if not fork.failure and (unreached := [a for a in addressed if a not in fork.slots]):
            raise NotFoundError(f"The run never reaches {str(unreached[0])!r}.")
        return fork

    def profile(self, *, optimized: bool = False) -> Profile:
        """Each node's kernel time, from onnxruntime's profiler. The first call runs the model again.

        Args:
            optimized: Time an optimized session, as production runs it, instead of each node alone.

        Returns:
            The times by node and module. If `optimized`, also what was fused and what was not.

        >>> run.profile(optimized=True).by_module()
        """
        if self._record is None:
            raise OnnxscopeError("A saved run cannot be profiled. Run its model on `run.inputs`.")
        if optimized and (self._failures or self.caveats):
            raise OnnxscopeError(
                "An optimized session runs the whole model, untouched, so it cannot be profiled "
                "for a run that failed, is paused or has overrides."
            )
        return self._optimized_profile if optimized else self._profile

    def describe(self) -> Sequence[Block]:
        nodes = self._graph.nodes
        ran = sum(self.status(node) == "ran" for node in nodes)
        extent = f"{ran:,} of {count(len(nodes), 'node')} ran, {count(len(self), 'value')} captured"
        rows = [
            [role, Span(tensor.id, "name"), *self._summary(tensor)]
            for role, tensors in (("input", self._graph.inputs), ("output", self._graph.outputs))
            for tensor in tensors[:_MOST_SHOWN]
        ]
        failures = [block for failure in self._failures[:3] for block in failure.describe()]
        title = Heading([Span(self._graph.name, "name"), f": {extent}"])
        caveats = (Paragraph(Span(text, "warning")) for text in self.caveats)
        return [title, Table(["", "", "", ""], rows), *caveats, *failures]

    def to_dict(self) -> dict[str, Any]:
        """Convert it to plain data.

        Returns:
            The type of each value and the failures, ready for JSON. It holds no values.

        >>> run.to_dict()["failures"]
        []
        """
        return {
            "schema": SCHEMA,
            "failure": self.failure and self.failure.to_dict(),
            "failures": [failure.to_dict() for failure in self._failures],
            "overridden": list(self._overridden),
            "paused_at": self._paused_at,
            "tensors": {str(address): slot.type.to_dict() for address, slot in self._slots.items()},
        }

    @cached_property
    def _profile(self) -> Profile:
        from onnxscope.runtime.segment_profile import measure  # It loads onnxruntime.

        assert self._record is not None
        return measure(self._graph, self._record.slots.values(), self._options)

    @cached_property
    def _optimized_profile(self) -> Profile:
        from onnxscope.runtime.optimized_profile import measure_optimized  # It loads onnxruntime.

        return measure_optimized(self._graph, self.inputs, self._options)

    @cached_property
    def _iterations_by_id(self) -> dict[str, list[Iterations]]:
        found: dict[str, list[Iterations]] = {}
        for id, iterations in self._slots:
            if iterations:
                found.setdefault(id, []).append(iterations)
        return found

    @cached_property
    def _failed_nodes(self) -> dict[Node, list[Iterations]]:
        found: dict[Node, list[Iterations]] = {}
        for failure in self._failures:
            node = failure.node if failure.stage != "interrupted" else None
            while node:
                found.setdefault(node, []).append(failure.iterations[: node.graph.loop_depth])
                node = node.graph.owner
        return found

    def _find(self, key: Key) -> Slot | None:
        if slot := self._slots.get((key, ()) if isinstance(key, str) else key):  # type: ignore[arg-type]
            return slot
        id, iterations = self._graph.address(key)
        if not self._graph.has_tensor(id):
            return None
        tensor = self._graph.tensor(id)
        if len(iterations) > tensor.graph.loop_depth and isinstance(key, str):
            return None
        return find_slot(tensor, iterations, self._slots)

    def _explain_absence(self, address: Address) -> Slot:
        graph = self._graph
        if not graph.has_tensor(address.id) and graph.has_node(address.id):
            outputs = [id for id in graph.node(address.id).outputs if id]
            raise NotFoundError(f"{address.id!r} is a node. Its outputs are {outputs}.")
        tensor = graph.tensor(address.id)
        if seen := self.iterations(tensor.id):
            first, last = (repr(str(Address(tensor.id, at))) for at in (seen[0], seen[-1]))
            span = first if first == last else f"{first} to {last}"
            raise NotFoundError(f"{str(address)!r} has no value. This run has {span}.")
        if tensor.kind == "input" and tensor.graph is graph:
            why = "it was not fed, or does not fit the model"
        elif self.interrupted:
            why = "the run was interrupted first"
        elif self.failure:
            where = f"{self.failure.node.label!r}" if self.failure.node else "the run"
            why = f"it was not computed, after {where} failed: {self.failure.message}"
        else:
            why = "its node has not run" if tensor.graph is graph else "its subgraph did not run"
        raise NotFoundError(f"{str(address)!r} has no value: {why}")

    def _summary(self, tensor: Tensor) -> list[str | Span]:
        slot = self._find(tensor.id)
        if slot is None:
            return [Span("no value", "muted"), ""]
        value = slot.peek()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "fiu" or not value.size:
            return [str(slot.type), ""]
        low, high = value.min(), value.max()
        span = (
            Span("has NaN", "error")
            if np.isnan(low)
            else f"{number_text(low)} to {number_text(high)}"
        )
        return [str(slot.type), span]


def exact_address(graph: Graph, key: Key) -> Address:
    """A tensor's address, which must give an iteration for each loop around it."""
    address = graph.address(key)
    depth = graph.tensor(address.id).graph.loop_depth
    if len(address.iterations) != depth:
        example = str(Address(address.id, (0,) * depth))
        raise NotFoundError(f"{address.id!r} is inside {count(depth, 'loop')}: write {example!r}.")
    return address
