"""Counts verdicts as they come, in any order."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field

from onnxscope.display import ProgressBar, count
from onnxscope.errors import InputError
from onnxscope.findings import Finding
from onnxscope.inputs import read_inputs
from onnxscope.phrases import without_values
from onnxscope.sweeps.judge import Verdict
from onnxscope.sweeps.plan import Feeds, Plan
from onnxscope.sweeps.result import Group, Sweep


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

    def passed(self, number: int = 1) -> None:
        self.bar.done += number

    def unreadable(self, at: int, name: str | None, error: InputError) -> None:
        finding = Finding(kind="bad_feed", severity="error", message=str(error))
        self.failed(at, name, None, Verdict(finding, None))

    def failed(self, at: int, name: str | None, feeds: Feeds | None, verdict: Verdict) -> None:
        key = _cause_of(verdict, self.plan.graph.all_tensors if verdict.shown_by else ())
        cause = self._causes.get(key)
        if cause is None or at < cause.first:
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
        return Sweep(self.plan.graph, total, groups, interrupted, (*self.notes, *stop))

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
