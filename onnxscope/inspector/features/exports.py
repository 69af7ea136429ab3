"""The export menu's files: snapshots, offline pages, and one tensor as `.npy`."""

from typing import Any

import numpy as np

from onnxscope.graph import is_float
from onnxscope.inspector import arrays
from onnxscope.inspector.downloads import download, shared_stem
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.subject import Subject


class Exports(Feature):
    @request
    def snapshot(self, weights: bool, values: bool) -> dict[str, Any]:
        from onnxscope.inspector.sharing import snapshot_of
        from onnxscope.snapshots import write_snapshot

        shared = snapshot_of(self.subject, weights=weights, values=values)
        stem = shared_stem(shared.graph, weights=weights, values=values)
        return download(stem, ".onnxscope", lambda path: write_snapshot(shared, path))

    @request
    def page(self, weights: bool, values: bool) -> dict[str, Any]:
        from onnxscope.inspector.page import write_page
        from onnxscope.inspector.sharing import snapshot_of

        shared = self.subject
        if not (weights and values):
            shared = Subject([snapshot_of(shared, weights=weights, values=values)])
        stem = shared_stem(shared.graph, weights=weights, values=values)
        return download(stem, ".html", lambda path: write_page(shared, path))

    @request
    def tensor(self, key: str, item: int) -> dict[str, Any]:
        grid = arrays.as_grid(self.subject.read(key), item)
        array, stem = grid.array, f"{key}-item{item}" if grid.length else key
        if arrays.is_text(array):
            array = array.astype(str)  # Objects would need pickle to load.
        elif array.dtype.type.__module__ == "ml_dtypes":  # A wider dtype holds all of its values.
            array = array.astype(np.float32 if is_float(array.dtype) else np.int8)
            stem += f"-as-{array.dtype.name}"
        return download(stem, ".npy", lambda path: np.save(path, array, allow_pickle=False))
