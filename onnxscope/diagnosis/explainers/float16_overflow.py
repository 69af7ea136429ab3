"""The repair for a float16 overflow: compute in float32 for as long as the values are too large."""

from collections.abc import Sequence

from onnxscope.diagnosis.context import Context
from onnxscope.display import join_words
from onnxscope.findings import Edit, Fix
from onnxscope.graph import Node, has_non_finite
from onnxscope.graph.analysis import op_set
from onnxscope.phrases import phrase, public
from onnxscope.runtime import ExecutionError, run_untouched
from onnxscope.transforms import apply_edits
from onnxscope.verification import compare_outputs

# An attribute sets their dtype, so they cannot follow their inputs into float32.
_FIXED_DTYPE = op_set("Constant ConstantOfShape DequantizeLinear")


def in_float32(context: Context) -> Fix | None:
    """Keep each node that makes or reads an Inf in float32, if that matches a float32 run."""
    run, graph = context.run, context.graph
    ids = {id for node in graph.nodes for id in (*node.inputs, *node.outputs) if id and id in run}
    narrow = {id for id in ids if run.type(id).dtype == "float16"}
    spoiled = {id for id in narrow if graph.tensor(id).stored is None and has_non_finite(run[id])}
    free = [node for node in graph.nodes if not node.bodies and node not in _FIXED_DTYPE]

    def touching(tensors: set[str]) -> list[Node]:
        return [node for node in free if not tensors.isdisjoint((*node.inputs, *node.outputs))]

    def edit(nodes: Sequence[Node]) -> Edit:
        tensors = sorted(narrow & {id for node in nodes for id in (*node.inputs, *node.outputs)})
        return Edit("compute_in_float32", "", {"nodes": [n.id for n in nodes], "tensors": tensors})

    if not (nodes := touching(spoiled)):
        return None
    try:
        wide, feeds = apply_edits(graph, context.feeds, [edit(touching(narrow))])
        expected = run_untouched(wide, feeds, context.as_user.options)
    except ExecutionError:
        return None
    if any(map(has_non_finite, expected.values())):  # The result itself is too large.
        return None
    text = phrase("keep {nodes} in float32", nodes=public(join_words(n.label for n in nodes)))
    evidence = context.as_user.attempt([edit(nodes)], lambda got: compare_outputs(got, expected))
    proof = "the outputs are finite, and match those of the whole model in float32"
    return evidence.fix(text, proof=proof) if evidence else None
