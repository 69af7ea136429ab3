"""Statistics, tiles and histograms of any tensor or weight."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from onnxscope.graph import Address
from onnxscope.inspector import arrays
from onnxscope.inspector.channels import channel_figures, planes
from onnxscope.inspector.feature import Feature, request
from onnxscope.inspector.packing import plotly_source
from onnxscope.inspector.recording import AT_ENDS, ON_PATH, Recording
from onnxscope.inspector.subject import OWN_VALUES


class Values(Feature):
    @request
    def plotly(self) -> bytes:
        return plotly_source()

    @request
    def iterations(self, id: str) -> list[tuple[int, ...]]:
        run = self.subject.run
        return [] if run is None else list(run.iterations(id))

    @request
    def summary(self, key: str, source: str = OWN_VALUES, item: int = 0) -> dict[str, Any]:
        grid = self.subject.grid(key, source, item)
        return arrays.summarize(grid) | self.subject.meaning(grid, key, source)

    @request
    def histogram(self, key: str, source: str, item: int, low: float, high: float) -> Any:
        grid = self.subject.grid(key, source, item)
        return arrays.histogram(grid.array, low, high, fill=grid.fill)

    @request
    def tile(
        self,
        key: str,
        source: str,
        item: int,
        rows: int | None,
        columns: int | None,
        index: Sequence[int],
        window: Sequence[int],
        most: Sequence[int],
        guide: str | None = None,
    ) -> dict[str, Any]:
        """With `guide`, each cell shows the element at which that source is largest."""
        grid = self.subject.grid(key, source, item)
        cut = arrays.plane(grid.array, rows, columns, index)
        if guide is None:
            tile = arrays.tile(cut, window, most, fill=grid.fill)
        else:
            leader = grid if guide == source else self.subject.grid(key, guide, item)
            leading = arrays.plane(leader.array, rows, columns, index)
            tile = arrays.guided_tile(cut, leading, window, most)
        flat = tile.values.ravel()
        return {
            "shape": tile.values.shape,
            "steps": tile.steps,
            "corner": (window[0], window[2]),
            "guide": guide,
            "rows": tile.rows.astype(np.int32),
            "columns": tile.columns.astype(np.int32),
            "values": flat.tolist() if arrays.is_text(flat) else arrays.as_numbers(flat),
        }

    @request
    def planes(
        self,
        key: str,
        source: str,
        item: int,
        axes: Sequence[int],
        index: Sequence[int],
        side: int,
        isPhoto: bool,
        guide: str | None = None,
    ) -> dict[str, Any]:
        grid = self.subject.grid(key, source, item)
        leader = self.subject.grid(key, guide, item) if guide and guide != source else None
        return planes(grid, axes, index, side, is_photo=isPhoto, guide=leader)

    @request
    def channels(self, key: str, source: str, item: int, axis: int) -> dict[str, Any]:
        return channel_figures(self.subject.grid(key, source, item), axis)

    def record(self, recording: Recording) -> None:
        graph, run = self.subject.graph, self.subject.run
        for key in dict.fromkeys(self._around_findings()):
            recording.add_value(key, priority=ON_PATH)
        for tensor in (*graph.inputs, *graph.outputs) if run is not None else ():
            recording.add_value(tensor.id, priority=AT_ENDS)
        for key in run or ():
            recording.add_value(key)
        for tensor in graph.all_tensors.values():
            if tensor.origin.stored is not None:
                recording.add_value(tensor.id)
            elif run is not None and tensor.graph.loop_depth:
                recording.add_request(self.iterations, id=tensor.id)

    def _around_findings(self) -> Iterator[str]:
        graph = self.subject.graph
        for finding in self.subject.findings:
            yield from finding.path
            if finding.node_id and graph.has_node(finding.node_id):
                node = graph.node(finding.node_id)
                at = tuple(f.iteration for f in finding.frames if f.iteration is not None)
                for id in filter(None, node.inputs + node.outputs):
                    yield str(graph.tensor(id).at(at))
            named = (source.id or source.name for source in finding.sources)
            yield from (str(Address(id)) for id in named if graph.has_tensor(id))
