"""Runs a model, and asks each explainer in turn."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from onnxscope.checks.model import structural_findings
from onnxscope.diagnosis.branches import idle_branches_note, nodes_reached
from onnxscope.diagnosis.context import Context
from onnxscope.diagnosis.explainers import (
    column_order,
    declarations,
    decoder_steps,
    feeds,
    first_rows,
    fixed_windows,
    known_faults,
    non_finite,
    randomness,
    resized_batches,
    static_batch,
    suspicious,
    traced_inputs,
    unchecked_indices,
    unknown_categories,
    unread_elements,
    whole_model_run,
    wrong_preprocessing,
)
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.without_inputs import explore
from onnxscope.display import join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding, errors_first, has_error
from onnxscope.graph.analysis import unused_inputs
from onnxscope.incomplete import collect_incomplete, guarded
from onnxscope.inputs import InputsLike
from onnxscope.runtime import (
    ExecutionError,
    Failure,
    Options,
    Resolved,
    Run,
    RunOptions,
    resolve,
    run,
)
from onnxscope.transforms import lacks_weights

# To add an explainer of a run's values, add its topic and its function here. With True, it is
# asked only if nothing failed, since a failure leaves misleading values behind.
_EXPLAINERS = (
    ("NaN and Inf", non_finite.explain, True),
    ("unread elements", unread_elements.explain, True),
    ("the rows of the batch", first_rows.explain, True),
    ("pooling windows", fixed_windows.explain, True),
    ("resized batches", resized_batches.explain, True),
    ("suspicious values", suspicious.explain, False),
    ("the preprocessing", wrong_preprocessing.explain, False),
    ("the categories", unknown_categories.explain, False),
    ("the order of the columns", column_order.explain, False),
)


def diagnose_model(given: Resolved, inputs: InputsLike | None, options: RunOptions) -> Report:
    """`diagnose`, for one model."""
    if inputs is None and given.saved_report:
        return given.saved_report
    graph, held = given.graph, given.run if inputs is None else None
    if given.left_out and (held is not None or lacks_weights(graph)):
        # A diagnosis would take what a snapshot left out for a fault of the model.
        raise OnnxscopeError(
            f"No diagnosis can be made from this snapshot: it lacks {join_words(given.left_out)}. "
            "Its `findings` and `run.failure` have what the saving machine saw."
        )
    if held is not None:
        return _with_idle_branches(examine(held))
    options = given.options(options)
    chosen = Options.of(**options)
    if chosen.compiles:
        from onnxscope.diagnosis.compiling_providers import with_provider_checked

        on_the_cpu = diagnose_model(resolve(graph), inputs, {**options, "providers": None})
        if checked := with_provider_checked(on_the_cpu, options):
            return checked
    if inputs is not None:
        return _with_idle_branches(examine(run(graph, inputs, **options)))
    return explore(graph, chosen, examine)


def examine(captured: Run) -> Report:
    """The diagnosis of a run that has been made."""
    context = Context(captured)
    with collect_incomplete() as incomplete:
        findings = _findings(context)
    notes = (*captured.caveats, *context.notes)
    return Report(errors_first([*findings, *incomplete]), captured, notes=notes)


def _with_idle_branches(report: Report) -> Report:
    note = idle_branches_note(report.graph, nodes_reached(report.run))
    return replace(report, notes=(*report.notes, *note))


def _explain_failures(context: Context, failures: Sequence[Failure]) -> list[Finding]:
    """A healthy model is spared the import of these explainers, and of the next function's."""
    if not failures:
        return []
    from onnxscope.diagnosis.failures import explain_failures

    return explain_failures(context, failures)


def _explain_refusal(context: Context) -> Finding | None:
    if not (context.graph.faults or isinstance(context.untouched, ExecutionError)):
        return None
    from onnxscope.diagnosis.load_remedies.search import explain_refusal

    return explain_refusal(context)


def _findings(context: Context) -> list[Finding]:
    captured = context.run
    if captured.interrupted:
        return _explain_failures(context, captured.failures[-1:])
    bad_feeds = context.guarded(
        "the inputs", lambda: static_batch.reblame(context, feeds.explain(context))
    )
    bad_feeds = (
        context.guarded("the inputs", lambda: traced_inputs.explain(context, bad_feeds))
        or bad_feeds
    )
    # A refused model runs for nobody, so what its parts did when cut out is beside the point.
    if refusal := context.guarded("the refusal", lambda: [_explain_refusal(context)]):
        return [*refusal, *bad_feeds]
    broken = structural_findings(context.graph)
    failures = [
        failure
        for failure in captured.failures
        if not (failure.stage == "feed" and bad_feeds)
        and not (failure.stage == "graph" and broken)
        and not (bad_feeds and failure.stage == "run")
    ]
    if bad_feeds:
        from onnxscope.diagnosis.explainers import feed_failures

        in_a_run = [failure for failure in captured.failures if failure.stage == "run"]
        in_a_run = [f for f in in_a_run if not traced_inputs.accounts_for(bad_feeds, f)]
        bad_feeds = feed_failures.with_failures(context, bad_feeds, in_a_run)
    findings = [*broken, *bad_feeds, *_explain_failures(context, failures)]
    if not broken:
        with guarded("the decoder's step"):
            findings = decoder_steps.reconsider(context, findings)
    random = context.guarded("random ops", lambda: randomness.explain(context))
    if not captured.failures:
        findings += context.guarded("the indices", partial(unchecked_indices.explain, context))
    has_failed = has_error(findings)
    # A plain run knows nothing of overrides, and goes on to nodes that a paused one has not tried.
    if not has_failed and not captured.caveats:
        explain = partial(whole_model_run.explain, context, is_random=bool(random))
        findings += context.guarded("the untouched run", explain)
    for topic, explainer, needs_clean_run in _EXPLAINERS:
        if not (has_failed and needs_clean_run):
            findings += context.guarded(topic, partial(explainer, context))
    unused = () if broken else unused_inputs(context.graph, context.mattering)
    findings += [*random, *unused]
    if not context.graph.faults:
        findings += context.guarded("the model", partial(known_faults.explain, context, findings))
    return declarations.without_symptoms(context, findings)
