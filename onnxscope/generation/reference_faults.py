"""Says which node makes a step depart from the reference."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from onnxscope.comparison import Comparison
from onnxscope.findings import Finding, Fix
from onnxscope.generation.departure import computed
from onnxscope.generation.distance import distance
from onnxscope.generation.loop import Turn
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import Dependence, dependence_of, op_set
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import Run
from onnxscope.verification import Array

# These leave small values as they are, so a model that has one too many starts out right.
_LIMITING_OPS = op_set("Clip Max Min Mod")
_MOST_TRIED = 4  # Each try runs the rest of the step again.


def extra_node(turn: Turn, run: Run, wanted: Array, limit: float) -> Finding | None:
    """A node that limits a value in this step, and without which the step is as `wanted`."""
    for id, node, operand in islice(limits_reached(run), _MOST_TRIED):
        without = run.override({id: run[operand]})
        tried = replace(turn, outputs=without.outputs) if not without.failure else None
        if tried and distance(tried.logits[-1], wanted) <= limit:
            return extra_node_finding(node, run[operand], run[id], phrase("the step agrees with"))
    return None


def may_limit(graph: Graph) -> bool:
    return any(node in _LIMITING_OPS for node in graph.nodes)


def limits_reached(run: Run) -> Iterator[tuple[str, Node, str]]:
    """Each result that is its operand cut down to a limit, with the node and that operand."""
    levels = dependence_of(run.graph)
    return (
        (id, node, operand)
        for id, node in computed(run)
        if node in _LIMITING_OPS
        for operand in node.inputs[:2]
        if operand and levels[operand] != Dependence.CONSTANT
        if run.type(operand) == run.type(id) and not np.array_equal(run[operand], run[id])
    )


def extra_node_finding(node: Node, before: Array, after: Array, gain: Phrase) -> Finding:
    at = np.argmax(before != after)
    return Finding(
        kind="mismatch",
        severity="error",
        **node.place(),
        message=phrase(
            "it turns {before:.6g} into {after:.6g}, and the reference does not",
            before=before.flat[at].item(),
            after=after.flat[at].item(),
        ),
        cause=phrase(
            "the value has outgrown a limit in the export. Without this {op}, {gain} the reference",
            gain=gain,
            op=public(node.op_type),
        ),
        sources=(node.as_source(),),
        fix=Fix(phrase("export again without this limit, or stop before it is reached")),
    )


def blamed(comparison: Comparison | None) -> Finding | None:
    findings = comparison.findings if comparison else ()
    return next((finding for finding in findings if finding.severity == "error"), None)


def reference_finding(found: Finding | None, symptom: Phrase, step: int) -> Finding:
    """What was found in that step, or else only the symptom."""
    if found is None:
        return Finding(kind="mismatch", severity="error", message=symptom, step=step)
    return replace(found, step=step, details=(("symptom", symptom), *found.details))
