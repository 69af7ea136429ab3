"""frozen_dim for an average over a whole map, whose window an export fixed at the example's size."""

import math
from collections.abc import Iterator

from onnxscope.diagnosis.context import Context
from onnxscope.display import shape_text
from onnxscope.findings import Finding, Fix
from onnxscope.graph import Node
from onnxscope.graph.analysis import op_set
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.shapes.algebra import Expr

_AVERAGE_POOL = op_set("AveragePool")
# A window of 2 or 3 is how a network halves a map, whatever is left of it.
_LEAST_WINDOW = 4
ADVICE = phrase("if it stands for global or adaptive pooling, use GlobalAveragePool in its place")


def whole_map_pools(context: Context) -> Iterator[Node]:
    """The AveragePools on dynamic axes whose one window was all of the map at some size."""
    for node in (node for node in context.graph.nodes if node in _AVERAGE_POOL):
        window, shape = node.attribute("kernel_shape"), context.analysis.facts[node.inputs[0]].shape
        is_dynamic = shape and any(isinstance(dim, Expr) for dim in shape[2:])
        if is_dynamic and min(window) >= _LEAST_WINDOW and not any(node.attribute("pads", ())):
            result = context.analysis.facts[node.outputs[0]].shape or ()
            symbols = {s.name for dim in result[2:] if isinstance(dim, Expr) for s in dim.symbols}
            limits = context.analysis.limits
            largest = {name: limits[name].max or 0 for name in symbols if name in limits}
            # The rest of the model takes only a result of one element for each channel.
            at_most = context.analysis.shape_at(node.outputs[0], largest) or ()
            if largest and all(size == 1 for size in at_most[2:]):
                yield node


def window_text(node: Node) -> Phrase:
    return phrase(
        "AveragePool {node} has a fixed window of {window}",
        node=public(node.label),
        window=public(shape_text(node.attribute("kernel_shape"))),
    )


def explain(context: Context) -> Iterator[Finding]:
    """A larger map still gives one value, so the model runs, and most of the picture is lost."""
    for node in whole_map_pools(context):
        sizes = context.run.type(node.inputs[0]).shape or ()
        covered = math.prod(node.attribute("kernel_shape")) / math.prod(sizes[2:])  # type: ignore[arg-type]
        if covered < 1:
            yield Finding(
                kind="frozen_dim",
                severity="warning",
                message=phrase(
                    "it averages only a corner of a map of {map}: {lost:.0%} of it is never read",
                    map=public(shape_text(sizes[2:])),
                    lost=public(1 - covered),
                ),
                cause=phrase("{window}, which fits one input size", window=window_text(node)),
                sources=(node.as_source("its attribute kernel_shape"),),
                fix=Fix(ADVICE),
                **node.place(),
            )
            return
