"""Lets a command take a snapshot where it takes a model."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxscope.snapshots import Snapshot


def snapshot_at(argument: str) -> "Snapshot | None":
    """The snapshot that an argument names, if it names one."""
    if Path(argument).suffix.lower() == ".onnx":  # The usual case imports nothing.
        return None
    from onnxscope.snapshots import is_snapshot_path, load_snapshot

    return load_snapshot(argument) if is_snapshot_path(argument) else None
