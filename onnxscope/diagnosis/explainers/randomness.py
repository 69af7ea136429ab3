"""nondeterministic: the random nodes that ran, and whose values reach an output."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from onnxscope.checks.model import random_findings
from onnxscope.diagnosis.context import Context
from onnxscope.findings import Finding, Fix
from onnxscope.provenance import Step
from onnxscope.runtime import ExecutionError, may_be_random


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
        yield (
            replace(finding, fix=_verified(context, fix))
            if fix and fix.edits and not context.run.failure
            else finding
        )


def _draws(step: Step) -> bool:
    if step.node.op_type != "Dropout":
        return True
    has_ratio = not step.node.input(1) or bool(step.input(1).array.any())
    return has_ratio and bool(step.input(2).array.any())


def _verified(context: Context, fix: Fix) -> Fix:
    try:
        # Only a second run of one session shows a new draw.
        first, second = context.unoptimized.repeated(fix.edits, 2)
    except ExecutionError:
        return fix
    if all(
        np.array_equal(first[name], second[name])
        for name in first
        if isinstance(first[name], np.ndarray)
    ):
        return replace(fix, verified=True, outcome="with the flag off, two runs agree")
    return fix
