"""What `check` knows of a model without running it, weighed against this run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from onnxscope.checks.model import Topic, model_checks
from onnxscope.diagnosis.context import Context
from onnxscope.findings import Finding, has_error
from onnxscope.shapes import frozen_findings

# The run's own explainers report these, with the values in hand.
_LEFT_TO_THE_RUN: tuple[Topic, ...] = ("structure", "unused inputs")
# No failure can follow from these, so they are no second word on the same fault.
_BESIDE_AN_ERROR: tuple[Topic, ...] = ("training mode",)


def explain(context: Context, found: Sequence[Finding]) -> Iterator[Finding]:
    """A fault that can spoil results in silence is a warning. One that did no harm is a note."""
    told = {(f.kind, id) for f in found for id in (f.node_id, *f.related)}
    checks = dict(model_checks(context.analysis, context.mattering))
    checks["frozen dims"] = partial(frozen_findings, context.analysis, context.sizes)
    for topic, find in checks.items():
        if topic in _LEFT_TO_THE_RUN or (has_error(found) and topic not in _BESIDE_AN_ERROR):
            continue
        for finding in context.guarded(topic, find):
            if finding.node_id and (finding.kind, finding.node_id) in told:
                continue
            is_misfit = topic == "frozen dims" and any(
                c.node == finding.node_id for c in context.analysis.misfits(context.sizes)
            )
            if is_misfit or _is_silent_fault(topic, finding):
                yield replace(finding, severity="warning")
            else:
                where = f" at {finding.op_type} {finding.node}" if finding.node else ""
                context.notes.append(f"`check` also says{where}: {finding.message}.")


def _is_silent_fault(topic: Topic, finding: Finding) -> bool:
    if topic == "frozen dims":  # A dim that must fit a weight's axis is the model's design.
        return any(s.kind == "constant" and s.value is not None for s in finding.sources[:1])
    if topic == "training mode":  # The run shows which random nodes really draw.
        return finding.op_type == "BatchNormalization"
    return topic == "input names" or (topic == "weights" and finding.severity == "error")
