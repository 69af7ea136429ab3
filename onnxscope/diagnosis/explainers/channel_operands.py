"""An operand with one value for each channel, which its node reads in another way.

MXNet's exporter made both mistakes in every such node, so all are repaired at once.
"""

from dataclasses import replace

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.plain_failure import describe
from onnxscope.display import count
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Node
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Failure
from onnxscope.transforms import unsqueeze_step


def explain(context: Context, failure: Failure) -> Finding | None:
    node = failure.node
    if node is None or _per_channel(context, node) is None:
        return None
    operand, own = context.graph.tensor(node.inputs[1]), node.as_source()
    if node.standard_op == "PRelu":
        data = failure.operands.get(node.inputs[0])
        if data is None or (data.type.shape or ())[-1:] == operand.stored_shape:
            return None
        cause = phrase("it has one slope for each channel, but a vector meets the last axis")
        text = phrase("give the slopes an axis of size 1 for each axis after the channels")
        sources = (Source("constant", operand.name), own)
    else:
        cause = phrase(
            "spatial=0 asks for statistics for each position, but it has one for each channel"
        )
        text, sources = phrase("set spatial=1"), (own, Source("constant", operand.name))
    edits = tuple(filter(None, (_per_channel(context, other) for other in context.graph.walk())))
    if edits[1:]:
        others = public(count(len(edits) - 1, "other node"))
        text = phrase("{text}, and read {others} by channel too", text=text, others=others)
    proof = phrase("the model runs, and those operands have one value for each channel")
    fix = context.trials.first_that_works([Fix(text, edits=edits)], proof=proof) or Fix(text)
    return replace(describe(failure), kind="shape_mismatch", cause=cause, sources=sources, fix=fix)


def _per_channel(context: Context, node: Node) -> Edit | None:
    """The edit with which a node reads its stored vector along axis 1, if that fits only there."""
    is_per_position = node.standard_op == "BatchNormalization" and node.attribute("spatial") == 0
    if not (is_per_position or node.standard_op == "PRelu"):
        return None
    shape = context.analysis.facts[node.inputs[0]].shape or ()
    stored = context.graph.tensor(node.inputs[1]).origin.stored_shape
    # A dynamic axis 1 may hold the channels only because the input was fed in the wrong layout.
    if len(shape) < 3 or not isinstance(shape[1], int) or stored != (shape[1],) or shape[1] == 1:
        return None
    if is_per_position:
        return Edit("rewrite_node", node.id, {"attributes": {"spatial": 1}})
    first, constants = unsqueeze_step(node.graph, "slopes", "in1", range(1, len(shape) - 1))
    steps = [first, "out0 = Self(in0, slopes)"]
    return Edit("rewrite_node", node.id, {"steps": steps, "constants": constants})
