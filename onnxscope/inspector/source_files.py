"""Reads the lines around a node's source line from the user's own copy of that file.

The path comes from the model, which may be a stranger's. So a file is shown only if it is Python
source that matches what the model recorded, and only on the screen of a live inspector.
"""

import ast
import tokenize
from pathlib import Path

from onnxscope.graph import Excerpt, SourceLine

_LINES_AROUND = 4
_LARGEST_FILE = 2_000_000  # The longest modeling file of transformers has about 0.3 MB.
_LONGEST_LINE = 240


def excerpt_on_disk(frame: SourceLine) -> Excerpt | None:
    """The lines around a frame's, within its function. None unless the file matches the frame."""
    lines = _python_source(frame.file)
    if not 0 < frame.line <= len(lines):
        return None
    if frame.code and lines[frame.line - 1].strip() != frame.code:
        return None
    try:
        tree = ast.parse("\n".join(lines))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef) and function.name == frame.function:
            start, end = function.lineno, function.end_lineno or function.lineno
            if start <= frame.line <= end:
                first = max(start, frame.line - _LINES_AROUND)
                shown = lines[first - 1 : min(end, frame.line + _LINES_AROUND)]
                return Excerpt(first, tuple(line[:_LONGEST_LINE] for line in shown))
    return None


def _python_source(name: str) -> list[str]:
    # Merely looking at a path such as \\host\share makes Windows log in to that host.
    is_remote = name.replace("\\", "/").startswith(("//", "/??/"))
    if is_remote or not name.endswith(".py") or not Path(name).is_absolute():
        return []
    try:
        path = Path(name).resolve()
        if path.suffix != ".py" or not path.is_file() or path.stat().st_size > _LARGEST_FILE:
            return []
        with tokenize.open(path) as file:
            return file.read().split("\n")
    except (OSError, ValueError, SyntaxError, RuntimeError):
        return []
