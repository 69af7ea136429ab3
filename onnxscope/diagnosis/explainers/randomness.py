"""nondeterministic: the random nodes that ran, and whose values reach an output."""

from collections.abc import Iterator
from dataclasses import replace

from onnxscope.checks.model import random_findings
from onnxscope.diagnosis.context import Context
from onnxscope.findings import Finding
from onnxscope.provenance import Step
from onnxscope.runtime import may_be_random


def explain(context: Context) -> Iterator[Finding]:
    candidates = [node for node in context.graph.walk() if may_be_random(node)]
    drawing = [
        node
        for node in candidates
        if not context.mattering.isdisjoint(node.outputs)
        and any(map(_draws, context.executions(node)))
    ]
    for finding in random_findings(drawing):
        fix = finding.fix
        if fix and fix.edits and not context.run.failure:
            evidence = context.unoptimized.attempt(fix.edits, twice=True)
            fix = evidence.fix(fix.text, "with the flag off, two runs agree", None)
        yield replace(finding, fix=fix)


def _draws(step: Step) -> bool:
    if step.node.standard_op != "Dropout":
        return True
    has_ratio = not step.node.input(1) or bool(step.input(1).array.any())
    return has_ratio and bool(step.input(2).array.any())
