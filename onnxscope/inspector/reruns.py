"""Tells a widget when the last cell that showed it has been run again.

JupyterLab saves the state of every widget that the kernel has made, shown or not.
"""

import sys
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any


class _Cells:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._cells: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)

    def add(self, widget: Any) -> None:
        message = getattr(self._shell, "parent_header", None) or {}
        # Without a cell's id, nothing says when the output goes, so "" keeps it for good.
        self._cells.setdefault(widget, set()).add(message.get("metadata", {}).get("cellId", ""))

    def _before(self, info: Any) -> None:
        for cells in self._cells.values() if info.cell_id else ():
            cells.discard(info.cell_id)

    def _after(self, _result: object) -> None:
        for widget in [widget for widget, cells in self._cells.items() if not cells]:
            del self._cells[widget]
            widget.put_away()


_cells_of: Callable[[Any], _Cells] = cache(_Cells)


def running_shell() -> Any:
    """IPython's shell, or None outside it."""
    return sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None


def note_shown(widget: Any) -> None:
    """The running cell shows this widget. Its `put_away` is called once no cell does."""
    if (shell := running_shell()) is not None:
        _cells_of(shell).add(widget)
