"""Gives a comparison's findings the causes that an experiment confirms, and their repair."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from onnxscope.comparison.alternatives.experiments import Experiment
from onnxscope.comparison.alternatives.fitting import base_value_hints
from onnxscope.comparison.alternatives.search import Budget, Cause, Explanation, find_causes
from onnxscope.comparison.alternatives.table import Alternative, Site
from onnxscope.comparison.alternatives.thresholds import Crossings, find_crossings
from onnxscope.comparison.blame import Blame
from onnxscope.comparison.blame_experiments import experiment_on
from onnxscope.comparison.quantization import N_BITS_OPS
from onnxscope.comparison.second_sample import SecondSample, few_wrong_labels
from onnxscope.comparison.tensor_differences import Gauge
from onnxscope.comparison.value_causes import ValueCause, find_value_cause
from onnxscope.comparison.wording import GROUP_DETAILS, extent_text
from onnxscope.display import count, join_words, jsonable
from onnxscope.findings import Edit, Finding, Fix, Source
from onnxscope.graph import Address, Node, attributes_with_defaults
from onnxscope.graph.analysis import (
    ARITHMETIC_OPS,
    DEQUANTIZE_OPS,
    MATMUL_OPS,
    ML,
    QUANTIZE_OPS,
    TREE_OPS,
)
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.verification import Trials, coarsest, compare_outputs

if TYPE_CHECKING:
    from onnxscope.comparison.causes import Evidence

_FROM_THE_REFERENCE = "the reference's file"
_MOST_COPIED_ELEMENTS = 64
_MOST_FINDINGS = 3
# Without a first cause, the rest of a long ranking is rounding or another kind of fault.
_MOST_UNEXPLAINED = 3


def with_confirmed_causes(
    evidence: "Evidence", gauge: Gauge, findings: Sequence[Finding]
) -> tuple[Finding, ...]:
    """The findings, in which each blamed node has had the table's alternatives tried on it."""
    blamed = {f.node_id for f in findings if f.kind == "mismatch" and f.severity == "error"}
    significant = [blame for blame in evidence.blame if blame.significant]
    # Against the model itself, no op can be meant otherwise.
    theirs = evidence.sides.alignment.theirs
    is_itself = evidence.sides.kind == "rows" or (
        evidence.sides.kind == "model" and theirs and theirs.graph is evidence.sides.ours.graph
    )
    if is_itself or not any(blame.node_id in blamed for blame in significant):
        return tuple(findings)
    significant.sort(key=lambda blame: blame.node_id not in blamed)
    return _Confirmer(evidence, gauge).findings(findings, significant)


class _Confirmer:
    def __init__(self, evidence: "Evidence", gauge: Gauge) -> None:
        self._evidence, self._gauge, self._budget = evidence, gauge, Budget()
        self._sides, self._graph = evidence.sides, evidence.sides.ours.graph
        self._labels = few_wrong_labels(evidence.sides, evidence.tensors.values())
        self._crossings: dict[str, tuple[Node, Crossings]] = {}
        self._searches: dict[str, Explanation] = {}
        self._value_causes: dict[str, ValueCause] = {}

    def findings(self, findings: Sequence[Finding], blames: Sequence[Blame]) -> tuple[Finding, ...]:
        causes = self._causes(blames)
        edits = tuple({e.target: e for _, cause in causes for e in cause.edits}.values())
        fixes = self._fixes(causes, edits)
        by_node = {finding.node_id: finding for finding in findings if finding.kind == "mismatch"}
        confirmed = [
            self._confirmed(blame, cause, fix, by_node.get(blame.node_id))
            for (blame, cause), fix in list(zip(causes, fixes, strict=True))[:_MOST_FINDINGS]
        ]
        explained = {id for id, search in self._searches.items() if search.causes}
        rest = [self._unexplained(f) for f in findings if f.node_id not in explained]
        return (*confirmed, *rest)

    def _causes(self, blames: Sequence[Blame]) -> list[tuple[Blame, Cause]]:
        """One for each kind of change, with the first blame that showed it."""
        merged: dict[tuple[str, str], tuple[Blame, Cause]] = {}
        unexplained = 0
        for blame in blames:
            causes = self._search(blame)
            unexplained += not causes
            for cause in causes:
                key = cause.alternatives[0].row, cause.alternatives[0].choice
                first, known = merged.get(key, (blame, Cause((), cause.rivals)))
                by_node = {
                    found.node: found for found in (*known.alternatives, *cause.alternatives)
                }
                merged[key] = first, replace(known, alternatives=tuple(by_node.values()))
            if unexplained >= _MOST_UNEXPLAINED or self._budget.is_spent:
                break
        return list(merged.values())

    def _search(self, blame: Blame) -> tuple[Cause, ...]:
        nodes = [self._graph.node(id) for id in blame.nodes]
        if any(node in QUANTIZE_OPS | DEQUANTIZE_OPS | N_BITS_OPS for node in nodes):
            return ()  # Its rounding would outlast any alternative.
        experiment = experiment_on(self._sides, self._gauge, self._evidence.tolerance, blame)
        if experiment is None:
            return ()
        for node in (node for node in nodes if node in TREE_OPS):
            if crossings := find_crossings(experiment, node):
                self._crossings[blame.node_id] = node, crossings
        hints = [hint for node in nodes for hint in self._hints(node, experiment)]
        fitted = [hint for node in nodes for hint in base_value_hints(experiment, node)]
        found = find_causes(experiment, nodes, hints=hints or fitted, budget=self._budget)
        self._searches[blame.node_id] = found
        is_open = not (found.causes or hints or self._labels or blame.node_id in self._crossings)
        module = self._sides.module
        if is_open and (value_cause := find_value_cause(experiment, nodes, self._budget, module)):
            self._value_causes[blame.node_id] = value_cause
        return found.causes

    def _hints(self, node: Node, experiment: Experiment) -> Iterator[Alternative]:
        """The node with the attributes and small constants that the reference's file has."""
        theirs = self._sides.alignment.theirs
        changes = [c for c in self._evidence.changes if c.node == node.id and c.reference_node]
        changes = [change for change in changes if change.kind in ("attribute", "weight")]
        if theirs is None or not changes:
            return
        other = theirs.graph.node(changes[0].reference_node or "")
        meant, site = (
            attributes_with_defaults(other),
            Site(node, experiment.run, experiment.iterations),
        )
        names = [change.name or "" for change in changes if change.kind == "attribute"]
        attributes = {name: meant.get(name) for name in names}
        if any(isinstance(value, np.ndarray) or value == () for value in attributes.values()):
            return
        rewrite = {"attributes": jsonable(attributes), "reshapes": bool(names)}
        weights = {change.name for change in changes if change.kind == "weight"}
        for at, value in site.constants(_MOST_COPIED_ELEMENTS) if weights else ():
            if node.inputs[at] in weights and other.input(at) and other.inputs[at] in theirs.run:
                copied = np.asarray(theirs.run[other.inputs[at]])
                if copied.shape == value.shape and copied.dtype.kind in "fiub":
                    rewrite["constants"] = {"copied": (copied.tolist(), value.dtype.name)}
                    rewrite["steps"] = [site.itself(at, "copied")]
                    names.append("constant")
        if names:
            listed = public(join_words(names))
            cause = phrase("{changes}", changes="; ".join(change.text for change in changes[:3]))
            advice = phrase("give it the reference's {names}", names=listed)
            edit = Edit("rewrite_node", node.id, rewrite)
            choice = f"{node.op_type} {' '.join(names)}"
            yield Alternative(node, _FROM_THE_REFERENCE, choice, cause, advice, edit)

    def _fixes(self, causes: Sequence[tuple[Blame, Cause]], edits: Sequence[Edit]) -> list[Fix]:
        """All the changes are tried together, on the whole model."""
        run, pairs = self._sides.ours.run, self._sides.alignment.pairs
        if not causes:
            return []
        ids = [tensor.id for tensor in self._graph.outputs if Address(tensor.id) in pairs]
        expected = {id: pairs[Address(id)][1].read() for id in ids}
        precision = coarsest(*map(self._gauge.precision, ids))
        trial = Trials(self._graph, run.inputs, run.options).attempt(
            edits,
            lambda got: (
                bool(ids) and compare_outputs(got, expected, self._evidence.tolerance, precision)
            ),
        )
        outcome = "the outputs match the reference"
        if len(causes) > 1:
            outcome = f"with all {len(causes)} changes, {outcome}"
        otherwise = (
            "its own error goes, but the outputs still differ" if ids else "its own error goes"
        )
        # What the reference's own file says needs no second sample.
        guesses = [cause for _, cause in causes if cause.alternatives[0].row != _FROM_THE_REFERENCE]
        doubt = None
        if trial and guesses:
            sample = SecondSample(self._sides, expected, self._evidence.tolerance, precision)
            doubts = (sample.doubt(cause, edits, self._labels) for cause in guesses)
            doubt = next(filter(None, doubts), None)
        return [
            trial.fix(cause.alternatives[0].advice, outcome, otherwise, loses=doubt)
            for _, cause in causes
        ]

    def _confirmed(self, blame: Blame, cause: Cause, fix: Fix, plain: Finding | None) -> Finding:
        order = {node: at for at, node in enumerate(self._graph.walk())}
        first, *others = sorted(cause.alternatives, key=lambda found: order[found.node])
        node = first.node
        is_alone = len(blame.nodes) == 1 and plain is not None
        details = [row for row in (plain.details if plain else ()) if row[0] not in GROUP_DETAILS]
        sources: tuple[Source, ...] = (node.as_source(),)
        why: str = first.cause
        if plain and first.row == _FROM_THE_REFERENCE:
            sources, why = plain.sources, plain.cause or why
        elif (
            plain
            and plain.cause
            and any(c.node == node.id and c.kind != "added" for c in self._evidence.changes)
        ):
            details.append(("the files", plain.cause))
        if others:
            labels = join_words((other.node.label for other in others), most=2)
            details.append(("also at", phrase("{nodes}", nodes=public(labels))))
        if cause.rivals:
            advice = cause.rivals[0].alternatives[0].advice
            details.append(("or", phrase("{advice}: these inputs fit that too", advice=advice)))
        if fix.kind == "workaround":
            why = phrase("a guess: {why}", why=why)
        if blame.node_id in self._crossings:
            details += _crossing_details(self._crossings[blame.node_id][1])
        return Finding(
            kind="mismatch",
            severity="error",
            message=plain.message if plain and is_alone else self._state(blame.tensor),
            cause=why,
            sources=sources,
            details=tuple(details),
            fix=fix,
            related=tuple(other.node.id for other in others),
            **node.place(self._graph.address(blame.tensor).iterations),
        )

    def _state(self, tensor: str) -> Phrase:
        extent = extent_text(self._evidence.tensors[tensor])
        return phrase("{tensor} {extent}", tensor=public(tensor), extent=extent)

    def _unexplained(self, finding: Finding) -> Finding:
        id = finding.node_id or ""
        if finding.kind != "mismatch":
            return finding
        if id in self._crossings:
            tensor = next(blame.tensor for blame in self._evidence.blame if blame.node_id == id)
            return _with_crossings(
                replace(finding, message=self._state(tensor)), *self._crossings[id]
            )
        if found := self._value_causes.get(id):
            tensor = next(blame.tensor for blame in self._evidence.blame if blame.node_id == id)
            return Finding(
                kind="mismatch",
                severity="error",
                message=self._state(tensor),
                cause=found.cause,
                sources=(found.source,),
                details=(
                    *found.details,
                    ("tried", phrase("with that change, the difference goes")),
                ),
                fix=Fix(found.advice),
                **(found.node.place() if found.node else {}),
            )
        search = self._searches.get(id)
        if search is None or not search.tried or finding.cause:
            return finding
        tried = phrase(
            "{experiments} with other meanings of the ops; none removes the difference{more}",
            experiments=public(count(search.tried, "experiment")),
            more=public("" if search.complete else ", and the rest would have cost too much"),
        )
        return replace(finding, details=(*finding.details, ("tried", tried)))


def _crossing_details(crossings: Crossings) -> list[tuple[str, Phrase]]:
    first, number = crossings.found[0], len(crossings.found)
    example = phrase(
        "row {row}, tree {tree}: feature {feature} is {value:.9g}, and the threshold {threshold:.9g}",
        row=public(first.row),
        tree=public(first.split.tree),
        feature=public(first.split.feature),
        value=first.value,
        threshold=first.split.threshold,
    )
    tried = phrase(
        "with such a feature moved just across its threshold, {mended} of the "
        "{first}{rows} that differ give the reference's result",
        mended=public(number),
        first=public("first " if crossings.tried < crossings.wrong else ""),
        rows=public(count(crossings.tried, "row")),
    )
    return [("crossed", example), ("tried", tried)]


def _with_crossings(finding: Finding, node: Node, crossings: Crossings) -> Finding:
    details = [row for row in finding.details if row[0] not in GROUP_DETAILS]
    details += _crossing_details(crossings)
    if len(crossings.found) < crossings.tried:  # Something else is wrong too.
        return replace(finding, details=tuple(details))
    above = node.graph.ancestors(node)
    maker = next((n for n in reversed(above) if n.op == (ML, "Scaler")), None)
    maker = maker or next(
        (n for n in reversed(above) if n in ARITHMETIC_OPS or n in MATMUL_OPS), None
    )
    if maker:
        cause = phrase(
            "these rows sit on a threshold, and rounding in {op} {node} sends them down the other branch",
            op=public(maker.op_type),
            node=public(maker.label),
        )
        advice = (
            "scale in double and cast after that, or cast to float32 before training, so that "
            "both sides round alike"
        )
    else:
        cause = phrase(
            "these rows sit on a threshold, and rounding it or them sends them down the other branch"
        )
        advice = (
            "convert with double inputs and thresholds, or cast the data to float32 before training"
        )
    sources = tuple(found.as_source() for found in (maker, node) if found)
    return replace(
        finding,
        cause=cause,
        sources=sources,
        details=tuple(details),
        fix=Fix(advice),
        **node.place(),
    )
