"""Per-channel scales that are as many as the channels of another axis than the one they name."""

from dataclasses import replace

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.plain_failure import describe
from onnxscope.display import join_words
from onnxscope.findings import Edit, Finding, Fix
from onnxscope.graph import Node
from onnxscope.graph.analysis import op_set
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Failure

_PER_AXIS_OPS = op_set(
    "QuantizeLinear DequantizeLinear", microsoft="QuantizeLinear DequantizeLinear"
)


def explain(context: Context, failure: Failure) -> Finding | None:
    node = failure.node
    if node is None or not (axes := _misplaced(context, node)):
        return None
    cause = phrase(
        "it has {axis}, but its scales are as many as the channels of axis {fitting}",
        axis=public(
            "no axis, which means axis 1"
            if node.attribute("axis") is None
            else f"axis={node.attribute('axis')}"
        ),
        fitting=public(" or ".join(map(str, axes))),
    )
    advice = Fix(phrase("set axis to the one that the scales were computed for"))
    fix = (None if axes[1:] else _with_axes_set(context, axes[0])) or advice
    return replace(describe(failure), kind="shape_mismatch", cause=cause, fix=fix)


def _fitting_axes(context: Context, node: Node) -> dict[int, bool]:
    """Each axis that has a channel for each scale, and whether the node names that axis."""
    if node not in _PER_AXIS_OPS or node.attribute("block_size"):
        return {}
    data, scales = (
        (context.run.type(id) if id in context.run else context.analysis.facts[id]).shape
        for id in node.inputs[:2]
    )
    if not data or not scales or len(scales) != 1 or scales[0] == 1:
        return {}
    named = node.attribute("axis", 1)
    return {at: named in (at, at - len(data)) for at, size in enumerate(data) if size == scales[0]}


def _misplaced(context: Context, node: Node) -> list[int]:
    fitting = _fitting_axes(context, node)
    return [] if any(fitting.values()) else list(fitting)


def _with_axes_set(context: Context, axis: int) -> Fix | None:
    """A tool repeats its mistake, so every such node is repaired. A square weight hides it."""
    nodes = [node for node in context.graph.walk() if _fitting_axes(context, node)]
    edits = tuple(
        Edit("rewrite_node", node.id, {"attributes": {"axis": axes[0]}})
        for node in nodes
        if len(axes := _misplaced(context, node)) == 1
    )
    unsure = join_words((n.label for n in nodes if len(_fitting_axes(context, n)) > 1), most=3)
    doubt = phrase(
        "the scales of {nodes} fit several axes, so that may have the same fault and still run",
        nodes=public(unsure),
    )
    text = phrase(
        "set axis={axis}{others}",
        axis=public(axis),
        others=phrase(", and likewise in the other nodes that fail so")
        if edits[1:]
        else phrase(""),
    )
    return context.trials.first_that_works(
        [Fix(text, edits=edits, loses=doubt if unsure else None)],
        proof=phrase("the model runs, and no other axis fits the scales"),
    )
