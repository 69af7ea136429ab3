"""What the offline page answers from, in place of Python."""

import base64
import json
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.errors import OnnxscopeError
from onnxscope.inspector import arrays
from onnxscope.inspector.channels import MOST_CHANNELS, channel_figures, planes
from onnxscope.inspector.packing import split_buffers
from onnxscope.inspector.pictures import FULL_PICTURE_CELLS, pictures_of
from onnxscope.inspector.subject import DIFFERENCE, OWN_VALUES, Subject, error_text

# The budget goes to these in turn. All but the last get a reduced picture if they do not fit.
IN_SUMMARY, ON_PATH, AT_ENDS, ORDINARY = -1, 0, 1, 2
_SMALL_BYTES = 64
_MODEST_BYTES = 2048
_PICTURE_BYTES = 100_000  # About one slice of a value, its reference and their difference.
_MOST_PICTURES = 4
_ALIGNMENT = 8
_MOST_PREVIEW_CELLS = 200_000  # A photo of 256 by 256, or 64 channels of 56 by 56.
_LEAST_PREVIEW_SIDE = 7

Entry = dict[str, Any]


@dataclass(frozen=True, slots=True)
class _Wanted:
    key: str
    sources: tuple[str, ...]
    guide: str | None = None
    focus: tuple[int, ...] | None = None


class Recording:
    """Replies to requests, the statistics of every value added, and values within a budget."""

    def __init__(self, subject: Subject, budget: int) -> None:
        self.subject, self.budget = subject, budget
        self.replies: dict[str, Any] = {}
        self.values: dict[str, dict[str, Any]] = {}
        self.data = bytearray()
        self.kept = self.pictured = self.left_out = self.left_out_bytes = 0
        self._wanted: dict[_Wanted, int] = {}
        self._small: dict[tuple[Any, ...], Entry] = {}
        self._entries: dict[tuple[str, str, int], tuple[Entry, int]] = {}
        self._waiting: Counter[int] = Counter()

    def add_request(self, method: Callable[..., Any], **arguments: Any) -> None:
        """Call a feature's request now. The page replies to just these arguments."""
        try:
            reply = {"result": split_buffers(method(**arguments), _as_base64)}
        except OnnxscopeError as error:
            reply = {"error": str(error)}
        name = f"{method.__self__.name}.{method.__name__}"  # type: ignore[attr-defined]
        spelled = json.dumps(sorted(arguments.items()), separators=(",", ":"), ensure_ascii=False)
        self.replies[name + spelled] = reply

    def add_value(self, key: str, source: str = OWN_VALUES, *, priority: int = ORDINARY) -> None:
        """Ask for a value. The budget goes to the lowest priority first."""
        self.add_together(key, [source], priority=priority)

    def add_together(
        self,
        key: str,
        sources: Sequence[str],
        *,
        guide: str | None = None,
        focus: Sequence[int] | None = None,
        priority: int = ORDINARY,
    ) -> None:
        """Ask for values that are shown side by side, and so are kept or reduced as one.

        Their pictures show the elements at which the source `guide` is largest, and those around
        `focus` in full.
        """
        wanted = _Wanted(key, tuple(sources), guide, None if focus is None else tuple(focus))
        self._wanted[wanted] = min(priority, self._wanted.get(wanted, priority))

    def finish(self) -> None:
        """Read the values. Within a priority they keep their order, which replays least."""
        self._waiting = Counter(self._wanted.values())
        for wanted, priority in sorted(self._wanted.items(), key=lambda entry: entry[1]):
            self._waiting[priority] -= 1
            self._record(wanted, priority)
        for entry, size in self._entries.values():
            if "stored" in entry:
                self.kept += 1
            elif "pictures" in entry:
                self.pictured += 1
            else:
                self.left_out += 1
                self.left_out_bytes += size

    def _record(self, wanted: _Wanted, priority: int) -> None:
        items: dict[str, list[arrays.Grid]] = {}
        for source in wanted.sources:
            try:
                items[source] = self.subject.grids(wanted.key, source)
            except OnnxscopeError as error:
                self.values.setdefault(source, {})[wanted.key] = error_text(error)
        for source, grids in items.items():
            self.values.setdefault(source, {})[wanted.key] = [
                self._entry((source, wanted.key, at), grid) for at, grid in enumerate(grids)
            ]
        for at in range(max(map(len, items.values()), default=0)):
            parts = {
                source: (self._entries[source, wanted.key, at][0], grids[at])
                for source, grids in items.items()
                if at < len(grids)
            }
            if not self._keep(list(parts.values()), priority) and priority < ORDINARY:
                self._draw(wanted, parts, priority)

    def _entry(self, name: tuple[str, str, int], grid: arrays.Grid) -> Entry:
        if name in self._entries:
            return self._entries[name][0]
        array, entry = grid.array, Entry()
        source, key, _ = name
        meaning = self.subject.meaning(grid, key, source)
        is_small = array.nbytes <= _SMALL_BYTES and not arrays.is_text(array)
        if is_small and not (grid.labels or grid.length):
            # An export has thousands of copies of a few small constants.
            content = (array.dtype, array.shape, array.tobytes(), grid.fill, repr(meaning))
            entry = self._small.setdefault(content, entry)
        if not entry:
            entry["summary"] = split_buffers(arrays.summarize(grid) | meaning, _as_base64)
        self._entries[name] = entry, array.nbytes
        return entry

    def _keep(self, parts: list[tuple[Entry, arrays.Grid]], priority: int) -> bool:
        """Store them all in full, or none."""
        missing = [(entry, grid.array) for entry, grid in parts if "stored" not in entry]
        room, size = self.budget - len(self.data), sum(array.nbytes for _, array in missing)
        if size > _MODEST_BYTES and priority == ORDINARY:
            # Large values must not crowd out the many small ones.
            room = min(room - self.budget // 5, self.budget // 4)
        elif size > _MODEST_BYTES:
            later = sum(number for rank, number in self._waiting.items() if rank < ORDINARY)
            room -= min(self.budget // 4, later * _PICTURE_BYTES)
        if size > room and missing:
            return False
        encoded = [(entry, _encoded(array)) for entry, array in missing]
        if missing and sum(len(data) for _, (data, _) in encoded) > room:
            return False
        for entry, content in encoded:
            entry["stored"] = self._store(*content)
        return True

    def _draw(
        self, wanted: _Wanted, parts: dict[str, tuple[Entry, arrays.Grid]], priority: int
    ) -> None:
        guide = wanted.guide if wanted.guide in parts else None
        entry, leader = parts[guide] if guide else next(iter(parts.values()))
        grids = [grid for _, grid in parts.values()]
        if "pictures" in entry or "extreme" not in entry["summary"]:
            return
        if any(grid.array.shape != leader.array.shape for grid in grids):
            return
        place = np.min_scalar_type(max(leader.array.shape, default=1))
        cell_bytes = 2 * place.itemsize + sum(max(4, grid.array.itemsize) for grid in grids)
        # Half of the room is shared among those that wait at this priority, or among the next few.
        share = (self.budget - len(self.data)) // 2 // min(1 + self._waiting[priority], 6)
        cells = min(share // cell_bytes, _MOST_PICTURES * FULL_PICTURE_CELLS)
        focus = wanted.focus or entry["summary"]["extreme"]
        # The plain heatmap's first slice comes before a preview, and its other slices after.
        before = len(self.data)
        self._preview(wanted.key, parts, focus, share - FULL_PICTURE_CELLS * cell_bytes)
        cells = min(cells, (share - (len(self.data) - before)) // cell_bytes)
        for picture in pictures_of(leader, focus, cells, 0.0 if guide else None):
            tile = picture.tile
            common = {
                "axes": picture.axes,
                "index": picture.index,
                "window": picture.window,
                "shape": tile.values.shape,
                "steps": tile.steps,
                "guide": guide,
                "rows": self._store(*_encoded(tile.rows.astype(place))),
                "columns": self._store(*_encoded(tile.columns.astype(place))),
            }
            for entry, grid in parts.values():
                cut = arrays.plane(grid.array, *picture.axes, picture.index)
                values = self._store(*_encoded(cut[tile.rows, tile.columns]))
                entry.setdefault("pictures", []).append({**common, "values": values})
        for entry, grid in parts.values():
            if "pictures" in entry and (ends := entry["summary"].get("range")):
                counted = arrays.histogram(grid.array, *map(float, ends), fill=grid.fill)
                entry["histogram"] = split_buffers(counted, _as_base64)

    def _preview(
        self, key: str, parts: dict[str, tuple[Entry, arrays.Grid]], index: Sequence[int], room: int
    ) -> None:
        """Keep one slice of an image or of a grid of channels, reduced to fit the room."""
        grids = [grid for _, grid in parts.values()]
        meaning = self.subject.meaning(grids[0], key, OWN_VALUES).get("meaning", {})
        if (best := meaning.get("best")) not in ("image", "grid"):
            return
        axes = meaning["image"] if best == "image" else meaning["grid"]["axes"]
        count, *sides = (grids[0].array.shape[axis] for axis in axes)
        cells = min(_MOST_PREVIEW_CELLS, room // sum(max(4, g.array.itemsize) for g in grids))
        # Each channel's figures take the room of 14 cells.
        side = math.isqrt(max(0, cells // count - 14))
        if side < min(_LEAST_PREVIEW_SIDE, max(sides)) or count > MOST_CHANNELS:
            return
        guide = parts[DIFFERENCE][1] if best == "grid" and DIFFERENCE in parts else None
        for source, (entry, grid) in parts.items():
            is_photo = best == "image" and source != DIFFERENCE
            found = planes(grid, axes, index, side, is_photo=is_photo, guide=guide)
            arrays_of = {**channel_figures(grid, axes[0]), "values": found.pop("values")}
            arrays_of["energy"] = found.pop("energy")
            stored = {name: self._store(*_encoded(array)) for name, array in arrays_of.items()}
            entry["preview"] = {**found, "axes": axes, "index": index, "stored": stored}

    def _store(self, data: bytes, dtype: str) -> dict[str, Any]:
        place = {"offset": len(self.data), "bytes": len(data), "dtype": dtype}
        self.data += data + bytes(-len(data) % _ALIGNMENT)
        return place


def _encoded(array: arrays.Array) -> tuple[bytes, str]:
    if arrays.is_text(array):
        return json.dumps(list(map(str, array.ravel()))).encode(), "string"
    numbers = arrays.as_numbers(array)
    return numbers.astype(numbers.dtype.newbyteorder("<"), copy=False).tobytes(), numbers.dtype.name


def _as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
