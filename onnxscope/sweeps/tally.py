"""Counts verdicts as they come, in any order."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace

from onnxscope.diagnosis import PreprocessingWatch
from onnxscope.display import ProgressBar, count
from onnxscope.errors import InputError, OnnxscopeError
from onnxscope.findings import Finding
from onnxscope.inputs import read_inputs
from onnxscope.phrases import without_values
from onnxscope.sweeps.accuracy import AccuracyTally
from onnxscope.sweeps.plan import Feeds, Plan
from onnxscope.sweeps.result import Group, Sweep
from onnxscope.sweeps.verdicts import Assessment, Verdict, diagnosing


@dataclass(slots=True)
class _Cause:
    """Only its first sample's feeds are kept."""

    first: int
    verdict: Verdict
    feeds: Feeds | None
    names: dict[int, str | None] = field(default_factory=dict)


class Tally:
    def __init__(self, plan: Plan, bar: ProgressBar, max_failures: int | None) -> None:
        self.plan, self.bar, self.max_failures = plan, bar, max_failures
        self.is_full = False
        self.notes: dict[str, None] = {}
        self._failed = 0
        self._causes: dict[Hashable, _Cause] = {}
        self._undiagnosed = 0
        self._accuracy: dict[str, AccuracyTally] = defaultdict(AccuracyTally)
        self._watch = PreprocessingWatch(plan.graph, plan.options)
        self._warnings: list[Finding] = []

    def count(self, at: int, name: str | None, feeds: Feeds, assessment: Assessment) -> None:
        verdict, scores = assessment
        for output, score in scores.items() if scores else ():
            self._accuracy[output].add(at, name, score)
        if verdict:
            self.failed(at, name, feeds, verdict)
        else:
            self.bar.done += 1
            if not self._watch.is_done:
                self._look_at_preprocessing(name or f"#{at}", feeds)

    def _look_at_preprocessing(self, name: str, feeds: Feeds) -> None:
        try:
            with diagnosing:
                found = self._watch.warnings(feeds)
        except OnnxscopeError as error:  # One sample must not end the sweep.
            self.notes[f"The preprocessing was not checked: {error}"] = None
            return
        self._warnings += (replace(f, details=(("sample", name), *f.details)) for f in found)

    def unreadable(self, at: int, name: str | None, error: InputError) -> None:
        finding = Finding(kind="bad_feed", severity="error", message=str(error))
        self.failed(at, name, None, Verdict(finding, None))

    def failed(self, at: int, name: str | None, feeds: Feeds | None, verdict: Verdict) -> None:
        key = _cause_of(verdict, self.plan.graph.all_tensors if verdict.shown_by else ())
        cause = self._causes.get(key)
        self._undiagnosed += not verdict.is_diagnosed
        rank = not verdict.is_diagnosed, at
        if cause is None or rank < (not cause.verdict.is_diagnosed, cause.first):
            kept = None if feeds is None else read_inputs(feeds, self.plan.graph)
            names = {**(cause.names if cause else {}), at: name}
            self._causes[key] = _Cause(at, verdict, kept, names)
        else:
            cause.names[at] = name
        self._failed += 1
        self.bar.done += 1
        self.bar.note = f"{self._failed:,} failed, of {count(len(self._causes), 'cause')}"
        self.is_full = self.max_failures is not None and self._failed >= self.max_failures

    def result(self, *, interrupted: bool) -> Sweep:
        causes = sorted(self._causes.values(), key=lambda cause: (-len(cause.names), cause.first))
        groups = tuple(map(self._group, causes))
        total = max(self.bar.done, sum(group.count for group in groups))  # Ctrl-C may fall between.
        stop = [f"Stopped after {count(self._failed, 'failure')}."] if self.is_full else []
        if self._undiagnosed:
            stop.append(
                f"{count(self._undiagnosed, 'sample')} joined a group without a diagnosis: the "
                "same outputs differ as in its example, and by about as much."
            )
        accuracy = {output: tally.result() for output, tally in self._accuracy.items()}
        notes, warnings = (*self.notes, *stop), tuple(self._warnings)
        return Sweep(self.plan.graph, total, groups, interrupted, notes, accuracy, warnings)

    def _group(self, cause: _Cause) -> Group:
        order = tuple(sorted(cause.names))
        names = tuple(cause.names[at] or f"#{at}" for at in order)
        finding, shown_by = cause.verdict.finding, cause.verdict.shown_by
        plan = self.plan.isolated() if finding.kind == "crash" else self.plan
        rerun = plan.comparison if shown_by == "comparison" else plan.diagnosis
        return Group(self.plan.graph, finding, order, names, cause.feeds, rerun)


def _cause_of(verdict: Verdict, names: Collection[str]) -> Hashable:
    """The kind of fault, its node and its source, without the element or size of one sample."""
    finding = verdict.finding
    source = [(s.kind, s.id or s.name, s.axis) for s in finding.sources[:1]]
    words = "" if finding.node_id else without_values(finding.message, names)
    return finding.kind, finding.node_id, *source, words, verdict.shown_by
