"""Class names for scores, and tokens for ids. The views themselves are in web/values/."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from onnxscope.errors import NotFoundError, OnnxscopeError
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.meanings import MOST_TOKENS, Naming
from onnxscope.inspector.rankings import top_classes
from onnxscope.inspector.recording import Recording
from onnxscope.inspector.subject import COMPARED, OWN_VALUES

_ROWS_AT_ONCE = 16  # web/values/top.js asks for the same pages.
# A page holds the top classes of the first and the last rows. Each row costs a sort.
_MOST_RECORDED_PAGES, _MOST_RECORDED_SCORES = 32, 4_000_000


class Names(Feature):
    @staticmethod
    def unpack(result: object) -> Iterable[object] | None:
        return () if isinstance(result, Naming) else None

    @request
    def tokens(self, key: str, source: str) -> dict[str, Any]:
        ids, meanings = self.subject.grid(key, source).array, self.subject.meanings
        if meanings.vocabulary is None or ids.size > MOST_TOKENS or ids.dtype.kind not in "iu":
            raise NotFoundError(f"{key!r} cannot be shown as tokens.")
        flat = ids.ravel().tolist()
        texts = [meanings.token_text(id) for id in flat]
        return {"shape": ids.shape, "ids": list(map(str, flat)), "texts": texts}

    @request
    def top(self, key: str, sources: Sequence[str], page: int) -> dict[str, Any]:
        """The top classes of one page of rows. Every axis but the last counts toward the row."""
        grids = [self.subject.grid(key, source) for source in sources]
        names, note = self.subject.meanings.class_names(key, grids[0])
        tables = [grid.array.reshape(-1, grid.array.shape[-1]) for grid in grids]
        rows = range(len(tables[0]))[page * _ROWS_AT_ONCE :][:_ROWS_AT_ONCE]
        return {"note": note, "rows": [top_classes([t[at] for t in tables], names) for at in rows]}

    def record(self, recording: Recording) -> None:
        subject, run = self.subject, self.subject.run
        if run is None or subject.hide_values or not recording.budget:
            return
        meanings, is_compared = subject.meanings, "comparison" in subject.features
        for id in meanings.token_tensors:
            if id in run and meanings.vocabulary:
                for source in (OWN_VALUES, *(COMPARED if is_compared else ())):
                    recording.add_request(self.tokens, key=id, source=source)
        for id in filter(run.__contains__, meanings.ranked_tensors):
            with suppress(OnnxscopeError):  # The page has the reason with the value.
                grid = subject.grid(id)
                meaning = meanings.of(id, grid, run)
                for page in _pages(grid.array.shape, meaning) if "top" in meaning else ():
                    recording.add_request(self.top, key=id, sources=[OWN_VALUES], page=page)
                    if is_compared:
                        recording.add_request(self.top, key=id, sources=COMPARED, page=page)


def _pages(shape: Sequence[int], meaning: dict[str, Any]) -> set[int]:
    pages = range(-(-math.prod(shape[:-1]) // _ROWS_AT_ONCE))
    if meaning.get("best") != "top":
        return {0}
    most = min(_MOST_RECORDED_PAGES, _MOST_RECORDED_SCORES // (_ROWS_AT_ONCE * shape[-1]))
    end_of_first = (shape[-2] - 1) // _ROWS_AT_ONCE if len(shape) > 1 else 0
    return {0, *pages[:most], end_of_first, pages[-1]}
