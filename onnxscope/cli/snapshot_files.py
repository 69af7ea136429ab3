"""Lets a command take a snapshot where it takes a model."""

from typing import TYPE_CHECKING

from onnxscope.api import snapshot_at

if TYPE_CHECKING:
    from onnxscope.graph import Graph


def runnable_model(argument: str) -> "Graph | str":
    """The model that an argument names, or that is in the snapshot which it names."""
    snapshot = snapshot_at(argument)
    if snapshot is None:
        return argument
    from onnxscope.snapshots import require_weights

    require_weights(snapshot)
    return snapshot.graph
