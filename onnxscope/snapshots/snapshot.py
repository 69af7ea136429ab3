"""Snapshot: a model, and all that was found out about it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

from onnxscope.comparison import Comparison
from onnxscope.diagnosis import CallsReport, Report
from onnxscope.display import Block, Displayable, Fields, Heading, Span, Text, count, join_words
from onnxscope.findings import SCHEMA, Finding, errors_first, has_error
from onnxscope.generation import Generation
from onnxscope.graph import Address, Graph
from onnxscope.graph.io import is_left_out
from onnxscope.inputs import Names
from onnxscope.runtime import Run, Slot
from onnxscope.runtime.calls import CallSequence
from onnxscope.shapes import Shapes
from onnxscope.snapshots.runs import LeftOutSlot, every_slot, run_environment, with_slots
from onnxscope.transforms import is_without_weights

_MOST_SHOWN = 8
_WHY = {
    "weights": "that would show a weight",
    "values": "withheld for privacy",
    "selection": "outside the chosen tensors",
    "size": "past the size cap",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Snapshot(Displayable):
    """What `save` wrote: the `graph`, and the `run`, `report`, `shapes` and `comparison`, or None.

    `findings` are those of all of them. `environment` has the library versions and providers
    behind the run, and `left_out` says in words what the file lacks. Values are read on demand.
    Of a recording, they are about the call at fault; `recording` and `calls_report` have all calls.

    >>> from onnxscope import example
    >>> run = onnxscope.run(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> snapshot = onnxscope.load_snapshot(onnxscope.save(run, "bug.onnxscope", note="Too dark"))
    >>> snapshot.note, snapshot.run["grid"].shape
    ('Too dark', (1, 6, 6, 6))
    """

    graph: Graph
    run: Run | None = None
    report: Report | None = None
    shapes: Shapes | None = None
    comparison: Comparison | None = None
    other_findings: tuple[Finding, ...] = ()
    calls_report: CallsReport | None = None
    calls_left_out: int = 0
    note: str | None = None
    saved_with: Mapping[str, Any] | None = None
    names: Names = field(default_factory=Names)

    def __repr__(self) -> str:
        return f"<Snapshot of {self.graph.name!r}: {join_words(self._contents())}>"

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of all the results in it, errors first."""
        results = (self.calls_report, self.report, self.comparison, self.shapes)
        found = [f for result in results if result is not None for f in result.findings]
        return errors_first({repr(f.to_dict()): f for f in (*found, *self.other_findings)}.values())

    @property
    def ok(self) -> bool:
        """Whether it holds no error, no failed run and no mismatch."""
        parts = (part for part in (self.run, self.comparison) if part is not None)
        return not has_error(self.findings) and all(part.ok for part in parts)

    @cached_property
    def generation(self) -> Generation | None:
        """What `generate` returned, if that was saved."""
        return Generation.from_calls(self.calls_report) if self.calls_report else None

    @property
    def recording(self) -> CallSequence | None:
        """The calls, if a recording was saved."""
        return self.calls_report.recording if self.calls_report else None

    @property
    def parts(self) -> tuple[object, ...]:
        """Internal: the model, results and findings inside it. One that it lacks is None."""
        results = self.run, self.report, self.comparison, self.shapes
        return self.graph, *results, *self.other_findings

    @property
    def environment(self) -> Mapping[str, Any]:
        """The library versions and providers behind its run."""
        if self.run is None and self.saved_with is not None:
            return MappingProxyType(self.saved_with)
        return MappingProxyType(run_environment(self.run))

    @cached_property
    def left_out(self) -> tuple[str, ...]:
        """Such as `("41 weights", "12 values past the size cap")`; empty if nothing is lacking."""
        lacks = [count(self._weights_left_out, "weight")] if self._weights_left_out else []
        if is_without_weights(self.graph):
            lacks.append("attributes and text that could show a weight")
        for reason, number in self._values_left_out.items():
            lacks.append(f"{count(number, 'value')} {_WHY.get(reason, '')}".strip())
        if self.calls_left_out:
            lacks.append(f"{count(self.calls_left_out, 'other call')} of the recording")
        return tuple(lacks)

    def describe(self) -> Sequence[Block]:
        blocks = [block for finding in self.findings[:_MOST_SHOWN] for block in finding.describe()]
        if hidden := self.findings[_MOST_SHOWN:]:
            blocks.append(Heading(f"and {count(len(hidden), 'more finding')}"))
        if self.run is not None and self.run.failure and self.report is None:
            blocks += self.run.failure.describe()
        return [*blocks, *describe_origin(self)]

    def to_dict(self) -> dict[str, Any]:
        """Convert it to plain data.

        Returns:
            Its findings, and what it holds and lacks, ready for JSON. It has no values.

        >>> snapshot.to_dict()["contents"]
        ['model', 'run']
        """
        failure = None if self.run is None else self.run.failure
        return {
            "schema": SCHEMA,
            "model": self.graph.name,
            "findings": [finding.to_dict() for finding in self.findings],
            "failure": failure and failure.to_dict(),
            "note": self.note,
            "environment": dict(self.environment),
            "contents": self._contents(),
            "left_out": list(self.left_out),
        }

    @cached_property
    def _weights_left_out(self) -> int:
        tensors = self.graph.all_tensors.values()
        return sum(tensor.stored is not None and is_left_out(tensor) for tensor in tensors)

    @cached_property
    def _values_left_out(self) -> Counter[str]:
        lacking = {
            (owner, address): slot.reason
            for owner, address, slot in slots_of(self)
            if isinstance(slot, LeftOutSlot)
        }
        return Counter(lacking.values())

    def _contents(self) -> list[str]:
        parts = ("run", "report", "shapes", "comparison")
        held = [part for part in parts if getattr(self, part) is not None]
        return ["model", *held, *(["calls"] if self.calls_report else [])]


def runs_of(snapshot: Snapshot) -> list[Run]:
    """Its run, and the comparison's where that is another."""
    runs = [snapshot.run, snapshot.comparison.run if snapshot.comparison else None]
    return list(dict.fromkeys(run for run in runs if run is not None))


def slots_of(snapshot: Snapshot) -> Iterator[tuple[object, Address, Slot]]:
    """Every value with its owner, in the order that replays least. The references come last."""
    for run in runs_of(snapshot):
        yield from ((run, address, slot) for address, slot in every_slot(run))
    if comparison := snapshot.comparison:
        for key, slot in comparison.reference_slots.items():
            yield comparison, snapshot.graph.address(key), slot


def with_changed_slots(
    snapshot: Snapshot,
    change: Callable[[Address, Slot], Slot],
    *,
    graph: Graph | None = None,
    failures: Callable[[Run], Sequence[Mapping[str, Any]]] | None = None,
) -> Snapshot:
    """The snapshot with each slot changed; and on `graph`, which has the same ids, if given.

    It keeps only the one call of a recording, since the others would hold what `change` removes.
    """
    calls = snapshot.calls_report
    graph = graph or snapshot.graph
    runs = {
        run: with_slots(run, graph, change, failures(run) if failures else None)
        for run in runs_of(snapshot)
    }
    report, comparison, shapes = snapshot.report, snapshot.comparison, snapshot.shapes
    if comparison:
        references = {
            key: change(graph.address(key), slot)
            for key, slot in comparison.reference_slots.items()
        }
        comparison = replace(
            comparison, run=runs[comparison.run], reference_slots=references, reference_run=None
        )
    if shapes is not None and shapes.graph is not graph:
        shapes = Shapes.from_dict(shapes.to_dict(), graph)
    return replace(
        snapshot,
        graph=graph,
        run=None if snapshot.run is None else runs[snapshot.run],
        report=report and replace(report, run=runs[report.run]),
        comparison=comparison,
        shapes=shapes,
        calls_report=None,
        calls_left_out=len(calls.calls) - 1 if calls else snapshot.calls_left_out,
    )


def origin_rows(snapshot: Snapshot) -> list[tuple[str, str]]:
    """The note, the machine, and what is lacking, as labeled lines."""
    found = snapshot.environment
    libraries = [f"{name} {found[name]}" for name in ("onnxruntime", "onnx") if name in found]
    providers = [str(name).removesuffix("ExecutionProvider") for name in found.get("providers", ())]
    rows = [("note", snapshot.note)] if snapshot.note else []
    rows.append(("made with", f"{', '.join(libraries)}, on {found.get('platform')}"))
    if providers:
        rows.append(("run on", f"{', '.join(providers)}, optimization {found.get('optimization')}"))
        for own in found.get("provider_options", {}).values():
            rows.append(("", ", ".join(f"{key}={value}" for key, value in own.items())))
    if (run := snapshot.run) is not None:
        rows += [("" if at else "overridden", key) for at, key in enumerate(run.overridden)]
        rows += [("paused at", run.paused_at)] if run.paused_at else []
    lacks = snapshot.left_out or ("nothing",)
    return rows + [("" if at else "lacks", text) for at, text in enumerate(lacks)]


def describe_origin(snapshot: Snapshot) -> list[Block]:
    title: Text = ["A snapshot of ", Span(snapshot.graph.name, "name")]
    rows: list[tuple[str, Text]] = [("holds", join_words(snapshot._contents()))]
    for label, text in origin_rows(snapshot):
        rows += [("" if at else label, line) for at, line in enumerate(text.splitlines())]
    return [Heading(title), Fields(rows)]
