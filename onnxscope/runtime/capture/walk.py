"""Walks a model segment by segment, keeps every value, and carries on past a failure."""

import itertools
from collections.abc import Callable, Mapping, Sequence

from onnxscope.graph import Address, Graph, Iterations, Node
from onnxscope.inputs import Value, type_of
from onnxscope.runtime.capture import control_flow
from onnxscope.runtime.capture.frames import Event, Events, Frame
from onnxscope.runtime.capture.graph_schedule import Layout
from onnxscope.runtime.capture.segment_runner import SegmentRunner
from onnxscope.runtime.capture.walk_state import Record
from onnxscope.runtime.failure import ExecutionError, Failure
from onnxscope.runtime.store.replay import keep_value
from onnxscope.runtime.store.slots import Slot, StoredSlot


class _ModelRefused(Exception):
    """No part of the model can run."""


class Walk:
    """Fills a Record. Between any two events, it holds exactly the values of the nodes so far.

    A node whose inputs are the very slots that it read in the `earlier` record is not run again.
    """

    def __init__(self, record: Record, earlier: Record | None = None) -> None:
        self.record = record
        self.current: Event | None = None
        self._earlier: Mapping[Address, Slot] = earlier.slots if earlier else {}
        self._derived_earlier = earlier.derived_from if earlier else {}
        graph = record.graph
        self._overridden = {address.id for address in record.overrides}
        # An initializer that may be fed is no constant to onnxruntime, fed or not.
        fed = self._overridden | {tensor.id for tensor in graph.defaults}
        self._runner = SegmentRunner(graph, record.store, record.options, fed)
        self._faults = {fault.node: fault for fault in reversed(graph.faults)}
        self._layouts: dict[Graph, Layout] = {}

    def events(self) -> Events[None]:
        record = self.record
        frame = Frame(record.graph, ())
        for tensor in (*record.graph.inputs, *record.graph.defaults):
            slot = record.overrides.get(Address(tensor.id)) or record.feeds.get(tensor.id)
            if slot:
                self._bind(frame, tensor.id, slot)
                self._runner.planner.observe({tensor.id: getattr(slot.peek(), "nbytes", 0)})
            elif tensor.stored is None or tensor.id in record.refused:
                frame.lost.add(tensor.id)
        try:
            yield from self._pass_through(frame)
        except _ModelRefused:
            return
        finally:
            self._runner.close()
        if fault := self._faults.get(None):
            record.failures.append(Failure(stage="graph", message=fault.message))

    def enter(
        self,
        body: Graph,
        outer: Frame,
        iterations: Iterations,
        arguments: Sequence[Slot | None],
        iterations_left: int | None = None,
    ) -> Events[Frame]:
        frame = Frame(body, iterations, iterations_left)
        frame.slots.update({id: outer.slots[id] for id in body.captures if id in outer.slots})
        for tensor, slot in zip(body.inputs, arguments, strict=False):
            if slot:
                self._bind(frame, tensor.id, slot)
        yield from self._pass_through(frame)
        outer.failed |= frame.failed
        return frame

    def slot(self, frame: Frame, id: str) -> Slot:
        return frame.slots.get(id) or self._stored_slot(id)

    def results(self, frame: Frame) -> list[Slot | None]:
        return [self._slot_if_any(frame, tensor.id) for tensor in frame.graph.outputs]

    def derive(
        self, address: Address, sources: tuple[Slot, ...], make: Callable[[], Value]
    ) -> Slot:
        """Keep a value that Python makes from `sources`, such as a Scan's slice."""
        earlier = self._derived_earlier.get(address)
        if earlier is None or earlier[0] != sources:
            value = make()
            earlier = sources, keep_value(self.record.store, value, type_of(value))
        self.record.derived_from[address] = earlier
        return earlier[1]

    def _pass_through(self, frame: Frame) -> Events[None]:
        graph = frame.graph
        if graph not in self._layouts:
            self._layouts[graph] = Layout(graph, self._faults.keys() - {None}, self._overridden)  # type: ignore[arg-type]
        layout, start = self._layouts[graph], 0
        if layout.begin_pass():
            self._runner.close(graph)
        if self._overridden:
            for tensor in graph.initializers:
                if (
                    tensor.id not in frame.slots
                    and tensor.at(frame.iterations) in self.record.overrides
                ):
                    self._bind(frame, tensor.id, self._stored_slot(tensor.id))
        while start < len(graph.nodes):
            end = layout.end_of_segment(start, self._runner.planner)
            node = graph.nodes[start]
            if node.id in self._faults or node.bodies or self._is_overridden(node, frame):
                yield from self._run_alone(node, frame, layout, end)
            else:
                yield from self._run_together(graph.nodes[start:end], frame, layout, end)
            frame.live = {
                id: v for id, v in frame.live.items() if layout.last_read.get(id, -1) >= end
            }
            start = end

    def _run_alone(self, node: Node, frame: Frame, layout: Layout, end: int) -> Events[None]:
        skipped = self._is_overridden(node, frame)
        if not (skipped or node.id in self._faults or frame.can_run(node)):
            frame.lose(node)
            return
        self.current = Event(node, frame.iterations, False)
        yield self.current
        try:
            if skipped:
                outputs = [
                    self.record.overrides.get(Address(id, frame.iterations)) for id in node.outputs
                ]
            elif node.id in self._faults:
                raise ExecutionError("graph", self._faults[node.id].message)
            else:
                outputs = list((yield from self._drive(node, frame, layout, end)))
        except ExecutionError as error:
            self._fail(node, frame, error)
        else:
            for id, slot in zip(node.outputs, outputs, strict=True):
                if id and slot:
                    self._bind(frame, id, slot)
            frame.lose(node)
        yield Event(node, frame.iterations, True)

    def _drive(
        self, node: Node, frame: Frame, layout: Layout, end: int
    ) -> Events[control_flow.Outputs]:
        try:
            if driver := control_flow.driver_for(node):
                return (yield from driver(self, node, frame))
        except control_flow.Unusual:
            pass
        made = self._execute([node], frame, layout, end)
        return [made[id][0] if id else None for id in node.outputs]

    def _run_together(
        self, nodes: Sequence[Node], frame: Frame, layout: Layout, end: int
    ) -> Events[None]:
        nodes = self._runnable(nodes, frame)
        made: dict[str, tuple[Slot, Value]] = {}
        to_run = [node for node in nodes if not node.is_constant]
        if self._earlier:
            to_run = self._changed(to_run, frame, made)
        try:
            if to_run:
                self.current = Event(to_run[0], frame.iterations, False)
                made |= self._execute(to_run, frame, layout, end, made)
        except _SegmentFailed as failure:
            yield from self._narrow_down(nodes, failure, frame, layout, end)
            return
        iterations = frame.iterations
        for node in nodes:
            yield Event(node, iterations, False)
            for id in node.outputs:
                if id:
                    self._bind(frame, id, made[id][0] if id in made else self._stored_slot(id))
            yield Event(node, iterations, True)

    def _narrow_down(
        self,
        nodes: Sequence[Node],
        failure: "_SegmentFailed",
        frame: Frame,
        layout: Layout,
        end: int,
    ) -> Events[None]:
        """Run the suspect alone. If the message names none, halve the segment."""
        if len(nodes) == 1:
            yield Event(nodes[0], frame.iterations, False)
            self._fail(nodes[0], frame, failure)
            yield Event(nodes[0], frame.iterations, True)
            return
        at = nodes.index(failure.suspect) if failure.suspect else len(nodes) // 2
        cuts = (0, at, at + 1, len(nodes)) if failure.suspect else (0, at, len(nodes))
        for start, stop in itertools.pairwise(cuts):
            yield from self._run_together(nodes[start:stop], frame, layout, end)

    def _execute(
        self,
        nodes: Sequence[Node],
        frame: Frame,
        layout: Layout,
        end: int,
        reused: Mapping[str, tuple[Slot, Value]] | None = None,
    ) -> dict[str, tuple[Slot, Value]]:
        segment = self._runner.segment(nodes)
        reused = reused or {}
        inputs = [
            reused[t.id][0] if t.id in reused else self.slot(frame, t.id) for t in segment.inputs
        ]
        read_later = {id for id in segment.outputs if layout.last_read.get(id, -1) >= end}
        try:
            return self._runner.run(segment, inputs, frame, read_later)
        except ExecutionError as error:
            position = segment.position_in(error.raw)
            suspect = None if position is None else nodes[position]
            if error.stage == "load" and not suspect:
                self._stop_if_model_is_refused(frame.graph)
            raise _SegmentFailed(segment.in_own_names(error), suspect) from None

    def _stop_if_model_is_refused(self, graph: Graph) -> None:
        if refusal := self._runner.refusal_of_model(graph):
            self.record.failures.append(
                Failure(stage="load", message=str(refusal), raw=refusal.raw)
            )
            raise _ModelRefused

    def _runnable(self, nodes: Sequence[Node], frame: Frame) -> Sequence[Node]:
        if not frame.lost:
            return nodes
        runnable = []
        for node in nodes:
            if frame.can_run(node):
                runnable.append(node)
            else:
                frame.lose(node)
        return runnable

    def _changed(
        self, nodes: Sequence[Node], frame: Frame, reused: dict[str, tuple[Slot, Value]]
    ) -> list[Node]:
        """The nodes that must run again. The others' outputs are added to `reused`."""
        graph, changed, stale = frame.graph, [], set[str]()

        def earlier(id: str) -> Slot | None:
            return self._earlier.get(graph.tensor(id).at(frame.iterations))

        def is_same(id: str) -> bool:
            now = reused[id][0] if id in reused else frame.slots.get(id)
            return id not in stale and (now is None or now is earlier(id))

        for node in nodes:
            outputs = {id: earlier(id) for id in node.outputs if id}
            if None not in outputs.values() and all(map(is_same, node.reads)):
                reused |= {id: (slot, None) for id, slot in outputs.items() if slot}
            else:
                changed.append(node)
                stale.update(outputs)
        return changed

    def _is_overridden(self, node: Node, frame: Frame) -> bool:
        """Whether all its outputs are, so that it need not run."""
        overrides = self.record.overrides
        return bool(overrides) and all(
            Address(id, frame.iterations) in overrides for id in node.outputs if id
        )

    def _bind(self, frame: Frame, id: str, slot: Slot) -> None:
        address = Address(id, frame.iterations)
        if self._overridden:
            slot = self.record.overrides.get(address, slot)
        frame.slots[id] = self.record.slots[address] = slot
        frame.live[id] = slot.peek()

    def _stored_slot(self, id: str) -> Slot:
        known = self.record.stored_slots
        if id not in known:
            known[id] = StoredSlot(self.record.graph.tensor(id))
        return known[id]

    def _slot_if_any(self, frame: Frame, id: str) -> Slot | None:
        is_stored = frame.graph.tensor(id).stored is not None
        return self.slot(frame, id) if is_stored else frame.slots.get(id)

    def _fail(self, node: Node, frame: Frame, error: ExecutionError) -> None:
        operands = {id: self._slot_if_any(frame, id) for id in node.inputs if id}
        failure = Failure(
            stage=error.stage,
            message=str(error),
            node=node,
            iterations=frame.iterations,
            raw=error.raw,
            operands={id: slot for id, slot in operands.items() if slot},
        )
        self.record.failures.append(failure)
        frame.failed = True
        frame.lose(node)


class _SegmentFailed(ExecutionError):
    def __init__(self, error: ExecutionError, suspect: Node | None) -> None:
        super().__init__(error.stage, error.raw)
        self.suspect = suspect
