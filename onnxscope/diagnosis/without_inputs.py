"""Diagnoses a model without inputs: generate some at several sizes, and blame only the model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from onnxscope.diagnosis.branches import (
    Branch,
    idle_branches,
    idle_branches_note,
    nodes_reached,
    nodes_that_ran,
    values_toward,
)
from onnxscope.diagnosis.categories import edits_to_known_categories
from onnxscope.diagnosis.report import Report
from onnxscope.display import join_words, number_text
from onnxscope.findings import Edit, Finding, errors_first, has_error
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import decoder_of
from onnxscope.incomplete import collect_incomplete
from onnxscope.inputs import own_copy, shapes_of
from onnxscope.runtime import Options, Run
from onnxscope.runtime.capture import capture
from onnxscope.shapes import Analysis, Sizes, frozen_findings, generate_inputs, sizes_to_try
from onnxscope.transforms import INPUT_ACTIONS, Feeds, apply_edits

_MOST_CORRECTIONS = 3
_MOST_RUNS_FOR_BRANCHES = 12
# Two runs are held at once, and nobody asked for their values: what does not fit is replayed.
_MEMORY = 256_000_000
_DOUBT = "note", "the generated inputs may be to blame: give real ones to be sure"


def explore(graph: Graph, options: Options, examine: Callable[[Run], Report]) -> Report:
    """The report of the first inputs that show an error, or else of the first, with all warnings."""
    with collect_incomplete() as incomplete:
        analysis = Analysis(graph)
        settings = list(sizes_to_try(analysis))
        frozen = list(frozen_findings(analysis))
    if options.memory is None:
        options = replace(options, memory=min(_MEMORY, options.budget()))
    search = _Search(graph, options, examine)
    for seed, sizes in enumerate([*settings, *_unfrozen(analysis, settings[0], frozen)]):
        search.add(search.run(generate_inputs(analysis, sizes, seed)))
        if search.has_error:
            break
    search.enter_idle_branches()
    assert search.shown is not None
    # An error tells of the frozen dim, which a run at the size that works has warned of.
    told = set(map(_identity, frozen))
    findings = {key: found for key, found in search.findings.items() if key not in told}
    own = [*(() if search.has_error else frozen), *incomplete]
    findings |= {_identity(finding): finding for finding in own}
    notes = (
        f"No inputs were given, so they were generated{_fed_text(analysis, search)}.",
        *search.shown.notes,
        *idle_branches_note(graph, search.reached),
    )
    return Report(errors_first(findings.values()), search.shown.run, True, notes, len(search.ran))


class _Search:
    """The runs on generated inputs so far. `fed` has their inputs as they were really fed."""

    def __init__(self, graph: Graph, options: Options, examine: Callable[[Run], Report]) -> None:
        self.graph, self._options, self._examine = graph, options, examine
        self.findings: dict[object, Finding] = {}
        self.shown: Report | None = None
        self.fed: list[Feeds] = []
        self.switches: dict[str, None] = {}
        self.ran: set[Node] = set()
        self.reached: set[Node] = set()
        self._feeds_reaching: dict[Node, Feeds] = {}

    @property
    def has_error(self) -> bool:
        return has_error(self.findings.values())

    def run(self, feeds: Feeds) -> Run:
        run = capture(self.graph, feeds, self._options)
        edits = edits_to_known_categories(run)
        return self._run_edited(run, edits) if edits else run

    def add(self, run: Run) -> None:
        report = self._corrected(run)
        # A model that onnxruntime refuses to load is refused whatever it is fed.
        is_refused = any(failure.stage == "load" for failure in report.run.failures)
        for finding in report.findings if is_refused else map(_doubted, report.findings):
            self.findings.setdefault(_identity(finding), finding)
        if self.shown is None or self.has_error:
            self.shown = report
        self.fed.append(report.run.inputs)
        self.ran |= nodes_that_ran(report.run)
        reached = nodes_reached(report.run)
        self.reached |= reached
        self._feeds_reaching = dict.fromkeys(reached, self.fed[-1]) | self._feeds_reaching

    def enter_idle_branches(self) -> None:
        """Change the fed flag or number that decides a branch, until the branch runs."""
        tried: set[Branch] = set()
        runs_left = _MOST_RUNS_FOR_BRANCHES
        while runs_left and not self.has_error:
            idle = (b for b in idle_branches(self.graph, self.reached) if b not in tried)
            if (branch := next(idle, None)) is None:
                return
            tried.add(branch)
            feeds = self._feeds_reaching[branch.node]
            for name, value in list(values_toward(branch, feeds))[:runs_left]:
                runs_left -= 1
                own = own_copy(value, self.graph.tensor(name).declared, name)
                run = self.run({**feeds, name: own})
                if branch not in idle_branches(self.graph, self.reached | nodes_reached(run)):
                    self.switches[name] = None
                    self.add(run)
                    break

    def _corrected(self, run: Run) -> Report:
        """Where other inputs are all it takes, the guess was wrong and not the model."""
        report = self._examine(run)
        for _ in range(_MOST_CORRECTIONS):
            fix = None if report.ok else report.findings[0].fix
            if not (fix and fix.verified and _blames_inputs(report.findings[0])):
                break
            if any(edit.action not in INPUT_ACTIONS for edit in fix.edits):
                break
            report = self._examine(self._run_edited(report.run, fix.edits))
        return report

    def _run_edited(self, run: Run, edits: Sequence[Edit]) -> Run:
        return capture(self.graph, apply_edits(self.graph, run.inputs, edits)[1], self._options)


def _identity(finding: Finding) -> object:
    """What is the same when one fault is found at several sizes."""
    if finding.kind == "incomplete":
        return finding.message
    return finding.kind, finding.node_id, finding.severity, *(s.name for s in finding.sources[:1])


def _unfrozen(analysis: Analysis, sizes: Sizes, frozen: list[Finding]) -> Iterator[Sizes]:
    """Another size for each dim that is declared dynamic, and that a constant holds at one size."""
    for finding in frozen:
        axes = [(s.name, s.axis) for s in finding.sources if s.kind == "input_dim"]
        dims = {
            str((analysis.facts[name].shape or ())[axis]) for name, axis in axes if axis is not None
        }
        for name in sorted(dims & sizes.keys())[:1]:
            yield {**sizes, name: sizes[name] + 1}


def _blames_inputs(finding: Finding) -> bool:
    edits = finding.fix.edits if finding.fix else ()
    is_misnamed = any(edit.arguments.get("evidence") == "names" for edit in edits)
    return not is_misnamed and any(
        source.kind in ("input", "input_dim") for source in finding.sources[:1]
    )


def _doubted(finding: Finding) -> Finding:
    depends_on_values = (
        finding.kind in ("non_finite", "runtime_error")
        and finding.sources[:1]
        and finding.sources[0].kind == "node"
    )
    if finding.severity == "error" and (_blames_inputs(finding) or depends_on_values):
        return replace(finding, severity="warning", details=(*finding.details, _DOUBT))
    return finding


def _fed_text(analysis: Analysis, search: _Search) -> str:
    """Each dim's sizes, and the values of each input that chose a branch."""
    tried = [analysis.sizes_of(shapes_of(feeds)) for feeds in search.fed]
    values = {
        analysis.symbols[name].declared or name: [
            str(sizes[name]) for sizes in tried if name in sizes
        ]
        for name in tried[0]
    }
    decoder = decoder_of(search.graph)
    for name in filter(None, (decoder.cache_flag if decoder else None, *search.switches)):
        values[name] = [number_text(np.ravel(feeds[name])[0].item()) for feeds in search.fed]
    listed = [f"{name} = {', '.join(dict.fromkeys(texts))}" for name, texts in values.items()]
    return f", with {join_words(listed)}" if listed else ""
