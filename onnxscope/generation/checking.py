"""Holds the steps of a loop against uncached runs, and against a reference."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from statistics import median

import numpy as np

from onnxscope.diagnosis import examine
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding
from onnxscope.generation.bad_step import BadStep
from onnxscope.generation.cached_steps import cached_step_finding
from onnxscope.generation.causality import find_leak, leak_finding
from onnxscope.generation.distance import (
    distance,
    first_beyond_drift,
    first_jump,
    float_precision,
    is_quantized,
    own_precision,
    steepest_rise,
)
from onnxscope.generation.loop import Expected, Loop, Turn
from onnxscope.generation.reference_faults import (
    blamed,
    extra_node,
    extra_node_finding,
    limits_reached,
    may_limit,
    reference_finding,
)
from onnxscope.generation.references import Reference
from onnxscope.phrases import phrase, public
from onnxscope.runtime import Run
from onnxscope.transforms import with_float_activations, with_reads_renamed
from onnxscope.verification import Array, Precision, Task, TaskFigures, task_figures

# Rounding falls otherwise in every edited model, which over a few steps can pass for a gain.
_LEAST_STEPS, _LEAST_GAIN = 4, 1.5
_ROTATIONS = 8  # Of the text. Each takes one uncached run of either model.
_MOST_LIMITS_TRIED = 2  # Each try runs the loop again.


@dataclass(frozen=True, slots=True)
class Decoded:
    """The steps that ran. `rows` has the last logits of each, and `tokens` all that they were fed."""

    loop: Loop
    tokens: list[int]
    prompt: int
    first: Turn
    rows: Sequence[Array]

    def turn(self, step: int) -> Turn:
        """Run up to a step again. Keeping every step's caches would take quadratic memory."""
        turns = self.loop.turns(self.tokens, self.prompt)
        return next(islice(turns, step, None)) if step else self.first


@dataclass(slots=True)
class Verdict:
    """What one check gives: errors by step, and its finding with the run of that step."""

    errors: dict[int, float] = field(default_factory=dict)
    figures: dict[int, TaskFigures | None] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    run: Run | None = None
    checks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_against_itself(decoded: Decoded) -> Verdict:
    loop = decoded.loop
    if loop.takes_one_token:
        return Verdict(notes=["The model takes one token at a time, so it has no uncached run."])
    graphs = loop.model.graph, loop.first.graph
    exact = float_precision(*graphs)
    verdict, bad, leaks = _scan(decoded, exact)
    judged, precision = decoded, exact
    if (bad is not None or leaks) and own_precision(*graphs) != exact:
        # Rounding to a level turns a last bit into a visible error, which a fault could hide in.
        judged = _without_rounding(decoded)
        precision = own_precision(judged.loop.model.graph, judged.loop.first.graph)
        _, bad, leaks = _scan(judged, precision)
        verdict.notes.append(
            "The model rounds its activations, so its errors against an uncached run hold drift. "
            + (
                "The steps were judged with the activations left in float."
                if precision == exact
                else f"Only an error above {precision.rtol} counts as a fault."
            )
        )
    verdict.checks = ["no position depends on a later token"]
    if loop.has_cache:
        verdict.checks.append(
            f"each cached step against an uncached run, within {precision.rtol:g}"
        )
    if bad is not None or leaks:
        verdict.findings, verdict.run = _explain(judged, 0 if leaks else bad or 0, precision)
        if judged is not decoded:  # What is shown is the user's model, whose names are the same.
            verdict.run = decoded.turn(verdict.findings[0].step or 0).capture()
    return verdict


def _scan(decoded: Decoded, precision: Precision) -> tuple[Verdict, int | None, bool]:
    """The errors, the first step beyond the tolerance, and whether the prompt sees its future."""
    loop, prompt, verdict, bad = decoded.loop, decoded.prompt, Verdict(), None
    leaks = find_leak(loop, decoded.tokens[:prompt], precision, decoded.first) is not None
    if prompt == 1 and find_leak(loop, decoded.tokens[:2], precision):
        bad = 1  # A prompt of one token has no future to see.
    expected, may_leak = Expected(loop, decoded.tokens), True
    for step, row in islice(enumerate(decoded.rows), 1, None):
        wanted = expected.after(prompt + step)
        if bad is None and wanted is not None and distance(row, wanted) > precision.rtol:
            # A longer run may differ by right, as where the rotary base changes with the length.
            wanted = expected.exactly(prompt + step)
            if wanted is not None and distance(row, wanted) > precision.rtol:
                bad = step
            elif may_leak:  # The step is right, and yet a later token changed its position.
                may_leak = False
                bad = _first_leaking_step(decoded, step + 1, precision)
        if wanted is None:
            verdict.findings = [_unchecked(step, phrase("an uncached run"))]
            break
        if loop.has_cache:
            verdict.errors[step] = distance(row, wanted)
    return verdict, bad, leaks


def _first_leaking_step(decoded: Decoded, start: int, precision: Precision) -> int | None:
    for step in range(start, len(decoded.rows)):
        if find_leak(decoded.loop, decoded.tokens[: decoded.prompt + step], precision):
            return step
    return None


def _without_rounding(decoded: Decoded) -> Decoded:
    own = dict.fromkeys((decoded.loop.model, decoded.loop.first))
    models = [model.on(with_float_activations(model.graph)) for model in own]
    if models == list(own):
        return decoded
    loop = Loop(*models)
    turns = loop.turns(decoded.tokens, decoded.prompt)
    first = next(turns)
    rows = [turn.logits[-1].copy() for turn in turns if turn.ok]
    if not first.ok or len(rows) + 1 < len(decoded.rows):
        return decoded
    return replace(decoded, loop=loop, first=first, rows=[first.logits[-1], *rows])


def _explain(decoded: Decoded, step: int, precision: Precision) -> tuple[list[Finding], Run]:
    loop, tokens = decoded.loop, decoded.tokens[: decoded.prompt + step]
    uncached = loop.uncached(tokens)
    if distance(uncached.again({}).logits[-1], uncached.logits[-1]) > precision.rtol:
        run = decoded.first.capture()
        random = [f for f in examine(run).findings if f.kind == "nondeterministic"]
        message = phrase("two runs of the same tokens give different logits")
        plain = Finding(kind="nondeterministic", severity="error", message=message)
        return [replace((random or [plain])[0], severity="error", step=0)], run
    if leak := find_leak(loop, tokens, precision, uncached):
        finding, run = leak_finding(leak, step)
        return [finding], decoded.turn(step).capture() if step and loop.has_cache else run
    bad = BadStep(decoded.turn(step), uncached, precision)
    return [cached_step_finding(bad, step)], bad.run


def check_against_reference(decoded: Decoded, reference: Reference, before: int | None) -> Verdict:
    """A departure from step `before` on is not looked into, since that step is known to be bad."""
    graphs, prompt, verdict = (
        (decoded.loop.model.graph, *reference.graphs),
        decoded.prompt,
        Verdict(),
    )
    limit, drifts = float_precision(*graphs).rtol, any(map(is_quantized, graphs))
    bad, found = None, None
    for step, row in enumerate(decoded.rows):
        wanted = reference.after(prompt + step)
        if wanted is not None and wanted.shape != row.shape:
            raise OnnxscopeError(
                f"The model has logits for {row.size:,} tokens, and the reference for "
                f"{wanted.size:,}. They must share a vocabulary."
            )
        if not drifts and bad is None and wanted is not None and distance(row, wanted) > limit:
            wanted = reference.exactly(prompt + step)
            bad = step if wanted is not None and distance(row, wanted) > limit else None
        if wanted is None:
            verdict.findings.append(_unchecked(step, phrase("the reference")))
            break
        verdict.errors[step] = distance(row, wanted)
        verdict.figures[step] = task_figures(row[None], np.asarray(wanted)[None], Task("logits"))
    errors = list(verdict.errors.values())
    if drifts:
        bad, found = _limit_under_drift(decoded, reference, errors) or (
            _fault_under_drift(decoded, reference, errors, limit),
            None,
        )
        if bad is None and max(errors, default=0) > limit:
            verdict.notes.append(
                "The difference from the reference has no jump, so it counts as the drift of "
                "quantization. A fault that is smaller than this drift would not show."
            )
    within = "for a jump above the drift" if drifts else f"within {limit:g}"
    verdict.checks.append(f"each step against {reference.name}, {within}")
    if bad is not None and (before is None or bad < before):
        turn = decoded.turn(bad)
        symptom = phrase(
            "the logits depart from those of {reference}, by {error:.2g} of their spread",
            reference=public(reference.name),
            error=public(errors[bad]),
        )
        verdict.run, wanted = turn.capture(), reference.exactly(prompt + bad)
        limit = max([limit, *errors[:bad], errors[bad] / 2]) if drifts else limit
        if found is None and wanted is not None:
            found = extra_node(turn, verdict.run, wanted, limit)
        found = found or blamed(reference.compare(decoded.loop, turn, prompt + bad))
        verdict.findings.insert(0, reference_finding(found, symptom, bad))
    return verdict


def _limit_under_drift(
    decoded: Decoded, reference: Reference, errors: Sequence[float]
) -> tuple[int, Finding] | None:
    """The step from which an index is cut down, if the model is nearer its reference without that.

    Drift blurs the step at which the errors rise. Taking the node out shows it exactly.
    """
    model, first = decoded.loop.model, decoded.loop.first
    if len(errors) < _LEAST_STEPS or not may_limit(model.graph):
        return None
    last = decoded.turn(len(errors) - 1).capture()
    indices = (
        (id, node, operand)
        for id, node, operand in limits_reached(last)
        if node.graph.parent is None and last[id].dtype.kind in "iu"
    )
    for id, node, operand in islice(indices, _MOST_LIMITS_TRIED):
        edited = model.on(with_reads_renamed(model.graph, {id: operand}))
        loop = Loop(edited, None if first is model else first)
        turns = islice(loop.turns(decoded.tokens, decoded.prompt), len(errors))
        rows = [turn.logits[-1].copy() for turn in turns if turn.ok]
        changed = [at for at, row in enumerate(rows) if distance(row, decoded.rows[at]) > 0]
        if len(rows) < len(errors) or len(changed) < _LEAST_STEPS:
            continue
        wanted = (np.asarray(reference.after(decoded.prompt + at)) for at in changed)
        without = median(map(distance, (rows[at] for at in changed), wanted))
        if median(errors[at] for at in changed) > _LEAST_GAIN * without:
            for step in changed:  # The first in which this node does anything.
                run = decoded.turn(step).capture()
                if id in run and not np.array_equal(run[operand], run[id]):
                    gain = phrase("the steps from here on are nearer to")
                    return step, extra_node_finding(node, run[operand], run[id], gain)
    return None


def _fault_under_drift(
    decoded: Decoded, reference: Reference, errors: Sequence[float], floor: float
) -> int | None:
    """Some text drifts more than other. A fault stays at its position when the text is moved."""
    earlier = ((row, reference.after(n)) for n, row in enumerate(decoded.first.logits[:-1], 1))
    drift = [distance(row, wanted) for row, wanted in earlier if wanted is not None]
    jump, beyond = first_jump(errors, drift, floor), first_beyond_drift(errors)
    if jump is None or (beyond is not None and beyond <= jump):
        return beyond
    tokens, start = decoded.tokens[: decoded.prompt + len(errors) - 1], decoded.prompt - 1
    cuts = {len(tokens) * n // _ROTATIONS for n in range(_ROTATIONS)}
    tried = [_errors_on(tokens[cut:] + tokens[:cut], decoded, reference) for cut in sorted(cuts)]
    if not (whole := [own for own in tried if len(own) == len(tokens)]):
        return beyond
    typical = np.exp(np.log(np.maximum(whole, floor)).mean(0)).tolist()
    position = steepest_rise(typical, start, floor)
    steps = (beyond, None if position is None else position - start)
    return min((step for step in steps if step is not None), default=None)


def _errors_on(tokens: list[int], decoded: Decoded, reference: Reference) -> list[float]:
    """The `distance` at each position at which both run."""
    ours, theirs = Expected(decoded.loop, tokens), reference.on(tokens)
    rows = ((ours.after(n), theirs.after(n)) for n in range(1, len(tokens) + 1))
    return [distance(row, wanted) for row, wanted in rows if row is not None and wanted is not None]


def _unchecked(step: int, what: str) -> Finding:
    message = phrase(
        "{what} fails at this length, so later steps are not held against it", what=what
    )
    return Finding(kind="incomplete", severity="warning", message=message, step=step)
