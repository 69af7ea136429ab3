"""What the offline page answers from, in place of Python."""

import base64
import json
from collections.abc import Callable
from typing import Any

from onnxscope.errors import OnnxscopeError
from onnxscope.inspector import arrays
from onnxscope.inspector.packing import split_buffers
from onnxscope.inspector.subject import OWN_VALUES, Subject, error_text

_ORDINARY = 2
_SMALL_BYTES = 64
_MODEST_BYTES = 2048
_ALIGNMENT = 8


class Recording:
    """Replies to requests, the statistics of every value added, and values within a budget."""

    def __init__(self, subject: Subject, budget: int) -> None:
        self.subject, self.budget = subject, budget
        self.replies: dict[str, Any] = {}
        self.values: dict[str, dict[str, Any]] = {}
        self.data = bytearray()
        self.kept = self.left_out = self.left_out_bytes = 0
        self._wanted: dict[tuple[str, str], int] = {}
        self._small: dict[tuple[Any, ...], dict[str, Any]] = {}

    def add_request(self, method: Callable[..., Any], **arguments: Any) -> None:
        """Call a feature's request now. The page replies to just these arguments."""
        try:
            reply = {"result": split_buffers(method(**arguments), _as_base64)}
        except OnnxscopeError as error:
            reply = {"error": str(error)}
        name = f"{method.__self__.name}.{method.__name__}"  # type: ignore[attr-defined]
        spelt = json.dumps(sorted(arguments.items()), separators=(",", ":"), ensure_ascii=False)
        self.replies[name + spelt] = reply

    def add_value(self, key: str, source: str = OWN_VALUES, *, priority: int = _ORDINARY) -> None:
        """Ask for a value. The budget goes to priority 0 (on a finding's path) first."""
        self._wanted[source, key] = min(priority, self._wanted.get((source, key), priority))

    def finish(self) -> None:
        """Read each value once. Within a priority they keep their order, which replays least."""
        for (source, key), priority in sorted(self._wanted.items(), key=lambda entry: entry[1]):
            try:
                value = self.subject.read(key, source)
                length = arrays.as_grid(value).length or 1
                items = [self._entry(arrays.as_grid(value, at), priority) for at in range(length)]
                self.values.setdefault(source, {})[key] = items
            except OnnxscopeError as error:
                self.values.setdefault(source, {})[key] = error_text(error)

    def _entry(self, grid: arrays.Grid, priority: int) -> dict[str, Any]:
        array = grid.array
        is_small = array.nbytes <= _SMALL_BYTES and not arrays.is_text(array)
        if not is_small or grid.labels or grid.length:
            return self._new_entry(grid, priority)
        # An export has thousands of copies of a few small constants.
        content = (array.dtype, array.shape, array.tobytes())
        if content not in self._small:
            self._small[content] = self._new_entry(grid, priority)
        else:
            self._count(self._small[content], array.nbytes)
        return self._small[content]

    def _new_entry(self, grid: arrays.Grid, priority: int) -> dict[str, Any]:
        array = grid.array
        entry = {"summary": split_buffers(arrays.summarize(grid), _as_base64)}
        room = self.budget - len(self.data)
        if priority and array.nbytes > _MODEST_BYTES:
            # Outside a finding's path, large values must not crowd out the many small ones.
            room = min(room - self.budget // 5, self.budget // 4)
        if array.size <= room:
            if arrays.is_text(array):
                data, dtype = json.dumps(list(map(str, array.ravel()))).encode(), "string"
            else:
                numbers = arrays.as_numbers(array)
                data = numbers.astype(numbers.dtype.newbyteorder("<"), copy=False).tobytes()
                dtype = numbers.dtype.name
            if len(data) <= room:
                entry["stored"] = {"offset": len(self.data), "bytes": len(data), "dtype": dtype}
                self.data += data + bytes(-len(data) % _ALIGNMENT)
        self._count(entry, array.nbytes)
        return entry

    def _count(self, entry: dict[str, Any], size: int) -> None:
        if "stored" in entry:
            self.kept += 1
        else:
            self.left_out += 1
            self.left_out_bytes += size


def _as_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
