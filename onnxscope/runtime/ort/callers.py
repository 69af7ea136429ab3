"""The line of a program that called onnxruntime."""

import linecache
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import FrameType

from onnxscope.findings import Location
from onnxscope.graph import is_installed

_PLUMBING = ("onnxruntime.capi.", "onnxscope.")
_STANDARD_LIBRARY = (sysconfig.get_path("stdlib"), "<frozen ")


def is_own_call(caller: FrameType) -> bool:
    """Whether onnxscope itself made the call, as it does to diagnose one."""
    return _module(caller).startswith("onnxscope.runtime.")


def frames_from(frame: FrameType | None) -> Iterator[tuple[FrameType, int]]:
    """A stack, innermost first, with each frame's line."""
    while frame:
        yield frame, frame.f_lineno
        frame = frame.f_back


def caller_location(stack: Iterable[tuple[FrameType, int]]) -> Location | None:
    """The innermost line of the user's own code, with that of the library which it called."""
    library = None
    for frame, line in stack:
        if _module(frame).startswith(_PLUMBING):
            continue
        if not _is_library(file := frame.f_code.co_filename):
            return Location(_cell_name(frame) or file, line, _code(file, line), library)
        library = library or Location(file, line, _code(file, line))
    return library


def _cell_name(frame: FrameType) -> str | None:
    """`In[4]`, as a traceback has it. A cell's file is named by a hash, and does not exist."""
    shell = frame.f_globals.get("get_ipython", lambda: None)()
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", None)
    named = name_of and name_of(frame.f_code.co_filename)
    return str(named[1]) if named else None


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


@lru_cache(4096)
def _is_library(file: str) -> bool:
    return is_installed(file) or file.startswith(_STANDARD_LIBRARY)


def _code(file: str, line: int) -> str | None:
    return linecache.getline(file, line).strip() or None
