"""suspicious_value: a table's columns in another order than a Scaler was fitted on."""

from collections.abc import Iterator

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.findings import Finding, Fix
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import CAST_OPS, MOVE_OPS, final_uses, op_set
from onnxscope.phrases import phrase, public
from onnxscope.provenance import Step

_SCALERS = op_set(ml="Scaler")
_KEEP_VALUES = MOVE_OPS | CAST_OPS | op_set(ml="ArrayFeatureExtractor Imputer")
# In spreads from the fitted center. A column of the training data has a median within 1.
_FAR_OFF, _PLAUSIBLE = 20, 4
# Counts and amounts have long tails above their mean, so a few rows may be far off by chance.
# Then a column must lie far below its mean, or farther above than one row of 90,000 can.
_FEWEST_ROWS, _FAR_BELOW, _PAST_ANY_TAIL = 5, -8, 300
_MOST_COLUMNS = 500  # More are pixels or words, and each pair of columns is compared.
_MOST_ROWS = 1000


def scalers(graph: Graph) -> list[Node]:
    """The Scalers that read an input's values unchanged."""
    if not any(node in _SCALERS for node in graph.walk()):
        return []
    uses = (final_uses(graph, t.id, lambda node, _: node in _KEEP_VALUES) for t in graph.inputs)
    return list(dict.fromkeys(node for own in uses for node, _ in own if node in _SCALERS))


def explain(context: Context) -> Iterator[Finding | None]:
    if not context.run.failure:
        for node in scalers(context.graph):
            yield from (_misplaced(context, step) for step in context.executions(node)[:1])


def _misplaced(context: Context, step: Step) -> Finding | None:
    node, table = step.node, step.data.array[:_MOST_ROWS]
    center, scale = (np.array(node.attribute(name, ()), float) for name in ("offset", "scale"))
    if table.ndim != 2 or not table.size or not np.isfinite(table).all():
        return None
    if not table.shape[1] == center.size == scale.size <= _MOST_COLUMNS:
        return None
    typical = np.median(table.astype(float), axis=0)
    z = (typical[:, None] - center) * scale  # Each column, by each place's statistics.
    own = z.diagonal()
    # A rare flag is far from its mean whenever it is set.
    distance = np.where(np.isin(typical, (0, 1)), 0, np.abs(own))
    worst = int(distance.argmax())
    is_no_tail = own.min() < _FAR_BELOW or distance[worst] > _PAST_ANY_TAIL
    if distance[worst] < _FAR_OFF or (len(table) < _FEWEST_ROWS and not is_no_tail):
        return None
    if not _can_be_placed(np.abs(z) <= _PLAUSIBLE):
        return None
    trace = context.tracer.trace(step.data.at((0, worst)))
    if trace.source is None or trace.source.kind != "input":
        return None
    return Finding(
        kind="suspicious_value",
        severity="warning",
        **node.place(step.iterations),
        message=phrase("the columns seem to be in another order than in training"),
        cause=phrase("the model knows its columns only by their places"),
        details=(
            (
                "evidence",
                phrase(
                    "its column {column} has a median of {median:.4g}, and was fitted on "
                    "{center:.4g}, give or take {spread:.2g}",
                    column=public(worst),
                    median=float(typical[worst]),
                    center=float(center[worst]),
                    spread=float(abs(1 / scale[worst])),
                ),
            ),
            ("reordered", phrase("every column then fits the statistics of its place")),
        ),
        sources=trace.sources,
        path=trace.path,
        fix=Fix(phrase("order the columns as in training; scikit-learn has feature_names_in_")),
    )


def _can_be_placed(fits: np.ndarray) -> bool:
    """Whether each column can be given a place of its own that it fits."""
    import networkx

    width = len(fits)
    pairs = networkx.Graph((int(column), int(width + place)) for column, place in np.argwhere(fits))
    pairs.add_nodes_from(range(2 * width))
    return len(networkx.bipartite.maximum_matching(pairs, range(width))) == 2 * width
