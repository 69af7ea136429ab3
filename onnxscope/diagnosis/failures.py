"""From the failures of a run to findings: one for each fault, however many nodes it breaks."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import (
    broken_nodes,
    channel_operands,
    frozen_tables,
    index_bounds,
    load_errors,
    plain_failure,
    quantization_axes,
    rank_origins,
    resized_batches,
    shape_mismatch,
    unknown_categories,
    whole_model_run,
)
from onnxscope.findings import Finding
from onnxscope.runtime import Failure

_MOST_EXPLAINED = 8


def explain_failures(context: Context, failures: Sequence[Failure]) -> list[Finding]:
    findings: dict[Hashable, Finding] = {}
    if len(failures) > 1 and all(
        failure.stage == "run" for failure in failures
    ):  # Begin with the one that the user saw.
        seen = whole_model_run.failing_node(context)
        failures = sorted(failures, key=lambda failure: failure.node is not seen)
    for position, failure in enumerate(failures):
        later = tuple(other.node.id for other in failures[position + 1 :] if other.node)
        explained = context.guarded("the failure", partial(_explain, context, failure))
        finding = explained[0] if explained else plain_failure.describe(failure)
        if failure.stage != "interrupted":
            finding = whole_model_run.note_if_hidden(context, finding)
        known = findings.setdefault(_fault(finding), finding)
        # A fix that makes the whole model run has repaired the other failures too.
        mends_all = bool(finding.fix and finding.fix.verified)
        if mends_all and (known is finding or known.kind == "runtime_error"):
            others = (f.node.id for f in failures if f.node and f is not failure)
            return [replace(finding, related=tuple(dict.fromkeys((*finding.related, *others))))]
        settled = mends_all or position + 1 == _MOST_EXPLAINED
        also = (
            *([finding.node_id] if known is not finding and finding.node_id else ()),
            *(later if settled else ()),
        )
        findings[_fault(finding)] = replace(
            known, related=tuple(dict.fromkeys(known.related + also))
        )
        if settled:
            break
    return list(findings.values())


def _explain(context: Context, failure: Failure) -> list[Finding]:
    finding = None
    if failure.node is None:
        finding = load_errors.explain_model(context, failure.reason)
    elif failure.stage == "graph":
        finding = load_errors.explain_node(context, failure)
    elif failure.stage in ("load", "run", "crash"):
        step = context.step(failure.node, failure.iterations)
        finding = load_errors.explain_node(context, failure) if failure.stage == "load" else None
        finding = finding or unknown_categories.explain_failure(context, failure)
        finding = finding or quantization_axes.explain(context, failure)
        finding = finding or channel_operands.explain(context, failure)
        finding = finding or resized_batches.explain_failure(context, failure)
        finding = finding or rank_origins.explain_missing_axis(context, failure)
        if finding is None and (finding := index_bounds.explain(context, step)):
            finding = frozen_tables.reblame(context, step, finding)
        if finding is None and failure.stage != "crash":
            is_empty = any(
                0 in (slot.type.shape or ()) for slot in list(failure.operands.values())[:1]
            )
            if is_empty or not plain_failure.refused_value(step):
                finding = shape_mismatch.explain(context, failure)
        finding = finding or plain_failure.explain(context, failure)
        if not finding.cause and finding.kind in ("shape_mismatch", "runtime_error"):
            finding = broken_nodes.with_cause(context, failure, finding)
    return [finding or plain_failure.explain(context, failure)]


def _fault(finding: Finding) -> Hashable:
    if finding.kind == "unsupported":  # One missing op, or one dtype without kernels.
        return finding.sources[1].name if finding.sources[1:] else finding.op_type
    return (
        (finding.sources[0].name, finding.sources[0].axis) if finding.sources else finding.node_id
    )
