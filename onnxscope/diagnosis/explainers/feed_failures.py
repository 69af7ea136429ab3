"""Tells a failure that follows from bad feeds from one that is a fault of its own."""

from collections.abc import Sequence
from dataclasses import replace

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.failures import explain_failures
from onnxscope.findings import Finding
from onnxscope.runtime import Failure
from onnxscope.runtime.capture import capture
from onnxscope.transforms import apply_edits


def with_failures(
    context: Context, bad_feeds: Sequence[Finding], failures: Sequence[Failure]
) -> list[Finding]:
    """The findings on the feeds, after those of the failed nodes that they do not account for."""
    if not failures:
        return list(bad_feeds)
    named = {source.name for finding in bad_feeds for source in finding.sources}
    edits = [edit for finding in bad_feeds if finding.fix for edit in finding.fix.edits]
    graph, feeds = apply_edits(context.graph, context.feeds, edits)
    remaining = capture(graph, feeds, context.run.options).failures
    still_failing = {failure.node.id for failure in remaining if failure.node}

    def stands_alone(finding: Finding) -> bool:
        source = finding.sources[0] if finding.sources else None
        if source and source.kind == "input" and source.index is not None:
            # Cropping a feed may remove its bad element, which is no less wrong for that.
            return finding.kind == "index_out_of_bounds" or finding.node_id in still_failing
        return finding.node_id in still_failing and not (source and source.name in named)

    if own := list(filter(stands_alone, explain_failures(context, failures))):
        return [*own, *bad_feeds]
    first, failure = bad_feeds[0], failures[0]
    where = f"{failure.node.op_type} {failure.node.label}: " if failure.node else ""
    details = (*first.details, ("fails at", f"{where}{failure.message}"))
    return [replace(first, details=details), *bad_feeds[1:]]
