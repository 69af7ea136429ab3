"""A mask or bias that relies on broadcasting, in a fused attention op that does not broadcast it."""

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers.size_conflicts import Clash, SizeCause
from onnxscope.display import shape_text
from onnxscope.findings import Edit, Fix
from onnxscope.graph.analysis import ATTENTION_OPS
from onnxscope.phrases import phrase, public
from onnxscope.provenance import is_dynamic_input

# The first three operands are the query, key and value, or the input, weights and bias.
_FIRST_MASK = 3


def blame_unexpanded_bias(context: Context, clash: Clash) -> SizeCause | None:
    """None unless the model runs once such an operand is expanded along the queries."""
    node, operands = clash.node, clash.failure.operands
    if node not in ATTENTION_OPS or not (query := operands[node.inputs[0]].type.shape):
        return None
    trace = context.tracer.extents.at(clash.failure.iterations)
    query_axis = 2 if len(query) == 4 else 1
    for position, id in list(enumerate(node.inputs))[_FIRST_MASK:]:
        shape = list(operands[id].type.shape or ()) if id in operands else []
        if len(shape) < 3 or shape[-2] != 1 or len(query) < 3 or query[query_axis] == 1:
            continue
        origins = trace.origins(id, len(shape) - 2)
        if any(is_dynamic_input(context.run, origin) for origin in origins):
            continue  # The caller chose that size.
        sizes = [*[None] * (len(shape) - 2), ["dim", node.inputs[0], query_axis], None]
        arguments = {"position": position, "form": "repeat", "sizes": sizes}
        text = phrase(
            "expand {name} along the queries, to {shape}, before this node",
            name=public(context.graph.tensor(id).name),
            shape=public(shape_text([*shape[:-2], query[query_axis], shape[-1]])),
        )
        fix = context.trials.first_that_works(
            [Fix(text, edits=(Edit("compute_operand", node.outputs[0], arguments),))],
            proof=phrase(
                "the model runs, and each query gets the row that broadcasting would give it"
            ),
        )
        if fix:
            cause = phrase(
                "the model gives {op} a bias of shape {shape}, with one row for all queries, "
                "but this fused op does not broadcast the query axis. The inputs are sound",
                op=public(node.op_type),
                shape=public(shape_text(shape)),
            )
            return SizeCause([node.as_source()], origins[0].path if origins else (), cause, fix)
    return None
