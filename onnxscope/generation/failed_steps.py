"""Explains a step that fails or gives NaN, with the diagnosis of that one call."""

from dataclasses import replace

import numpy as np

from onnxscope.diagnosis import examine
from onnxscope.findings import Finding, Fix, Source
from onnxscope.generation.loop import Turn
from onnxscope.graph.analysis import lookup_of
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Run


def failure_findings(turn: Turn, step: int, length: int) -> tuple[list[Finding], Run]:
    """`length` counts the tokens up to the step's last."""
    run = turn.capture()
    errors = [finding for finding in examine(run).findings if finding.severity == "error"]
    if not errors and turn.error:
        errors = [turn.error.as_failure().as_finding()]
    elif not errors:
        message = phrase("{output} holds NaN or Inf", output=public(turn.model.wiring.logits))
        errors = [Finding(kind="non_finite", severity="error", message=message)]
    return [replace(_as_context_limit(f, turn, run, length), step=step) for f in errors], run


def _as_context_limit(finding: Finding, turn: Turn, run: Run, length: int) -> Finding:
    """The loop made the positions, so it is the table that is short, and not the input that is wrong."""
    if finding.kind != "index_out_of_bounds" or not finding.node_id:
        return finding
    node = run.graph.node(finding.node_id)
    indices = node.input(1)
    lookup = lookup_of(node, run.type(indices).shape if indices and indices in run else None)
    is_token = any(source.name == turn.model.wiring.tokens for source in finding.sources)
    if lookup is None or lookup.rows >= length or (is_token and lookup.role != "position"):
        return finding
    first_row = lookup.table.value()[0]
    is_rotary = first_row.size > 1 and np.ptp(first_row) == 0  # Every angle is 0.
    facts = {"rows": public(lookup.rows), "table": public(lookup.table.name)}
    kind = phrase("rotary table") if is_rotary else phrase("table of positions")
    stored = Source("constant", lookup.table.name, note=phrase("it has {rows:,} rows", **facts))
    return replace(
        finding,
        message=phrase(
            "the {kind} has {rows:,} rows, and this step needs {length:,}",
            **facts,
            kind=kind,
            length=public(length),
        ),
        details=(("error", finding.message), *finding.details),
        cause=phrase("{table} limits the prompt and the new tokens to {rows:,} in all", **facts),
        sources=(stored, *(s for s in finding.sources if s.name != stored.name)),
        fix=Fix(phrase("export with a longer table, or stop at {rows:,} tokens", **facts)),
    )
