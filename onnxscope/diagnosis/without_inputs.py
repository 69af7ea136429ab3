"""Diagnoses a model without inputs: generate some at several sizes, and blame only the model."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from onnxscope.diagnosis.report import Report
from onnxscope.display import join_words
from onnxscope.findings import Finding, errors_first
from onnxscope.graph import Graph
from onnxscope.incomplete import collect_incomplete
from onnxscope.shapes import Analysis, Sizes, frozen_findings, generate_inputs, sizes_to_try
from onnxscope.transforms import INPUT_ACTIONS, Feeds, apply_edits

_MOST_CORRECTIONS = 3
_DOUBT = "note", "the generated inputs may be to blame: give real ones to be sure"


def explore(graph: Graph, examine: Callable[[Feeds], Report]) -> Report:
    """The report of the first inputs that show an error, or else of the first, with all warnings."""
    with collect_incomplete() as incomplete:
        analysis = Analysis(graph)
        settings = list(sizes_to_try(analysis))
        frozen = list(frozen_findings(analysis))
    tried: list[Sizes] = []
    findings: dict[object, Finding] = {}
    shown = None
    for seed, sizes in enumerate([*settings, *_unfrozen(analysis, settings[0], frozen)]):
        report = _corrected(graph, examine, generate_inputs(analysis, sizes, seed))
        found = list(map(_doubted, report.findings))
        has_error = any(finding.severity == "error" for finding in found)
        tried.append(sizes)
        for finding in found:
            findings.setdefault(_identity(finding), finding)
        shown = report if shown is None or has_error else shown
        if has_error:
            # The error tells of the frozen dim, which a run at the size that works warned of.
            for finding in frozen:
                findings.pop(_identity(finding), None)
            frozen = []
            break
    assert shown is not None
    note = f"No inputs were given, so they were generated{_sizes_text(analysis, tried)}."
    findings |= {_identity(finding): finding for finding in (*frozen, *incomplete)}
    return Report(errors_first(findings.values()), shown.run, True, (note, *shown.notes))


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


def _corrected(graph: Graph, examine: Callable[[Feeds], Report], feeds: Feeds) -> Report:
    """Where other inputs are all it takes, the guess was wrong and not the model."""
    report = examine(feeds)
    for _ in range(_MOST_CORRECTIONS):
        fix = (
            report.findings[0].fix if not report.ok and _blames_inputs(report.findings[0]) else None
        )
        if not (fix and fix.verified and all(edit.action in INPUT_ACTIONS for edit in fix.edits)):
            break
        _, feeds = apply_edits(graph, feeds, fix.edits)
        report = examine(feeds)
    return report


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


def _sizes_text(analysis: Analysis, tried: list[Sizes]) -> str:
    dims = (
        f"{analysis.symbols[name].declared or name} "
        f"= {', '.join(dict.fromkeys(str(sizes[name]) for sizes in tried))}"
        for name in tried[0]
    )
    return f", with {join_words(dims)}" if tried[0] else ""
