"""A vector of one element where ONNX asks for a scalar. Kernels take it, and optimizers may not."""

from dataclasses import replace

from onnxscope.diagnosis.context import Context
from onnxscope.findings import Edit, Finding, Fix
from onnxscope.graph import Node
from onnxscope.phrases import phrase, public
from onnxscope.verification import compare_outputs


def reblame(context: Context, finding: Finding) -> Finding:
    """For a model that fails only when optimized. onnxruntime fuses Range and Gather to a Slice."""
    nodes = [node for node in context.graph.walk() if _has_a_vector(context, node)]
    if not nodes:
        return finding
    steps = [*(f"s{at} = Reshape(in{at}, none)" for at in range(3)), "out0 = Self(s0, s1, s2)"]
    rewrite = {"steps": steps, "constants": {"none": ([], "int64")}}
    fix = context.as_user.first_that_works(
        [
            Fix(
                phrase("reshape its operands to scalars"),
                edits=tuple(Edit("rewrite_node", node.id, rewrite) for node in nodes),
            )
        ],
        lambda outputs: compare_outputs(outputs, context.run.outputs),
        "the model runs with optimizations, and gives what it gave without them",
    )
    if fix is None:
        return finding
    cause = phrase(
        "{node} is given a vector where ONNX asks for a scalar. It runs, but the node that an "
        "optimizer puts in its place fails",
        node=public(nodes[0].label),
    )
    sources = tuple(node.as_source() for node in nodes[:3])
    place = nodes[0].place()
    return replace(finding, kind="invalid_model", **place, cause=cause, sources=sources, fix=fix)


def _has_a_vector(context: Context, node: Node) -> bool:
    facts = context.analysis.facts
    return node.standard_op == "Range" and any(facts[id].shape == (1,) for id in node.inputs)
