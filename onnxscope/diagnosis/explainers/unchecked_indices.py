"""index_out_of_bounds where the kernel lets it pass, as GatherBlockQuantized and GPU kernels do."""

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import index_bounds
from onnxscope.diagnosis.explainers.indices import Indexing
from onnxscope.findings import Edit, Finding
from onnxscope.graph.analysis import operands
from onnxscope.provenance import Step
from onnxscope.runtime.capture import capture
from onnxscope.transforms import apply_edits
from onnxscope.verification import Check, Evidence, Trials

_LET_PASS = "note", "the kernel raised no error: it gives zeros or another row for such an index"


def explain(context: Context) -> Iterator[Finding]:
    """Only the first is reported, since the values after it mean nothing."""
    if step := _first_out_of_range(context):
        strict = copy(context)
        options = context.as_user.options
        strict.trials = _StrictTrials(context.graph, context.feeds, options, context.overrides)
        if finding := index_bounds.explain(strict, step):
            yield replace(finding, details=(*finding.details, _LET_PASS))


def _first_out_of_range(context: Context) -> Step | None:
    for node in context.graph.walk():
        if operands(node, "index") and not context.mattering.isdisjoint(node.outputs):
            for step in context.executions(node):
                if (indexing := Indexing.of(step)) and indexing.outside.any():
                    return step
    return None


class _StrictTrials(Trials):
    """This model runs with any index, so a trial passes only if all are in range."""

    def attempt(
        self, edits: Sequence[Edit] = (), check: Check | None = None, *, twice: bool = False
    ) -> Evidence:
        if evidence := super().attempt(edits, check, twice=twice):
            graph, feeds = apply_edits(self.graph, self.feeds, edits)
            run = capture(graph, feeds, replace(self.options, optimization="none"), self.overrides)
            return replace(evidence, check=False) if _first_out_of_range(Context(run)) else evidence
        return evidence
