"""Looks for wrong preprocessing in a stream of samples, with only a few captured runs."""

from collections import Counter
from functools import partial

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import column_order, unknown_categories, wrong_preprocessing
from onnxscope.findings import Finding
from onnxscope.graph import Graph
from onnxscope.inputs import read_inputs
from onnxscope.runtime import Options
from onnxscope.runtime.capture import capture
from onnxscope.transforms import Feeds

# In a matrix, the numbers beside a column of categories are new in every row.
_MOST_RUNS_FOR_AN_INPUT = 5


class PreprocessingWatch:
    """All samples are scaled alike, so the first one tells. Any may bring a new category."""

    def __init__(self, graph: Graph, options: Options) -> None:
        self._graph, self._options = graph, options
        self._is_first = True
        self._runs: Counter[str] = Counter()
        self._told: set[object] = set()
        self._seen = {
            name: {
                category
                for node in nodes
                for is_text in (True, False)
                for category in unknown_categories.categories_of(node, is_text)
            }
            for name, nodes in unknown_categories.encoders_by_input(graph).items()
        }

    @property
    def is_done(self) -> bool:
        return not (self._is_first or self._seen)

    def warnings(self, feeds: Feeds) -> list[Finding]:
        """What this sample shows, and no earlier one has. It must be one that the model runs on."""
        explainers = [unknown_categories] if self._has_new_values(feeds) else []
        if self._is_first and any(wrong_preprocessing.inputs_to_check(self._graph, feeds)):
            explainers.append(wrong_preprocessing)
        if self._is_first and column_order.scalers(self._graph):
            explainers.append(column_order)
        self._is_first = False
        if not explainers:
            return []
        context = Context(capture(self._graph, read_inputs(feeds, self._graph), self._options))
        found = {
            (finding.node_id, finding.message): finding
            for explainer in explainers
            for finding in context.guarded("the preprocessing", partial(explainer.explain, context))
        }
        new = [finding for key, finding in found.items() if key not in self._told]
        self._told.update(found)
        return new

    def _has_new_values(self, feeds: Feeds) -> bool:
        has_any = False
        for name, seen in list(self._seen.items()):
            values = np.ravel(feeds.get(name, ())).tolist()
            if unknown_categories.unknown_positions(values, seen):
                has_any = True
                seen.update(values)
                self._runs[name] += 1
                if self._runs[name] == _MOST_RUNS_FOR_AN_INPUT:
                    del self._seen[name]
        return has_any
