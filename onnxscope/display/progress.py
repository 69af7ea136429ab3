"""A progress bar that appears only once a job has turned out to be long."""

import sys
import threading
from types import TracebackType
from typing import Any

from onnxscope.display.text import printable

QUIET_SECONDS = 2.0
_only_bar = threading.Lock()


class ProgressBar:
    """Shows `done` of `total` on standard error, or in a notebook's cell.

    `enabled` None means: in a terminal or a notebook, after `QUIET_SECONDS`. While one bar shows,
    those of the jobs inside it stay hidden.
    """

    def __init__(self, title: str, total: int | None, *, enabled: bool | None = None) -> None:
        self.done = 0
        self.note = ""
        self._title, self._total = title, total
        self._wanted = enabled if enabled is not None else _someone_is_watching()
        self._delay = 0.0 if enabled else QUIET_SECONDS
        self._finished = threading.Event()
        # A thread draws, so that the bar also appears during one long native call.
        self._painter = threading.Thread(target=self._paint, daemon=True)

    def __enter__(self) -> "ProgressBar":
        self._wanted = self._wanted and _only_bar.acquire(blocking=False)
        if self._wanted:
            self._painter.start()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._wanted:
            self._finished.set()
            _only_bar.release()
            self._painter.join()

    def _paint(self) -> None:
        if self._delay and self._finished.wait(self._delay):
            return
        with _rich_bar() as bar:
            task = bar.add_task(self._title, total=self._total, note="")
            while True:
                finished = self._finished.wait(0.2)
                bar.update(task, completed=self.done, note=printable(self.note), refresh=True)
                if finished:
                    return


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _rich_bar() -> Any:
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        auto_refresh=False,
        transient=console.is_terminal or console.is_jupyter,
        redirect_stdout=False,
        redirect_stderr=False,
    )
