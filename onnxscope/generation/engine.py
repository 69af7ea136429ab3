"""`generate`: runs a decoder's loop, and checks each step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any, Unpack

from onnxscope.comparison.references import is_function
from onnxscope.display import ProgressBar, count
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import errors_first
from onnxscope.generation.arguments import (
    first_step_of,
    further_inputs,
    open_loop,
    read_prompt,
    wiring_for,
)
from onnxscope.generation.checking import (
    Decoded,
    Verdict,
    check_against_itself,
    check_against_reference,
)
from onnxscope.generation.failed_steps import failure_findings
from onnxscope.generation.loop import Loop, Turn
from onnxscope.generation.references import CalledReference, OnnxReference, Reference
from onnxscope.generation.result import Generation, Step
from onnxscope.incomplete import collect_incomplete, guarded
from onnxscope.inputs import InputsLike, Value
from onnxscope.runtime import ModelLike, Options, RunOptions, resolve, with_run_options
from onnxscope.runtime.calls import CalledModel, CallSequence


@with_run_options
def generate(
    model: ModelLike,
    prompt: Any,
    steps: int = 32,
    reference: Any = None,
    *,
    inputs: InputsLike | None = None,
    wiring: Mapping[str, str] | None = None,
    tokenizer: Any = None,
    first_step: ModelLike | None = None,
    buffer: int | None = None,
    **options: Unpack[RunOptions],
) -> Generation:
    """Run a decoder's loop greedily, and find the first step at which the export is wrong.

    A cached step must agree with an uncached run of the same tokens, and no position may depend
    on a later token. Only a bad step has its tensors captured.

    Args:
        model: The decoder.
        prompt: Token ids, or text.
        steps: How many calls to make. The prompt is step 0, and each step gives one token.
        reference: An ONNX decoder, a torch module, or a function from ids to logits. It is fed
            the tokens that the model chose.
        inputs: Inputs that stay the same in every step, such as an encoder's outputs.
        wiring: For an input, the output that it takes from the step before, or its role, such as
            "tokens" or "mask". The key "logits" names that output. The rest is worked out.
        tokenizer: A tokenizer.json or a fast tokenizer. By default, the one beside the model.
        first_step: The model that takes the prompt, if `model` is a "with past" export.
        buffer: The length of caches that are written in place: GroupQueryAttention's shared
            buffer, or static caches whose length the model leaves open.
        **options: The run options below.

    Returns:
        The steps, with `first_bad_step`, `tokens` and `findings`.

    >>> from onnxscope import example
    >>> steps = onnxscope.generate(example("decoder_stuck.onnx"), [3, 9, 27, 17, 51], steps=4)
    >>> steps.first_bad_step
    1
    """
    for name, number in (("steps", steps), ("buffer", 1 if buffer is None else buffer)):
        if not isinstance(number, Integral) or number < 1:
            raise OnnxscopeError(f"{name} must be a positive number, not {number!r}.")
    if not isinstance(wiring := wiring or {}, Mapping):
        raise OnnxscopeError(f"The wiring is a dict of names, not a {type(wiring).__name__}.")
    given = resolve(model)
    graph, options = given.runnable(), given.options(options)
    first = first_step_of(graph, first_step)
    further = further_inputs(inputs, graph, first)
    loop = open_loop(graph, first, further, wiring, Options.of(**options), buffer)
    ids, tokenizer = read_prompt(prompt, loop, tokenizer)
    if reference is not None and not is_function(reference):
        reference = _reference_loop(reference, loop, further, wiring)
    notes = loop.model.wiring.remarks(graph)
    if loop.room and len(ids) > loop.room:
        raise OnnxscopeError(f"The prompt has {len(ids):,} tokens, and only {loop.room:,} fit.")

    sequence = CallSequence(options.get("memory"))
    decoded, last = _decode(loop, ids, steps, sequence, options)
    if last.ok and len(decoded.rows) < steps:
        done = count(len(decoded.rows), "step")
        notes.append(f"The loop stopped after {done}: only {loop.room:,} tokens fit.")
    if loop.appended:
        notes.append("The model returns only the new keys and values, so the loop appended them.")
    own, theirs, failed = Verdict(), Verdict(), Verdict()
    with collect_incomplete() as incomplete:
        if decoded.rows:
            with guarded("the cached steps"):
                own = check_against_itself(decoded)
        if decoded.rows and reference is not None:
            reference = _reference(reference, decoded)
            known = min((f.step or 0 for f in own.findings if f.severity == "error"), default=None)
            with guarded("the reference"):
                theirs = check_against_reference(decoded, reference, known)
        if not last.ok:
            at = len(decoded.rows)
            failed.findings, failed.run = failure_findings(last, at, len(ids) + at)
    verdicts = (theirs, own, failed)  # Each reports only a step before those of the later ones.
    tokens = [int(row.argmax()) for row in decoded.rows]
    made = [
        Step(
            step=step,
            token=token,
            text=_text(tokenizer, [token]),
            error=own.errors.get(step),
            reference_error=theirs.errors.get(step),
            figures=theirs.figures.get(step),
        )
        for step, token in enumerate(tokens)
    ]
    findings = errors_first([*(f for v in verdicts for f in v.findings), *incomplete])
    run = next((verdict.run for verdict in verdicts if verdict.run is not None), None)
    if run is not None and sequence.at(bad := findings[0].step or 0) is None:
        sequence = _with_step(sequence, bad, decoded.turn(bad))
    return Generation(
        graph=graph if run is None else run.graph,
        prompt=tuple(ids),
        steps=(*made, *([] if last.ok else [Step(step=len(made), token=None)])),
        findings=findings,
        sequence=sequence,
        run=run,
        text=_text(tokenizer, tokens),
        reference=reference.name if isinstance(reference, Reference) else None,
        wiring=loop.model.wiring.to_dict(),
        checks=(*own.checks, *theirs.checks),
        notes=(*notes, *own.notes, *theirs.notes, *sequence.notes),
    )


def _decode(
    loop: Loop, prompt: list[int], steps: int, sequence: CallSequence, options: RunOptions
) -> tuple[Decoded, Turn]:
    """The steps that ran, and the last call, which may have failed."""
    called = {model: CalledModel.of(model.graph, options) for model in (loop.first, loop.model)}
    tokens, rows, first = list(prompt), [], None
    with ProgressBar("Generating", steps, enabled=options.get("progress")) as bar:
        for bar.done, turn in enumerate(loop.turns(tokens, len(prompt)), 1):
            first = first or turn
            sequence.add(called[turn.model], turn.feeds, turn.outputs, error=turn.error)
            if turn.ok:
                rows.append(turn.logits[-1].copy())
                tokens += [int(rows[-1].argmax())] if len(rows) < steps else []
    assert first
    return Decoded(loop, tokens[: len(prompt) + len(rows) - 1], len(prompt), first, rows), turn


def _with_step(sequence: CallSequence, step: int, turn: Turn) -> CallSequence:
    """A step is known to be bad only after the loop, which may have dropped it to save memory."""
    model = sequence.models[-1 if step else 0]
    call = CallSequence().add(model, turn.feeds, turn.outputs, error=turn.error)
    call = replace(call, index=step, step=max(step - len(sequence.models) + 1, 0))
    calls = sorted([*sequence.calls, call], key=lambda call: call.index)
    return CallSequence.of(calls, sequence.tallies, sequence.budget)


def _reference_loop(
    reference: ModelLike, ours: Loop, further: Mapping[str, Value], wiring: Mapping[str, str]
) -> Loop:
    graph, options = resolve(reference).runnable(), ours.model.options
    first = first_step_of(graph, None)
    ours.model.graph.weights.files_read |= graph.weights.files_read
    return open_loop(graph, first, further, wiring_for(graph, wiring), options)


def _reference(reference: Any, decoded: Decoded) -> Reference:
    if isinstance(reference, Loop):
        return OnnxReference(reference, decoded.tokens)
    return CalledReference(reference, decoded.loop, decoded.tokens, decoded.rows[0].size)


def _text(tokenizer: Any, tokens: list[int]) -> str | None:
    return None if tokenizer is None else tokenizer.decode(tokens, skip_special_tokens=False)
