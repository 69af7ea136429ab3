"""Opens a snapshot. docs/snapshot-format.md describes the file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from onnxscope.comparison import Comparison
from onnxscope.diagnosis import CallsReport, Report
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding
from onnxscope.graph import Address, Graph, ValueType
from onnxscope.graph.io import open_archived, user_path
from onnxscope.inputs import Names
from onnxscope.runtime import Run, Slot
from onnxscope.runtime.store import StoredSlot
from onnxscope.shapes import Shapes
from onnxscope.snapshots.archive import Archive, SnapshotError
from onnxscope.snapshots.calls import read_calls
from onnxscope.snapshots.runs import LeftOutSlot, SavedRun
from onnxscope.snapshots.snapshot import Snapshot
from onnxscope.snapshots.values import ValueReader

FORMAT = "onnxscope-snapshot"
VERSION = 1
MANIFEST, MODEL = "manifest.json", "model.onnx"
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, OnnxscopeError)


def load_snapshot(path: str | os.PathLike[str]) -> Snapshot:
    """Open what `save` wrote. It needs no other file, runs nothing, and reads values on demand.

    Args:
        path: A `.onnxscope` file.

    Returns:
        The snapshot. A file that is damaged, past the format's limits or of a later version raises
        OnnxscopeError.

    >>> from onnxscope import example
    >>> onnxscope.save(onnxscope.diagnose(example("cnn.onnx")), "bug.onnxscope")
    >>> onnxscope.load_snapshot("bug.onnxscope").report.ok
    True
    """
    if not isinstance(path, str | os.PathLike):
        raise SnapshotError(f"A snapshot is loaded from a path, not from {type(path).__name__}.")
    archive, file = Archive(user_path(path)), user_path(path).absolute()
    manifest = _manifest(archive)
    if archive.is_small:  # It is in memory already, so damage can be reported at once.
        for entry in archive.entries.values():
            entry.read()
    try:
        snapshot = _Reader(archive, manifest).snapshot()
        # A field of the wrong type must show here, and not in whatever prints it later.
        parts = (
            snapshot.run,
            snapshot.report,
            snapshot.shapes,
            snapshot.comparison,
            snapshot.calls_report,
            snapshot.generation,
        )
        for described in (snapshot, *parts, *snapshot.findings):
            str(described)
    except SnapshotError:
        raise
    except _MALFORMED as error:
        why = str(error) if isinstance(error, OnnxscopeError | ValueError) else repr(error)
        raise archive.damaged(why.rstrip(".")[:300]) from error
    snapshot.graph.weights.snapshot_path = file
    snapshot.graph.weights.files_read.add(file)
    return snapshot


def _manifest(archive: Archive) -> Mapping[str, Any]:
    manifest = archive.read_json(MANIFEST) if MANIFEST in archive.entries else None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise SnapshotError(f"{archive.name} is a zip archive, but not an onnxscope snapshot.")
    version = manifest.get("version")
    if type(version) is not int or version < 1:
        raise archive.damaged("it has no version")
    if version > VERSION:
        raise SnapshotError(
            f"{archive.name} is a snapshot of the newer version {version}, and this onnxscope "
            f"reads up to version {VERSION}. Upgrade onnxscope."
        )
    return manifest


class _Reader:
    def __init__(self, archive: Archive, manifest: Mapping[str, Any]) -> None:
        self._archive, self._manifest = archive, manifest
        self._values = ValueReader(archive)
        self._graphs: dict[str, Graph] = {}
        self._graph = self._model(MODEL, _text(manifest["model"]))

    def snapshot(self) -> Snapshot:
        run, report, shapes, findings = map(self._part, ("run", "report", "shapes", "findings"))
        run = None if run is None else self._run(run)
        if report is not None and run is None:
            raise ValueError("it has a report, but no run")
        note = self._manifest["note"]
        report = None if report is None or run is None else Report.from_dict(report, run)
        return Snapshot(
            graph=self._graph,
            run=run,
            report=report,
            shapes=None if shapes is None else Shapes.from_dict(shapes, self._graph),
            comparison=self._comparison(run),
            other_findings=tuple(map(Finding.from_dict, findings or ())),
            calls_report=self._calls(report),
            calls_left_out=int(self._manifest.get("calls_left_out", 0)),
            note=None if note is None else _text(note),
            saved_with=dict(self._manifest["environment"]),
            names=self._names(),
        )

    def _names(self) -> Names:
        document = self._part("names") or {}
        lists = (document.get(kind) for kind in ("labels", "tokens"))
        return Names(*(tuple(map(_text, names)) if names else None for names in lists))

    def _model(self, entry: str, name: str) -> Graph:
        if entry not in self._graphs:
            model = self._archive.entry(entry).read().tobytes()
            self._graphs[entry] = open_archived(model, self._archive.entries, name)
        return self._graphs[entry]

    def _calls(self, report: Report | None) -> CallsReport | None:
        document = self._part("calls")
        return None if document is None else read_calls(document, report, self._model, self._slot)

    def _part(self, name: str) -> Any:
        is_listed = name in self._manifest["parts"]
        return self._archive.read_json(f"{name}.json") if is_listed else None

    def _comparison(self, run: Run | None) -> Comparison | None:
        document = self._part("comparison")
        if document is None:
            return None
        own = run if document["run"] is None else self._run(document["run"])
        if own is None:
            raise ValueError("it has a comparison, but no run")
        return Comparison.from_dict(document["result"], own, self._named(document["references"]))

    def _run(self, document: Mapping[str, Any]) -> Run:
        slots = {}
        for row in document["values"]:
            id = self._graph.all_tensors[row["id"]].id
            address = Address(id, tuple(map(int, row.get("iterations", ()))))
            slots[address] = self._slot(str(address), row)
        paused_at = document.get("paused_at")
        return SavedRun(
            self._graph,
            slots,
            given=self._named(document["given"]),
            shifted=self._named(document["shifted"]),
            failures=document["failures"],
            environment=dict(document["environment"]),
            overridden=list(map(_text, document.get("overridden", ()))),
            paused_at=None if paused_at is None else _text(paused_at),
        )

    def _named(self, rows: Mapping[str, Any]) -> dict[str, Slot]:
        return {name: self._slot(name, row) for name, row in rows.items()}

    def _slot(self, name: str, row: Mapping[str, Any]) -> Slot:
        if "stored" in row:
            return StoredSlot(self._graph.all_tensors[row["stored"]])
        type = ValueType.from_dict(row["type"])
        hash(type)
        if "left_out" in row:
            return LeftOutSlot(name, type, _text(row["left_out"]))
        return self._values.slot(_text(row["entry"]), type)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(f"it has a {type(value).__name__} where text belongs")
    return value
