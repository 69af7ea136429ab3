"""Hands a file that the kernel has made to the browser."""

import itertools
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from onnxscope.graph import Graph
from onnxscope.graph.io import temporary_folder

# A larger file would stall the notebook's connection, so it stays on the kernel's machine.
MOST_DOWNLOAD_BYTES = 64_000_000
_LONGEST_STEM = 120


def download(stem: str, suffix: str, write: Callable[[Path], object]) -> dict[str, Any]:
    """The file's `name` with its `data`; or if it is large, the `path` that it was put at."""
    safe = "".join(c if c.isalnum() or c in "-_.@" else "_" for c in stem)
    stem = safe[-_LONGEST_STEM:].strip("_.") or "model"
    with temporary_folder() as folder:
        path = folder / (stem + suffix)
        write(path)
        if path.stat().st_size <= MOST_DOWNLOAD_BYTES:
            return {"name": path.name, "data": path.read_bytes()}
        names = (f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
        target = next(Path.cwd() / name for name in names if not Path(name).exists())
        shutil.move(path, target)
        return {"name": target.name, "path": str(target)}


def shared_stem(graph: Graph, *, weights: bool, values: bool) -> str:
    """A file's name says what is in it, so that its owner can tell whether it is safe to send."""
    parts = [
        "with-weights" if weights else "no-weights",
        "with-values" if values else "no-values",
    ]
    return "-".join([Path(graph.name).stem, *parts])
