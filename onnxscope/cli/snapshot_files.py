"""Lets a command take a snapshot where it takes a model."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onnxscope.graph import Graph
    from onnxscope.snapshots import Snapshot


def snapshot_at(argument: str) -> "Snapshot | None":
    """The snapshot that an argument names, if it names one."""
    if Path(argument).suffix.lower() == ".onnx":  # The usual case imports nothing.
        return None
    from onnxscope.snapshots import is_snapshot_path, load_snapshot

    return load_snapshot(argument) if is_snapshot_path(argument) else None


def runnable_model(argument: str) -> "Graph | str":
    """The model that an argument names, or that is in the snapshot which it names."""
    snapshot = snapshot_at(argument)
    if snapshot is None:
        return argument
    from onnxscope.snapshots.snapshot import require_weights

    require_weights(snapshot)
    return snapshot.graph
