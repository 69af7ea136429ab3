"""A Debugger's controls: moves, breakpoints and overrides."""

import json
import sys
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.display import shape_text
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import is_float
from onnxscope.inspector.feature import Feature, request
from onnxscope.runtime import Debugger

_STEPS = ("step", "step_into", "step_out")


class DebuggerControls(Feature):
    _debugger: Debugger
    _shown: object = None

    def applies(self) -> bool:
        found = self.subject.first(Debugger)
        if found is not None:
            self._debugger = found
            _after_each_cell(self)
        return found is not None

    def state(self) -> Any:
        debugger = self._debugger
        self._shown = self._position()
        points = [{"text": str(p), "node": p.node and p.node.id} for p in debugger.breakpoints]
        has_failed = debugger.has_run and any(
            f.node is debugger.node for f in debugger.run.failures
        )
        return {**debugger.to_dict(), "breakpoints": points, "has_failed": has_failed}

    @request
    def move(self, how: str, node: str | None = None) -> None:
        debugger = self._debugger
        if how in _STEPS:
            getattr(debugger, how)()
            # A constant is drawn inside its reader, so stopping at one would show no move.
            while debugger.node and debugger.node.is_constant and debugger.reason == "step":
                debugger.step()
        elif node is not None:
            debugger.run_to(node)
        else:
            debugger.resume()
        self.catch_up()

    @request
    def break_at(self, **where: str) -> None:
        self._debugger.break_at(**where)
        self.catch_up()

    @request
    def clear(self, text: str) -> None:
        for point in self._debugger.breakpoints:
            if str(point) == text:
                self._debugger.clear(point)
        self.catch_up()

    @request
    def override(self, key: str, text: str, index: Sequence[int] | None = None) -> None:
        self._debugger.override(key, _edited(self._debugger[key], text, index))
        self.catch_up()

    def catch_up(self) -> None:
        """Show where the debugger is now, whether the browser or Python code moved it."""
        if self._shown != self._position():
            self.subject.run = self._debugger.run
            self.subject.changed()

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


def _after_each_cell(controls: DebuggerControls) -> None:
    """A Debugger has no observers, so look at it whenever a cell has run."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell is None:
        return
    alive = weakref.ref(controls)

    def look(_result: object) -> None:
        if (found := alive()) is None:
            shell.events.unregister("post_run_cell", look)
        else:
            found.catch_up()

    shell.events.register("post_run_cell", look)
