"""Diagnoses a model, repairs what is its own fault, and verifies the result."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnxscope.checks.model import misnamed_inputs
from onnxscope.diagnosis import Report, examine, explore
from onnxscope.display import Block, Fields, Heading, Span, count, join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding
from onnxscope.graph import Graph
from onnxscope.repairs.export_edits import (
    GraphChange,
    Oracle,
    as_meant,
    graph_change_for,
    restated,
    wrong_declarations,
)
from onnxscope.repairs.frozen_dims import (
    FreedDim,
    fed_sizes,
    free_dims,
    proven_size_change,
    verify_freed_dims,
)
from onnxscope.repairs.load_faults import form_changes, grounds_of
from onnxscope.repairs.result import Repair
from onnxscope.runtime import ExecutionError, Options
from onnxscope.runtime.capture import capture
from onnxscope.shapes import Analysis, frozen_findings
from onnxscope.transforms import INPUT_ACTIONS, Feeds, apply_edits, full_check, without_leftovers
from onnxscope.verification import Trials, Unverified, compare_outputs

_MOST_ROUNDS = 12
_MOST_SHOWN = 4
_REARRANGING = ("transpose", "reshape", "swap_inputs")
_AS_MEANT = {
    "swapped_inputs": " with the two feeds swapped",
    "dropout": " with Dropout off",
    "version": " with that stamp",
}


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class RepairedExport(Repair):
    """The Repair of an export's faults.

    `changes` say what was repaired. Without a `graph`, they were tried, and were not enough.
    """

    changes: tuple[GraphChange, ...] = ()

    def describe(self) -> Sequence[Block]:
        style: Any = "good" if self.ok else "error"
        label = "changed" if self.verified else "tried"
        return [
            *(block for finding in self.findings[:_MOST_SHOWN] for block in finding.describe()),
            Heading([Span(self.original.name, "name"), ": ", Span(self.summary, style)]),
            *([Fields([(label, change.text) for change in self.changes])] if self.changes else []),
            *self._closing(),
        ]

    def to_dict(self) -> dict[str, Any]:
        return {**Repair.to_dict(self), "changes": [change.to_dict() for change in self.changes]}


def mend(original: Graph, feeds: Feeds | None, options: Options) -> RepairedExport:
    """Frees every frozen dim if it can, and otherwise only those that the feeds need."""
    if lost := next((f for f in original.faults if f.kind == "missing_weight" and f.node), None):
        raise OnnxscopeError(f"{lost.message}. Put the whole data file beside the model.")
    result = _mend(original, feeds, options, only_fed=False)
    if feeds and not result.ok and any(change.kind == "baked_size" for change in result.changes):
        spared = _mend(original, feeds, options, only_fed=True)
        return spared if spared.verified else result
    return result


def _mend(
    original: Graph, feeds: Feeds | None, options: Options, *, only_fed: bool
) -> RepairedExport:
    """One fault may hide another, so the model is diagnosed again after each amendment."""
    graph, changes, freed_dims = original, list[GraphChange](), list[FreedDim]()
    report = _diagnose(graph, feeds, options)
    # A model that did not load has no outputs, so later changes are held against the first that does.
    loadable, loaded_after, grounds = original, 0, list[str]()
    for _ in range(_MOST_ROUNDS):
        proposed = _graph_changes(report, feeds, freed_dims, only_fed=only_fed)
        change = next((change for change in proposed if change not in changes), None)
        if change is None:
            break
        changes.append(restated(change, graph, original))
        graph = without_leftovers(apply_edits(graph, {}, change.edits)[0], graph)
        # Outputs that were shown to be wrong are no reference either.
        was_wrong = report.ok and change in map(proven_size_change, report.findings)
        if change.kind == "load" or was_wrong:
            loadable, loaded_after = graph, len(changes)
            grounds += grounds_of(report, change)
        ran, report = report.ok, _diagnose(graph, feeds, options)
        if feeds and change.kind == "swapped_inputs" and ran and not report.ok:
            _, feeds = as_meant([change], feeds)  # The caller had swapped them to make up for it.
            report = _diagnose(graph, feeds, options)
    result = RepairedExport(
        original=original,
        graph=None,
        ok=False,
        summary="",
        findings=_left(report),
        notes=report.notes,
        changes=tuple(changes),
    )
    if not report.ok:
        frozen = _still_frozen(original, report, is_freed=bool(freed_dims))
        summary = f"not repaired: {frozen or _who_can_mend(report.findings[0])}"
        # What fails after sizes were freed in vain may be an operand that the file does not have.
        findings = _left(_diagnose(original, feeds, options)) if freed_dims else result.findings
        return replace(result, summary=summary, findings=findings)
    if not changes:
        return _unchanged(result)
    try:
        oracle = Oracle(loadable, changes[loaded_after:], options)
        seen = (*grounds, *_verify(oracle, report, changes[loaded_after:], options))
        if freed_dims:  # Later ones free further dims, from the same working sizes.
            others = tuple(sizes for unfrozen in freed_dims for sizes in unfrozen.others)
            splits = tuple(split for unfrozen in freed_dims for split in unfrozen.splits)
            whole = replace(freed_dims[0], others=others, splits=splits)
            more, cautions = verify_freed_dims(oracle, graph, whole, report.run.inputs)
            seen, result = (*seen, *more), replace(result, notes=(*result.notes, *cautions))
        if (problem := full_check(graph)) and not full_check(original):
            raise Unverified(f"it fails onnx's check: {problem}")
    except (Unverified, ExecutionError) as error:
        summary = f"not repaired, since the result could not be verified: {error}. Export it again"
        return replace(result, summary=summary, findings=_left(_diagnose(original, feeds, options)))
    return replace(
        result,
        graph=graph,
        ok=True,
        summary=f"repaired {count(len(changes), 'fault')}",
        verification=seen,
        notes=(*result.notes, *_cautions(graph, changes)),
    )


def _diagnose(graph: Graph, feeds: Feeds | None, options: Options) -> Report:
    if feeds is None:
        return explore(graph, options, examine)
    return examine(capture(graph, feeds, options))


def _graph_changes(
    report: Report, feeds: Feeds | None, freed_dims: list[FreedDim], *, only_fed: bool
) -> Iterator[GraphChange]:
    graph = report.graph
    changes = list(filter(None, (graph_change_for(graph, finding) for finding in report.findings)))
    # Where a size is frozen, a declaration that says dynamic is what was meant, so it waits.
    waiting = [change for change in changes if change.kind == "declaration" and report.ok]
    yield from (change for change in changes if change not in waiting)
    if graph.faults:
        return
    # A mask's 0 and 1 are valid ids in most tables, so a swapped export often runs.
    yield from filter(
        None, (graph_change_for(graph, finding) for finding in misnamed_inputs(graph))
    )
    analysis = Analysis(graph)
    yield from form_changes(analysis)
    if unfrozen := free_dims(analysis, feeds, only_fed=only_fed):
        freed_dims.append(unfrozen)
        yield unfrozen.graph_change
    yield from filter(None, map(proven_size_change, report.findings))
    # To declare what such a model does would hide that it drops or cuts up the user's data.
    if any(map(_spoils_the_result, report.findings)):
        return
    yield from waiting
    if declarations := wrong_declarations(analysis):
        yield declarations


def _spoils_the_result(finding: Finding) -> bool:
    """A warning that an axis of the inputs is not followed, although the model runs."""
    on_an_axis = any(source.kind == "input_dim" for source in finding.sources[:1])
    return finding.kind in ("frozen_dim", "unused_input") and on_an_axis


def _verify(
    oracle: Oracle, report: Report, changes: Sequence[GraphChange], options: Options
) -> Iterator[str]:
    graph, feeds, kinds = report.graph, report.run.inputs, {change.kind for change in changes}
    inputs = "generated inputs" if report.generated else "the inputs"
    Trials(graph, feeds, replace(options, optimization="all")).outputs()
    yield f"it runs on {inputs}, with onnxruntime's optimizations and without"
    if not changes or ("baked_size" in kinds and _misfit(oracle.original, feeds)):
        return
    try:
        expected = oracle.expected(feeds)
    except ExecutionError:
        if "baked_size" not in kinds:  # Only that keeps the original from running here.
            raise
    else:
        compare_outputs(oracle.run(graph, feeds), expected).require(f"on {inputs}")
        how = ",".join(words for kind, words in _AS_MEANT.items() if kind in kinds)
        yield f"its outputs are the original's{how}"
    if "dropout" in kinds and all(f.kind != "nondeterministic" for f in report.findings):
        trials = Trials(graph, feeds, options)
        compare_outputs(trials.outputs(), trials.outputs()).require("in a second run")
        yield "two runs agree"


def _misfit(graph: Graph, feeds: Feeds) -> bool:
    """At such sizes a model fails, or runs by accident, so its outputs are no reference."""
    analysis = Analysis(graph)
    return bool(analysis.misfits(fed_sizes(analysis, feeds)))


def _left(report: Report) -> tuple[Finding, ...]:
    """A dim that stays frozen is worth a word, although these inputs do not meet it."""
    if not report.ok or report.generated or report.graph.faults:
        return report.findings
    frozen = frozen_findings(Analysis(report.graph))
    return tuple(dict.fromkeys((*report.findings, *frozen)))


def _unchanged(result: RepairedExport) -> RepairedExport:
    if frozen := [finding for finding in result.findings if _is_frozen_by_export(finding)]:
        return replace(result, summary=f"not repaired: {_who_can_mend(frozen[0])}")
    if any(map(_spoils_the_result, result.findings)):
        why = "it runs, but does not follow these inputs' sizes, and no edit is known to help"
        return replace(result, summary=f"not repaired: {why}")
    left = ", and no edit helps with its warnings" if result.findings else ""
    return replace(result, ok=True, summary=f"nothing to repair: it runs{left}")


def _is_frozen_by_export(finding: Finding) -> bool:
    """A dim that must fit a weight's axis is no fault: that source has a note, and no value."""
    sources = finding.sources[:1] if finding.kind == "frozen_dim" else ()
    return any(source.kind == "constant" and source.value is not None for source in sources)


def _still_frozen(original: Graph, report: Report, *, is_freed: bool) -> str | None:
    """The inputs are not at fault for a size that the model declares dynamic, yet cannot take."""
    finding = report.findings[0]
    is_rearranged = finding.fix and any(e.action in _REARRANGING for e in finding.fix.edits)
    if finding.kind != "shape_mismatch" or is_rearranged or original.faults:
        return None
    source = finding.sources[0]
    if source.kind == "input_dim" and source.axis and not is_freed:
        return None  # The model was built for that size, as it never is for a batch.
    analysis = Analysis(original)
    limits = {name: limits.frozen for name, limits in analysis.limits.items()}
    if frozen := join_words(
        f"{analysis.symbols[name].declared or name}={limits[name]:,}"
        for name, size in fed_sizes(analysis, report.run.inputs).items()
        if limits.get(name) not in (None, size)
    ):
        return f"it takes inputs only with {frozen}, and only a new export can free it"
    return "its frozen sizes were freed, but these sizes need a new export" if is_freed else None


def _who_can_mend(finding: Finding) -> str:
    if finding.kind == "incomplete":
        return "the diagnosis did not finish, so the model may have faults that were not repaired"
    if finding.facts.get("overflowed") in ("float16", "bfloat16"):
        return (
            "it needs a new conversion; given the float32 model as its reference, `fix` makes one"
        )
    if name := finding.facts.get("traced_input"):
        return f"only a new export can repair it, in which {name} stays an input"
    if name := finding.facts.get("misnamed_input"):
        return f"only a new export can repair it, in which {name} is the mask"
    edits = finding.fix.edits if finding.fix else ()
    blames_inputs = any(source.kind in ("input", "input_dim") for source in finding.sources[:1])
    edits_inputs = edits and edits[0].action in INPUT_ACTIONS
    if finding.kind == "bad_feed" or (edits_inputs and finding.kind != "frozen_dim"):
        return "the fault is in the inputs, and only other inputs can repair it"
    # No trial has shown that the inputs are wrong: the model may fail on legal ones.
    if blames_inputs and finding.kind != "frozen_dim":
        return "it needs other inputs, or a new export that handles these"
    if finding.kind == "runtime_error" and not finding.cause:
        return "its cause was not found"
    if finding.kind == "unsupported":
        return "only a new export, or another onnxruntime, can repair it"
    if finding.kind == "invalid_model" and edits:
        return "the edits that were tried are not enough, and no other is known"
    return "only a new export can repair it, since the file does not say what was meant"


def _cautions(graph: Graph, changes: Sequence[GraphChange]) -> Iterator[str]:
    kinds = {change.kind for change in changes}
    if "swapped_inputs" in kinds:
        yield "Feed it by name as before. Code that swapped the two feeds must stop doing so."
    norms = [node for node in graph.walk() if node.standard_op == "BatchNormalization"]
    if training := [n for n in norms if n.attribute("training_mode") or len(n.outputs) > 1]:
        yield (
            f"Still in training mode: {count(len(training), 'BatchNormalization')}, "
            f"such as {training[0].label}. Call model.eval(), and export again."
        )
