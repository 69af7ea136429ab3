"""The entry points that choose between packages."""

import os
from pathlib import Path

from onnxscope.errors import OnnxscopeError


def save(results: object, path: str | os.PathLike[str], *, budget: int | str | None = None) -> Path:
    """Write a model, a result or a list of results as one offline page, and return its path.

    The page has statistics for every tensor. It holds values up to `budget` (by default "4MB"),
    those on a finding's path first, and says what it left out.

    >>> onnxscope.save([report, shapes], "bug.html")
    """
    from onnxscope.inspector.page import write_page
    from onnxscope.inspector.subject import Subject

    target = Path(path).expanduser()
    if target.suffix.lower() not in (".html", ".htm"):
        raise OnnxscopeError(f"Cannot tell what to write to {str(target)!r}. End it in .html.")
    write_page(Subject([results]), target, budget=budget)
    return target
