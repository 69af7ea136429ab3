"""A Debugger's controls: moves, breakpoints and overrides."""

import json
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.display import count, number_text, shape_text
from onnxscope.errors import NotFoundError, OnnxscopeError
from onnxscope.graph import Address, is_float
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.reruns import running_shell
from onnxscope.runtime import Debugger, Run

_STEPS = ("step", "step_into", "step_out")
_OPEN: "weakref.WeakSet[DebuggerControls]" = weakref.WeakSet()


class DebuggerControls(Feature):
    """They drive the Debugger that was passed in, or one that the user starts on a finished run."""

    _active: Debugger | None = None
    _finished: Run | None = None  # The run that was on the screen before the user started.
    _shown: object = None

    def applies(self) -> bool:
        self._active = self.subject.first(Debugger)
        if self._active is not None:
            _after_each_cell(self)
        run = self.subject.run
        _OPEN.add(self)
        return self._active is not None or (run is not None and run.is_live and not run.overridden)

    def state(self) -> Any:
        if (debugger := self._active) is None:
            return None
        self._shown = self._position()
        points = [{"text": str(p), "node": p.node and p.node.id} for p in debugger.breakpoints]
        has_failed = debugger.has_run and any(
            f.node is debugger.node for f in debugger.run.failures
        )
        can_stop = self._finished is not None
        own = {"breakpoints": points, "has_failed": has_failed, "can_stop": can_stop}
        return {**debugger.to_dict(), **own}

    @request
    def start(self, node: str | None = None) -> None:
        """Run again with the same inputs and options, and pause at a node or the start."""
        if self._active is None:
            run = self.subject.run
            assert run is not None
            held = run.options  # A Run passes on its inputs, providers and custom ops itself.
            self._active = Debugger(
                run,
                optimization=held.optimization,
                memory=held.memory,
                isolate=held.isolate,
                threads=held.threads or None,
            )
            self._finished = run
        if node is not None:
            self._debugger.run_to(self._goal(node))
        self._update_views()

    @request
    def stop(self) -> None:
        """Go back to the finished run."""
        if self._finished is not None:
            self.subject.run = self._finished
            self._active = self._finished = self._shown = None
            self.subject.changed()

    @request
    def move(self, how: str, node: str | None = None) -> None:
        debugger = self._debugger
        if how in _STEPS:
            getattr(debugger, how)()
            # A constant is drawn inside its reader, so stopping at one would show no move.
            while debugger.node and debugger.node.is_constant and debugger.reason == "step":
                debugger.step()
        elif how == "restart":
            debugger.restart()
        elif node is not None:
            debugger.run_to(self._goal(node))
        else:
            debugger.resume()
        self._update_views()

    @request
    def break_at(self, **where: str) -> None:
        self._debugger.break_at(**where)
        self._update_views()

    @request
    def clear(self, text: str) -> None:
        for point in self._debugger.breakpoints:
            if str(point) == text:
                self._debugger.clear(point)
        self._update_views()

    @request
    def override(
        self, key: str, text: str, index: Sequence[int] | None = None, confirmed: bool = False
    ) -> str | None:
        """Unless it is `confirmed`, a likely slip is not carried out, but described in the reply."""
        old = self._value_like(key, is_whole=index is None)
        new = _edited(old, text, index)
        if not confirmed and (doubt := _doubt(old, new, text)):
            return doubt
        self._debugger.override(key, new)
        self._update_views()
        return None

    @request
    def undo_override(self, key: str) -> None:
        self._debugger.undo_override(key)
        self._update_views()

    def catch_up(self) -> None:
        """Show where the debugger is now, whether the browser or Python code moved it."""
        if self._shown != self._position():
            self.subject.run = self._debugger.run
            self.subject.changed()

    @property
    def _debugger(self) -> Debugger:
        if self._active is None:
            raise OnnxscopeError("Nothing is being stepped through. Choose Step through first.")
        return self._active

    def _update_views(self) -> None:
        for controls in list(_OPEN):
            if controls._active is self._debugger:
                controls.catch_up()

    def _goal(self, id: str) -> str | Address:
        """In a loop, a node that has run in this iteration is gone back to, like any other."""
        node, here = self._debugger.graph.node(id), self._debugger.address
        at = here.iterations[: node.graph.loop_depth] if here else ()
        has_run = (
            len(at) == node.graph.loop_depth and self._debugger.run.status(node, at) != "not run"
        )
        return Address(id, at) if has_run else id

    def _value_like(self, key: str, *, is_whole: bool) -> Any:
        """Its value. For an iteration still to come, the latest gives the dtype and the shape."""
        debugger = self._debugger
        try:
            return debugger[key]
        except NotFoundError:
            id = debugger.graph.address(key).id
            if debugger.finished or not is_whole or not (seen := debugger.run.iterations(id)):
                raise
            return debugger[Address(id, seen[-1])]

    def _position(self) -> object:
        return self._debugger.run, self._debugger.breakpoints


def _edited(old: Any, text: str, index: Sequence[int] | None) -> Any:
    """One value fills the tensor, or sets the element at `index`; a list replaces the whole."""
    if not isinstance(old, np.ndarray):
        raise OnnxscopeError("Only a tensor can be edited here. Use `debugger.override`.")
    try:
        given = np.array(json.loads(text))
        if given.dtype.kind not in ("U" if old.dtype.kind == "O" else "biuf"):
            raise ValueError(text)
    except ValueError:
        example = '"text"' if old.dtype.kind == "O" else "0, 1.5, NaN or [[1, 2]]"
        raise OnnxscopeError(f"{text!r} is no value. Write JSON, such as {example}.") from None
    with np.errstate(all="ignore"):
        new = given.astype(old.dtype)
    if not is_float(old.dtype) and not np.array_equal(new, given):
        raise OnnxscopeError(f"{text} does not fit {old.dtype.name}.")
    if new.ndim and index is None:
        return new
    edited = old.copy()
    try:
        edited[tuple(index) if index else ...] = new
    except (IndexError, ValueError):
        place = f"{shape_text(index)} of a {shape_text(old.shape)} tensor"
        raise OnnxscopeError(f"{text} cannot be put at {place}.") from None
    return edited


def _doubt(old: Any, new: Any, text: str) -> str | None:
    if new.shape != old.shape:
        return f"This changes the shape from {shape_text(old.shape)} to {shape_text(new.shape)}."
    if not is_float(old.dtype):
        return None
    given = np.ravel(np.array(json.loads(text), np.float64))
    with np.errstate(all="ignore"):
        cast = given.astype(old.dtype).astype(np.float64)
    if not (lost := np.flatnonzero(np.isfinite(given) & ~np.isfinite(cast))).size:
        return None
    others = f" So will {count(lost.size - 1, 'other element')}." if lost.size > 1 else ""
    first = lost[0]
    return f"{number_text(given[first])} overflows {old.dtype.name}, and becomes {cast[first]}.{others}"


def _after_each_cell(controls: DebuggerControls) -> None:
    """A Debugger has no observers, so look at it whenever a cell has run."""
    if (shell := running_shell()) is None:
        return
    alive = weakref.ref(controls)

    def look(_result: object) -> None:
        if (found := alive()) is None:
            shell.events.unregister("post_run_cell", look)
        else:
            found.catch_up()

    shell.events.register("post_run_cell", look)
