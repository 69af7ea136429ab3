"""Steps through a model, node by node."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack

from onnxscope.display import (
    Block,
    Displayable,
    Fields,
    Heading,
    Paragraph,
    ProgressBar,
    Span,
    Text,
    join_words,
)
from onnxscope.errors import NotFoundError
from onnxscope.findings import SCHEMA
from onnxscope.graph import Address, Graph, Node
from onnxscope.inputs import InputsLike, Value
from onnxscope.runtime.arguments import ModelLike
from onnxscope.runtime.breakpoints import Breakpoint, Predicate
from onnxscope.runtime.capture.frames import Event
from onnxscope.runtime.capture.runner import as_run, settle_outputs, start_record
from onnxscope.runtime.capture.walk import Walk
from onnxscope.runtime.capture.walk_state import Record
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.options import RunOptions, with_run_options
from onnxscope.runtime.result import Key, Run, exact_address
from onnxscope.runtime.store.slots import find_slot


class Debugger(Displayable):
    """Runs a model under your control, with breakpoints, steps and overrides.

    It stops before a `node`; or after it, when it has failed or met a breakpoint's condition.
    `reason` says why. `debugger[tensor]` reads any value so far. Each move returns the debugger.

    >>> from onnxscope import example
    >>> debugger = onnxscope.Debugger(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> debugger.node.op_type
    'Conv'
    """

    @with_run_options
    def __init__(
        self, model: ModelLike, inputs: InputsLike | None = None, **options: Unpack[RunOptions]
    ) -> None:
        """Open a model, and stop before its first node.

        Args:
            model: A path, or anything else that `load` takes.
            inputs: Its inputs, as for `run`.
            **options: The run options below.
        """
        self._run: Run | None = None
        self._breakpoints: list[Breakpoint] = []
        self._at: Event | None = None
        self._reason = ""
        self._untouched = start_record(model, inputs, options)
        self._restart(self._untouched.fork({}), None)
        self._move(lambda event: not event.done, "start")

    def __repr__(self) -> str:
        return f"<Debugger {f'at {str(self.address)!r}' if self._at else 'finished'}>"

    def __getitem__(self, key: Key) -> Value:
        """A value so far. Inside a loop, a bare id means the current iteration."""
        return self.run[self._here(key)]

    @property
    def graph(self) -> Graph:
        """The model that is being run."""
        return self._record.graph

    @property
    def node(self) -> Node | None:
        """The node at which it stands; None at the end."""
        return self._at.node if self._at else None

    @property
    def address(self) -> Address | None:
        """That node's id, with the current iterations."""
        return Address(self._at.node.id, self._at.iterations) if self._at else None

    @property
    def has_run(self) -> bool:
        """Whether it stands after `node`, not before it."""
        return self._at is not None and self._at.done

    @property
    def finished(self) -> bool:
        """Whether it has reached the end of the model."""
        return self._at is None

    @property
    def reason(self) -> str:
        """Why it stopped here, such as "step", a breakpoint or a failure."""
        return self._reason

    @property
    def failure(self) -> Failure | None:
        """The first failure so far, or None."""
        return next(iter(self._record.failures), None)

    @property
    def run(self) -> Run:
        """The values so far. Later moves do not change it."""
        if self._run is None:
            self._run = as_run(self._record, self.address)
        return self._run

    @property
    def missing_outputs(self) -> tuple[str, ...]:
        """The model's outputs that have no value so far."""
        return tuple(tensor.id for tensor in self.graph.outputs if tensor.id not in self.run)

    @property
    def breakpoints(self) -> tuple[Breakpoint, ...]:
        """The breakpoints that are set."""
        return tuple(self._breakpoints)

    def break_at(
        self,
        node: str | Address | None = None,
        *,
        op: str | None = None,
        scope: str | None = None,
        when: str | Predicate | None = None,
    ) -> Breakpoint:
        """Set a breakpoint.

        Args:
            node: Stop before the node with this id or address.
            op: Stop before each node of this op type.
            scope: Stop on entering this module, such as "encoder/layer.3".
            when: Stop after a node whose outputs meet this: "nan", "inf", "non_finite", or a
                function of the outputs, such as `lambda y, *_: abs(y).max() > 1e4`.

        Returns:
            The breakpoint, for `clear`.

        >>> debugger.break_at(op="Relu")
        >>> debugger.resume().node
        <Node Relu 'node_relu'>
        """
        self._breakpoints.append(Breakpoint.checked(self.graph, node, op, scope, when))
        return self._breakpoints[-1]

    def clear(self, breakpoint: Breakpoint | None = None) -> None:
        """Remove breakpoints.

        Args:
            breakpoint: The one to remove. By default, all are removed.

        >>> debugger.clear(debugger.break_at(when="nan"))
        """
        self._breakpoints = [
            other for other in self._breakpoints if breakpoint not in (None, other)
        ]

    def step(self) -> Debugger:
        """Run the current node with its subgraphs, and stop before the next.

        Returns:
            The debugger.

        >>> debugger.step().node.op_type
        'Pad'
        """
        depth = _depth(self.node)
        return self._move(lambda event: not event.done and _depth(event.node) <= depth, "step")

    def step_into(self) -> Debugger:
        """Like `step`, but stop at the first node inside an If, Loop, Scan or function.

        Returns:
            The debugger.

        >>> debugger.step_into().node
        """
        return self._move(lambda event: not event.done, "step")

    def step_out(self) -> Debugger:
        """Run to the end of the If, Loop, Scan or function that it is in, or else of the model.

        Returns:
            The debugger.

        >>> debugger.step_out().finished
        True
        """
        depth = _depth(self.node)
        return self._move(lambda event: not event.done and _depth(event.node) < depth, "step")

    def run_to(self, node: str | Address) -> Debugger:
        """Run until just before a node, or go back to one that has run.

        Args:
            node: Its id. "Gather_7@4" names an iteration; inside the loop, a bare id means the next.

        Returns:
            The debugger.

        >>> debugger.run_to("node_relu")["pad"].shape
        """
        goal = Breakpoint.checked(self.graph, node, None, None, None)

        def arrived(event: Event) -> bool:
            return not event.done and goal.covers(*event[:2])

        earlier = next(filter(arrived, self._seen), None)
        if earlier is None or (not self.graph.address(node).iterations and self._repeats(earlier)):
            return self._move(arrived, "reached")
        if self._at and arrived(self._at):
            return self
        self._restart(self._record.fork({}), self._record)
        return self._move(arrived, "reached", heed_breakpoints=False, heed_failures=False)

    def restart(self) -> Debugger:
        """Go back to before the first node. Breakpoints and overrides stay.

        Returns:
            The debugger.

        >>> debugger.resume().restart().reason
        'start'
        """
        self._restart(self._record.fork({}), self._record)
        return self._move(lambda event: not event.done, "start", heed_breakpoints=False)

    def resume(self) -> Debugger:
        """Continue to the next breakpoint, failure or the end.

        Returns:
            The debugger.

        >>> debugger.resume().finished
        True
        """
        # It stood at the first node before any breakpoint was set.
        if self._at and self._reason == "start" and (hit := self._breakpoint_at(self._at)):
            self._reason = str(hit)
            return self
        return self._move(lambda event: False, "")

    def override(self, tensor: Key, value: Any) -> Debugger:
        """Give a tensor another value, and recompute what has run downstream of it.

        A failure or a condition that it stands after is tried again by the next move.

        Args:
            tensor: Its id or address.
            value: Its new value.

        Returns:
            The debugger.

        >>> debugger.run_to("node_relu").override("pad", debugger["pad"] * 0).resume()
        """
        address = exact_address(self.graph, self._here(tensor))
        record = self._record.fork({address: value})
        self._return_to_place(record, self._record, "overridden", self._failed())
        return self

    def undo_override(self, tensor: Key) -> Debugger:
        """Give a tensor its own value again, and recompute what has run.

        Args:
            tensor: Its id or address.

        Returns:
            The debugger.

        >>> debugger.override("image", debugger["image"] * 0).undo_override("image")
        """
        overrides = dict(self._record.overrides)
        if overrides.pop(self._here(tensor), None) is None:
            names = list(map(str, overrides))
            raise NotFoundError(f"{str(tensor)!r} is not overridden. The overrides are {names}.")
        # The earlier record would offer the overridden value as the node's own result.
        record = replace(self._untouched, overrides=overrides).fork({})
        self._return_to_place(record, None, "override undone", self._failed())
        return self

    def describe(self) -> Sequence[Block]:
        if self._at is None:
            end = Span("finished", "muted")
            if missing := self.missing_outputs:
                end = Span(f"finished, with no value for {join_words(missing)}", "error")
            return [Paragraph(end), *self.run.describe()]
        node, iterations, done = self._at
        rows: list[tuple[str, Text]] = [("inside", str(frame)) for frame in node.frames(iterations)]
        for role, id in zip(
            node.input_names + node.output_names, node.inputs + node.outputs, strict=True
        ):
            if id and (slot := find_slot(self.graph.tensor(id), iterations, self._record.slots)):
                rows.append((role, [Span(id, "name"), f"  {slot.type}"]))
        rows += [("line", str(node.source_line))] if node.source_line else []
        place = f"{'after' if done else 'before'} {node.op_type} "
        title: Text = [place, Span(node.label, "name"), Span(f"   ({self._reason})", "muted")]
        return [Heading(title), Fields(rows)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "node_id": self.node and self.node.id,
            "iterations": list(self._at.iterations) if self._at else [],
            "has_run": self.has_run,
            "finished": self.finished,
            "reason": self._reason,
            "breakpoints": list(map(str, self._breakpoints)),
            "overridden": list(map(str, self._record.overrides)),
            "missing_outputs": list(self.missing_outputs),
        }

    def _here(self, key: Key) -> Address:
        address = self.graph.address(key)
        if address.iterations or self._at is None or not self.graph.has_tensor(address.id):
            return address
        return self.graph.tensor(address.id).at(self._at.iterations)

    def _restart(self, record: Record, earlier: Record | None) -> None:
        self._record, self._events = record, Walk(record, earlier).events()
        self._run, self._reason = None, ""
        self._seen: set[Event] = set()

    def _failed(self) -> set[Event]:
        return {Event(f.node, f.iterations, True) for f in self._record.failures if f.node}

    def _repeats(self, event: Event) -> bool:
        """Whether the debugger is inside a loop that may come to this event's node again."""
        if self._at is None or not (event.iterations and self._at.iterations):
            return False
        return _outermost_loop(event.node) is _outermost_loop(self._at.node)

    def _return_to_place(
        self, record: Record, earlier: Record | None, reason: str, retry: set[Event]
    ) -> None:
        """Walk again over the events so far; unchanged nodes cost nothing."""
        passed = self._seen - {self._at}
        passed -= {Event(event.node, event.iterations, False) for event in retry}
        self._restart(record, earlier)
        self._move(lambda event: event not in passed, reason, heed_breakpoints=False)

    def _move(
        self,
        arrived: Callable[[Event], bool],
        reason: str,
        *,
        heed_breakpoints: bool = True,
        heed_failures: bool = True,
    ) -> Debugger:
        self._run = None
        failures = len(self._record.failures)
        try:
            with ProgressBar("Running", None, enabled=self._record.options.progress) as bar:
                for event in self._events:
                    self._at = event
                    self._seen.add(event)
                    bar.done += event.done
                    if heed_failures and len(self._record.failures) > failures:
                        self._reason = f"failed: {self._record.failures[-1].message}"
                        return self
                    hit = self._breakpoint_at(event) if heed_breakpoints else None
                    if hit or arrived(event):
                        self._reason = str(hit or reason)
                        return self
        except KeyboardInterrupt:  # It has ended the walk.
            self._return_to_place(self._record.fork({}), self._record, "interrupted", set())
            return self
        if self._reason != "finished":
            settle_outputs(self._record)
        self._at, self._reason = None, "finished"
        return self

    def _breakpoint_at(self, event: Event) -> Breakpoint | None:
        node, iterations, done = event
        for point in self._breakpoints:
            if done != (point.when is not None) or not point.covers(node, iterations):
                continue
            if done:
                slots = [
                    self._record.slots.get(Address(id, iterations)) for id in node.outputs if id
                ]
                if None not in slots and point.is_met([slot.read() for slot in slots if slot]):
                    return point
            elif point.node or point.op or not self._is_inside(point, iterations):
                return point
        return None

    def _is_inside(self, point: Breakpoint, iterations: tuple[int, ...]) -> bool:
        """Whether one of the module's nodes has already run: a module is entered once."""
        return any(
            e.done and e.iterations == iterations and point.covers(*e[:2]) for e in self._seen
        )


def _outermost_loop(node: Node) -> Node:
    while node.graph.loop_depth and node.graph.owner:
        node = node.graph.owner
    return node


def _depth(node: Node | None) -> int:
    return 1 + _depth(node.graph.owner) if node else 0
