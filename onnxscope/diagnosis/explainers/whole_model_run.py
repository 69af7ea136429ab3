"""Holds the instrumented run against the user's own, and says where the two disagree."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from onnxscope.checks.model import duplicate_node_names
from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import declarations, load_errors
from onnxscope.display import number_text, shape_text
from onnxscope.findings import Finding, Fix, Kind
from onnxscope.graph import Node
from onnxscope.runtime import ExecutionError
from onnxscope.runtime.ort import Reason
from onnxscope.verification import RUNS, Outputs

_COARSE_DTYPES = re.compile(r"float16|float8|int[248]$")
# How far outputs may move, as a share of their largest value, before that is a finding.
_FINE_TOLERANCE, _COARSE_TOLERANCE = 1e-2, 0.25


def explain(context: Context, *, is_random: bool) -> Iterator[Finding]:
    """For a run that did not fail."""
    wrong, untouched = declarations.contradictions(context), context.untouched
    if isinstance(untouched, ExecutionError):
        harm = (
            "refuses the model"
            if untouched.stage == "load"
            else f"fails: {untouched.reason.summary or untouched}"
        )
        yield declarations.harmful(context, wrong, harm) or _own_failure(context, untouched)
        return
    tolerance = _tolerance(context)
    ours = context.run.outputs
    change = None if is_random else _largest_change(ours, untouched)
    if change and change[0] > tolerance:

        def agrees(outputs: Outputs) -> bool:
            return (_largest_change(ours, outputs) or (0,))[0] <= tolerance

        if finding := declarations.harmful(
            context, wrong, f"gives a wrong result: {change[2]}", agrees
        ):
            yield finding
            return
        yield _mismatch(
            context,
            change[1],
            f"with onnxruntime's default optimisations, {change[2]}",
            "an optimiser changes the result",
        )
    elif change and change[0] > _FINE_TOLERANCE / 100:
        context.notes.append(f"With onnxruntime's default optimisations, {change[2]}.")
    yield from _float16_shift(context, tolerance)
    yield from declarations.harmless(wrong)


def _float16_shift(context: Context, tolerance: float) -> Iterator[Finding]:
    shifted = {id: slot.read() for id, slot in context.run.shifted.items()}
    if change := _largest_change(context.run.outputs, shifted):
        cause = "onnxruntime computes chains of float16 ops in float32, and capturing rounds between them"
        if change[0] > tolerance:
            cause += "; a runtime that really computes in float16 may go wrong in the same way"
            yield _mismatch(context, change[1], f"with every tensor captured, {change[2]}", cause)
        else:
            context.notes.append(
                f"With every tensor captured, {change[2]}: {cause}. The outputs shown are a plain run's."
            )


def _mismatch(context: Context, output: str, message: str, cause: str) -> Finding:
    maker = context.graph.producer(output)
    return Finding(
        kind="mismatch",
        severity="warning",
        **(maker.place() if maker else {}),
        message=message,
        cause=cause,
        path=(output,),
        fix=Fix("`onnxscope compare` finds the first tensor that changes"),
    )


def _own_failure(context: Context, error: ExecutionError) -> Finding:
    """The user's own session fails, although every node that we ran did not."""
    if error.reason.kind == "duplicate_node_name":
        for finding in duplicate_node_names(context.graph):
            return finding
    node = _named_node(context, error.reason)
    failure = error.as_failure(node)
    if (
        refusal := load_errors.explain_node(context, failure)
        if node
        else load_errors.explain_model(context, error.reason)
    ):
        return refusal
    only_optimized = context.unoptimized.passes(())
    kind: Kind = (
        "invalid_model" if error.stage == "load" and not only_optimized else "runtime_error"
    )
    return Finding(
        kind="crash" if error.stage == "crash" else kind,
        severity="error",
        **(node.place() if node else {}),
        message=str(error),
        cause="it fails only with onnxruntime's optimisations on"
        if only_optimized
        else "it fails only as a whole: each node that these inputs reach runs",
        sources=(node.as_source(),) if node else (),
        fix=Fix(
            "lower the session's graph_optimization_level",
            True,
            outcome=f"at ORT_DISABLE_ALL, {RUNS}",
        )
        if only_optimized
        else None,
    )


def note_if_hidden(context: Context, finding: Finding) -> Finding:
    """For a run that failed: say so if the user's own does not."""
    if isinstance(context.untouched, ExecutionError):
        return finding
    remark = (
        "the untouched model runs with default optimisations, which remove or rewrite this node"
    )
    return replace(finding, details=(*finding.details, ("note", remark)))


def failing_node(context: Context) -> Node | None:
    """The node that the user's own run names, if it fails."""
    error = context.untouched
    return _named_node(context, error.reason) if isinstance(error, ExecutionError) else None


def _named_node(context: Context, reason: Reason) -> Node | None:
    names, ops = reason.nodes, reason.op_types
    nodes = [node for node in context.graph.walk() if node.name in names or node.op_type in ops]
    unreached = [node for node in nodes if context.run.status(node) != "ran"]
    return (unreached or nodes)[-1] if nodes else None


def _tolerance(context: Context) -> float:
    dtypes = {slot.type.dtype or "" for slot in context.run.slots.values()}
    is_coarse = any(map(_COARSE_DTYPES.search, dtypes)) or any(
        n.op_type == "MatMulNBits" for n in context.graph.nodes
    )
    return _COARSE_TOLERANCE if is_coarse else _FINE_TOLERANCE


def _largest_change(
    ours: Mapping[str, Any], theirs: Mapping[str, Any]
) -> tuple[float, str, str] | None:
    """Its size as a share of the output's scale, the output, and the change in words."""
    pairs = [
        (id, ours[id], other)
        for id, other in theirs.items()
        if isinstance(other, np.ndarray) and id in ours
    ]
    changes = [(*change, id) for id, one, other in pairs if (change := _change(id, one, other))]
    size, text, id = max(changes, default=(0.0, "", ""))
    return (size, id, text) if changes else None


def _change(id: str, one: Any, other: Any) -> tuple[float, str] | None:
    if one.shape != other.shape:
        return np.inf, f"{id} has shape {shape_text(other.shape)}, not {shape_text(one.shape)}"
    if np.array_equal(one, other):
        return None
    if "float" not in one.dtype.name:
        return float(
            np.mean(one != other)
        ), f"{np.count_nonzero(one != other):,} of the {one.size:,} elements of {id} differ"
    one, other = one.astype(np.float32, copy=False), other.astype(np.float32, copy=False)
    finite = np.isfinite(one)
    if (finite != np.isfinite(other)).any():
        return np.inf, f"{id} is NaN or Inf in other places"
    with np.errstate(all="ignore"):
        largest = float(np.abs(one - other).max(where=finite, initial=0))
    scale = float(np.abs(one).max(where=finite, initial=0))
    # An output that is all rounding noise has no scale of its own.
    return (
        (
            largest / max(scale, 1e-3),
            f"{id} differs by up to {number_text(float(f'{largest:.2g}'))}",
        )
        if largest
        else None
    )
