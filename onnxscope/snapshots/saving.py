"""Writes a snapshot, one value at a time. docs/snapshot-format.md describes the file."""

import io
import itertools
import json
import zlib
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from onnxscope.display import ProgressBar, size_text
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, Tensor
from onnxscope.graph.io import archive_model, replacing, same_model
from onnxscope.inputs import Names
from onnxscope.runtime import Run, Slot, parse_size
from onnxscope.runtime.ort import environment_of
from onnxscope.runtime.store import StoredSlot
from onnxscope.snapshots.archive import ArchiveWriter
from onnxscope.snapshots.calls import calls_document, slots_of_calls
from onnxscope.snapshots.loading import FORMAT, MANIFEST, MODEL, VERSION
from onnxscope.snapshots.runs import LeftOutSlot, run_environment
from onnxscope.snapshots.selection import fitted, full_bytes
from onnxscope.snapshots.snapshot import Snapshot, runs_of, slots_of
from onnxscope.snapshots.values import ValueWriter

# Sizes are reckoned before compression, so a snapshot that seems this much too large may fit.
_MAY_SHRINK_BY = 4
_SHARE_FOR_NAMES = 0.1  # Under a tight cap, a vocabulary must not crowd out the values.


def write_snapshot(snapshot: Snapshot, target: Path, *, max_size: int | str | None = None) -> None:
    """An earlier file stays as it was unless the whole snapshot is written."""
    cap = None if max_size is None else parse_size(max_size)
    with replacing(target) as file:
        if cap is None:
            _Writer(snapshot).write(file)
        else:
            _write_within(snapshot, file, cap)


def _write_within(snapshot: Snapshot, file: BinaryIO, cap: int) -> None:
    if full_bytes(snapshot) <= _MAY_SHRINK_BY * cap:
        _Writer(snapshot).write(file)
        if file.tell() <= cap:
            return
    if _names_bytes(snapshot.names) > cap * _SHARE_FOR_NAMES:
        snapshot = replace(snapshot, names=Names())
    bare = io.BytesIO()
    _Writer(*fitted(snapshot, 0)).write(bare)
    if bare.tell() > cap:
        raise OnnxscopeError(
            f"The snapshot cannot fit {size_text(cap)}: its graph and findings alone take "
            f"{size_text(bare.tell())}."
        )
    room = cap - bare.tell()
    while True:
        file.seek(0)
        file.truncate()
        _Writer(*fitted(snapshot, room)).write(file)
        if file.tell() <= cap:
            return
        room = max(0, min(room - 2 * (file.tell() - cap), room * 3 // 4))


def _names_bytes(names: Names) -> int:
    return len(zlib.compress(json.dumps([names.labels, names.tokens]).encode()))


class _Writer:
    def __init__(self, snapshot: Snapshot, weights: Collection[Tensor] | None = None) -> None:
        self._snapshot, self._weights = snapshot, weights
        self._rows: dict[int, dict[str, Any]] = {}  # By slot: one may have several addresses.
        self._models: dict[str, Graph] = {}
        self._weight_numbers = itertools.count()

    def write(self, file: BinaryIO) -> None:
        snapshot = self._snapshot
        parts = {
            "run": snapshot.run,
            "report": snapshot.report,
            "shapes": snapshot.shapes,
            "comparison": snapshot.comparison,
            "findings": snapshot.other_findings or None,
            "calls": snapshot.calls_report,
            "names": snapshot.names or None,
        }
        manifest: dict[str, Any] = {
            "format": FORMAT,
            "version": VERSION,
            "model": snapshot.graph.name,
            "note": snapshot.note,
            "environment": dict(snapshot.saved_with or environment_of(None)),
            "parts": [name for name, part in parts.items() if part is not None],
        }
        if snapshot.calls_left_out:
            manifest["calls_left_out"] = snapshot.calls_left_out
        with ArchiveWriter(file) as archive:
            archive.add_json(MANIFEST, manifest, indent=2)
            self._write_model(archive, snapshot.graph)
            self._write_values(archive)
            for name in manifest["parts"]:
                archive.add_json(f"{name}.json", self._document(archive, name, parts[name]))

    def _write_model(self, archive: ArchiveWriter, graph: Graph) -> str:
        """Its entry. Sessions with different options may share one model."""

        def add_weight(data: memoryview) -> str:
            name = f"weights/{next(self._weight_numbers)}.bin"
            archive.add(name, data)
            return name

        for entry, written in self._models.items():
            if same_model(graph, written):
                return entry
        entry = f"models/{len(self._models)}.onnx" if self._models else MODEL
        archive.add(entry, archive_model(graph, add_weight, self._weights))
        self._models[entry] = graph
        return entry

    def _write_values(self, archive: ArchiveWriter) -> None:
        snapshot = self._snapshot
        values = ValueWriter(archive, expect_repeats=snapshot.comparison is not None)
        slots = [
            *(slot for _, _, slot in slots_of(snapshot)),
            *slots_of_calls(snapshot.calls_report),
        ]
        progress = next((run.options.progress for run in runs_of(snapshot)), None)
        with ProgressBar("Saving", len(slots), enabled=progress and None) as bar:
            for bar.done, slot in enumerate(slots):
                if id(slot) not in self._rows:
                    self._rows[id(slot)] = self._write_value(values, slot)

    def _write_value(self, values: ValueWriter, slot: Slot) -> dict[str, Any]:
        row: dict[str, Any] = {"type": slot.type.to_dict()}
        if isinstance(slot, LeftOutSlot):
            return row | {"left_out": slot.reason}
        if not slot.available:
            return row | {"left_out": "selection"}
        # A reference's constant is stored in another model.
        if isinstance(slot, StoredSlot) and slot.tensor.graph.index is self._snapshot.graph.index:
            return row | {"stored": slot.tensor.id}
        return row | {"entry": values.add(slot.read(), slot.type)}

    def _document(self, archive: ArchiveWriter, name: str, part: Any) -> Any:
        if name == "calls":
            add_model = partial(self._write_model, archive)
            return calls_document(part, self._snapshot.run, add_model, lambda s: self._rows[id(s)])
        if name == "run":
            return self._run(part)
        if name == "names":
            return {"labels": part.labels, "tokens": part.tokens}
        if name == "findings":
            return [finding.to_dict() for finding in part]
        if name != "comparison":
            return part.to_dict()
        return {
            "result": part.to_dict(),
            "run": None if part.run is self._snapshot.run else self._run(part.run),
            "references": {key: self._rows[id(slot)] for key, slot in part.reference_slots.items()},
        }

    def _run(self, run: Run) -> dict[str, Any]:
        return {
            "environment": dict(run_environment(run)),
            "failures": [failure.to_dict() for failure in run.failures],
            "overridden": list(run.overridden),
            "paused_at": run.paused_at,
            "given": {name: self._rows[id(slot)] for name, slot in run.given.items()},
            "values": [
                {"id": at.id, **({"iterations": at.iterations} if at.iterations else {})}
                | self._rows[id(slot)]
                for at, slot in run.slots.items()
            ],
            "shifted": {name: self._rows[id(slot)] for name, slot in run.shifted.items()},
        }
