"""Applies remedies until onnxruntime loads the model, and tests what they did to its meaning."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.load_remedies import dtypes, kernels, operands, opsets, structure
from onnxscope.diagnosis.load_remedies.remedy import Remedy
from onnxscope.display import join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding, Fix
from onnxscope.graph import Graph, has_non_finite, is_float
from onnxscope.graph.analysis import op_set
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import ExecutionError
from onnxscope.runtime.capture import capture
from onnxscope.shapes import Analysis
from onnxscope.transforms import apply_edits, changed_by_cast
from onnxscope.verification import RUNS, CachedSession, Evidence, compare_outputs, seeded_outputs

_LOGICAL_OPS = op_set("And Not Or Xor")
_MOST_REMEDIES = 6
Stage = tuple[Remedy, Graph]  # A remedy, and the model that it applies to.


def explain_refusal(context: Context) -> Finding | None:
    """Why the user's own session does not open, with a fix that goes on until it does."""
    if any(fault.kind in ("missing_weight", "dangling") for fault in context.graph.faults):
        return None
    refusal = context.untouched
    if not isinstance(refusal, ExecutionError) or refusal.stage != "load":
        return None
    stages, graph, left = _apply_remedies(context, refusal)
    # A version that is too new, and hides no other fault, is explained with the run's failure.
    if not stages or (refusal.reason.limit is not None and not stages[1:]):
        return None
    first, *later = (remedy.finding for remedy, _ in stages)
    details = [("onnxruntime", str(refusal)), *(("then", _in_one_line(f)) for f in later)]
    details += [("then", str(left))] if left and stages[-1][0].edits else []
    return replace(
        first,
        severity="error",
        details=(*first.details, *details),
        fix=_tried(context, stages, graph, is_loaded=left is None),
    )


def _apply_remedies(
    context: Context, refusal: ExecutionError | None
) -> tuple[list[Stage], Graph, ExecutionError | None]:
    """The remedies, the model with all of them, and why onnxruntime still refuses that."""
    options, graph, stages = context.as_user.options, context.graph, list[Stage]()
    finders: Sequence[Callable[[Analysis], Remedy | None]] = (
        structure.unique_names,
        partial(structure.input_types, feeds=context.feeds),
        structure.outer_outputs,
        opsets.missing_import,
        opsets.too_old,
        opsets.other_form,
        dtypes.wrong_dtypes,
        partial(kernels.other_kernels, options=options),
        operands.hidden_empty_scales,
        structure.running_order,
    )
    while refusal and len(stages) < _MOST_REMEDIES:
        analysis = Analysis(graph) if stages else context.analysis
        found: Iterable[Remedy | None] = (
            find(analysis) for find in (finders[:1] if graph.faults else finders)
        )
        if refusal.reason.limit is not None:
            stamp = opsets.too_new(graph, refusal.reason)
            found = [stamp] if stamp and not stamp.loses else []
        for remedy in filter(None, found):
            if not remedy.edits:
                return [*stages, (remedy, graph)], graph, refusal
            try:
                edited, _ = apply_edits(graph, {}, remedy.edits)
            except OnnxscopeError:
                continue
            # onnxruntime overlooks some breaches. One that changes nothing is not its complaint.
            after = CachedSession(edited, options).refusal
            if after is None or str(after) != str(refusal) or graph.faults:
                stages.append((remedy, graph))
                graph, refusal = edited, after
                break
        else:
            break
    return stages, graph, refusal


def _tried(context: Context, stages: list[Stage], graph: Graph, *, is_loaded: bool) -> Fix:
    remedies = [remedy for remedy, _ in stages]
    text = "; then ".join(remedy.finding.fix.text for remedy in remedies if remedy.finding.fix)
    edits = tuple(edit for remedy in remedies for edit in remedy.edits)
    if not remedies[-1].edits:
        return Fix(text)
    if not is_loaded:
        return Fix(text, edits=edits, outcome="onnxruntime then refuses it for another reason")
    try:
        outputs = seeded_outputs(graph, context.feeds, context.as_user.options)
    except ExecutionError:
        return Fix(text, edits=edits, outcome="the model loads, but fails on these inputs")
    proofs = [remedy.proof for remedy in remedies]
    for at, (remedy, before) in enumerate(stages):
        after = [edit for later in remedies[at + 1 :] for edit in later.edits]
        for words, rival in remedy.rivals:
            try:
                other, _ = apply_edits(before, {}, [*rival, *after])
                theirs = seeded_outputs(other, context.feeds, context.as_user.options)
            except (ExecutionError, OnnxscopeError):
                continue
            if not compare_outputs(theirs, outputs):
                doubt = "both run, with different outputs, and the file does not say which is meant"
                return Fix(f"{text}; or {words}", outcome=doubt)
            proofs.append("the other reading of the file gives the same outputs")
    if harm := next(_harms(context, stages, graph), None):
        return Fix("export again with the dtypes that were meant", outcome=harm)
    if any(remedy.casts for remedy in remedies) and any(map(has_non_finite, outputs.values())):
        return Fix(text, outcome="the model then runs, but gives NaN or Inf")
    loses = join_words(remedy.loses for remedy in remedies if remedy.loses) or None
    proof = f"{RUNS}; {'; '.join(dict.fromkeys(proofs))}"
    return Evidence(True, None, edits, context.feeds).fix(text, proof=proof, loses=loses)


def _harms(context: Context, stages: list[Stage], graph: Graph) -> Iterator[Phrase]:
    """The values that a cast changes by more than a float's rounding."""
    casts = [(before.tensor(id), dtype) for remedy, before in stages for id, dtype in remedy.casts]
    is_computed = any(tensor.stored is None for tensor, _ in casts)
    run = capture(graph, context.feeds, context.run.options) if is_computed else context.run
    for tensor, dtype in casts:
        if tensor.stored is not None:
            arrays = [tensor.value()]
        else:
            arrays = [run[tensor.at(at)] for at in run.iterations(tensor.id)]
        for old in arrays:
            with np.errstate(all="ignore"):
                new = old.astype(dtype)
                is_rounded = is_float(dtype) and is_float(old.dtype)
                lost = (
                    np.isfinite(old) & ~np.isfinite(new)
                    if is_rounded
                    else new.astype(old.dtype) != old
                )
            if is_rounded and old.dtype == np.float64 and tensor.stored is None:
                lost |= changed_by_cast(old, new)
            # A cast to bool is meant to lose all but 0. But PyTorch's &, |, ^ and ~ work on bits.
            is_bits = old.dtype.kind in "iu" and any(n in _LOGICAL_OPS for n in tensor.consumers)
            if (dtype != "bool" or is_bits) and lost.any():
                yield phrase(
                    "a cast to {dtype} would change {value} in {tensor}",
                    dtype=public(dtype),
                    value=old.flat[lost.argmax()],
                    tensor=public(tensor.name),
                )


def _in_one_line(finding: Finding) -> str:
    return (
        f"{finding.op_type} {finding.node}: {finding.message}" if finding.node else finding.message
    )
