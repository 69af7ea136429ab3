"""Snapshots and their format, and minimal reproductions."""

from onnxscope.snapshots.loading import is_snapshot_path, load_snapshot
from onnxscope.snapshots.reproduction.extraction import Reproduction, extract
from onnxscope.snapshots.snapshot import Snapshot

__all__ = ["Reproduction", "Snapshot", "extract", "is_snapshot_path", "load_snapshot"]
