"""`extract`: from a failing model to a folder that shows the failure."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from onnxscope.diagnosis import diagnose
from onnxscope.display import Block, Displayable, Fields, Heading, Span, Text, count, join_words
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import SCHEMA, Finding
from onnxscope.graph import Address, Node
from onnxscope.graph.io import is_left_out, refuse_to_overwrite, replacing_folder, user_path
from onnxscope.inputs import InputsLike, read_inputs
from onnxscope.runtime import Options, Run, RunOptions, are_large, require_weights, with_run_options
from onnxscope.runtime.capture import capture
from onnxscope.runtime.ort import clean, stop_worker
from onnxscope.snapshots.gathering import gather
from onnxscope.snapshots.reproduction import folder as files
from onnxscope.snapshots.reproduction.candidates import Candidate, candidates
from onnxscope.snapshots.reproduction.report import report_for
from onnxscope.snapshots.reproduction.script import script_for
from onnxscope.snapshots.reproduction.targets import Goal, chosen_nodes, fault_of
from onnxscope.snapshots.reproduction.verification import fails_alike, run_script
from onnxscope.snapshots.runs import run_environment
from onnxscope.snapshots.snapshot import Snapshot

Choice = str | Node | Address
_ORT_EXCEPTION = re.compile(r"^onnxruntime[\w.]*: ")
_VERDICTS = {
    "error": "fails the same way",
    "crash": "crashes the same way",
    "non_finite": "gives NaN or infinity too",
    "mismatch": "departs from the reference too",
    "outputs": "gives the captured outputs",
}


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Reproduction(Displayable):
    """A folder that shows a failure by itself. Get one from `onnxscope.extract`.

    Attributes:
        path: The folder.
        nodes: The nodes of its model.
        symptom: What it is to show, such as "error", "crash" or "mismatch".
        verified: Whether its repro.py was run, and showed that symptom.
        message: What repro.py printed.
        zeroed: The tensors whose values were replaced by zeros.
        findings: The faults that it is about.

    >>> reproduction = onnxscope.extract(report, "repro")  # doctest: +SKIP
    >>> reproduction.ok, reproduction.nodes  # doctest: +SKIP
    """

    path: Path
    nodes: tuple[str, ...]
    symptom: str
    verified: bool
    message: str
    zeroed: tuple[str, ...]
    findings: tuple[Finding, ...]

    def __repr__(self) -> str:
        state = "verified" if self.verified else "not verified"
        return f"<Reproduction in {str(self.path)!r}: {count(len(self.nodes), 'node')}, {state}>"

    @property
    def ok(self) -> bool:
        """The same as `verified`, under the name that every result has."""
        return self.verified

    def describe(self) -> Sequence[Block]:
        verdict = (
            Span(f"verified: {files.SCRIPT} {_VERDICTS[self.symptom]}", "good")
            if self.verified
            else Span(f"not verified: {files.SCRIPT} does not show the same", "error")
        )
        rows: list[tuple[str, Text]] = [
            (files.MODEL, f"{count(len(self.nodes), 'node')}: {join_words(self.nodes, most=4)}"),
            (files.SCRIPT, clean(_ORT_EXCEPTION.sub("", self.message.partition("\n")[0]))),
            (files.REPORT, "to paste into a bug tracker"),
        ]
        if self.zeroed:
            rows.append(("left out", f"the values of {join_words(self.zeroed)}; zeros stand in"))
        return [Heading(["Wrote ", Span(str(self.path), "name"), "; ", verdict]), Fields(rows)]

    def to_dict(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in ("symptom", "verified", "message")}
        return {
            "schema": SCHEMA,
            "output": str(self.path),
            "nodes": list(self.nodes),
            **plain,
            "zeroed": list(self.zeroed),
            "findings": [finding.to_dict() for finding in self.findings],
        }


@with_run_options
def extract(
    source: object,
    path: str | os.PathLike[str],
    *,
    inputs: InputsLike | None = None,
    node: Choice | Sequence[Choice] | None = None,
    start: Choice | None = None,
    end: Choice | None = None,
    **options: Unpack[RunOptions],
) -> Reproduction:
    """Write the smallest model that shows a failure, with its inputs, a script and a bug report.

    Args:
        source: A Report, a Run, a Comparison or a snapshot; or a model, with `inputs`.
        path: The folder to write.
        inputs: For a model, its inputs. By default they are generated.
        node: Extract this node, or these, instead of the failure.
        start: The first node of a range to extract.
        end: The last node of that range.
        **options: The run options below.

    Returns:
        What was written. Its script was run once, to verify it.

    >>> from onnxscope import example
    >>> model, inputs = example("long_sequence.onnx"), example("long_sequence.inputs.npz")
    >>> onnxscope.extract(model, "repro", inputs=inputs).ok
    True
    """
    if not isinstance(path, str | os.PathLike):
        raise OnnxscopeError(f"A reproduction is written to a path, not to {type(path).__name__}.")
    folder = user_path(path)
    names = _names(node)
    start, end = (None if given is None else _name(given) for given in (start, end))
    is_chosen = bool(names) or start is not None or end is not None
    snapshot = gather(source)
    files.require_replaceable(folder)
    snapshot = _with_a_run(snapshot, inputs, options, diagnosed=not is_chosen)
    refuse_to_overwrite(folder.rglob("*"), snapshot.graph.weights.files_read)
    run = snapshot.run
    assert run is not None
    chosen = _options(run, options)
    if is_chosen:
        target = chosen_nodes(snapshot, run, chosen, names, start, end)
    else:
        target = fault_of(snapshot, run, chosen)
    candidate = _smallest(target)
    for tensor in filter(is_left_out, candidate.graph.all_tensors.values()):
        raise OnnxscopeError(f"The snapshot lacks {tensor.name!r}, which this needs.")
    if are_large(value for value, _ in candidate.feeds.values()):
        stop_worker()  # The script needs the room.
    with replacing_folder(folder) as new:
        files.write_candidate(new, candidate, script_for(target, candidate))
        verified, printed = run_script(target, new)
        report = report_for(
            target,
            candidate,
            printed=printed,
            verified=verified,
            seen_with=run_environment(target.run),
            note=snapshot.note,
        )
        (new / files.REPORT).write_text(report, encoding="utf-8", errors="backslashreplace")
    return Reproduction(
        path=folder,
        nodes=tuple(
            n.id for n in candidate.graph.nodes if set(n.outputs).isdisjoint(candidate.zeroed)
        ),
        symptom=target.symptom,
        verified=verified,
        message=printed,
        zeroed=candidate.zeroed,
        findings=(target.finding,) if target.finding else (),
    )


def _names(given: object) -> list[str]:
    if isinstance(given, Iterable) and not isinstance(given, str | Address):
        return list(map(_name, given))
    return [] if given is None else [_name(given)]


def _name(given: object) -> str:
    if not isinstance(given, Choice):
        raise OnnxscopeError(f"A node is chosen by its name, not by {given!r:.60}.")
    return given.id if isinstance(given, Node) else str(given)


def _with_a_run(
    snapshot: Snapshot, inputs: InputsLike | None, options: RunOptions, *, diagnosed: bool
) -> Snapshot:
    run = snapshot.run
    if run is not None and inputs is None:
        is_bare = snapshot.report is None and snapshot.comparison is None and not snapshot.left_out
        return replace(snapshot, report=diagnose(run)) if diagnosed and is_bare else snapshot
    graph = require_weights(snapshot.graph)
    if inputs is not None and not diagnosed:
        return gather(capture(graph, read_inputs(inputs, graph), Options.of(**options)))
    report = diagnose(graph, inputs, **options)
    if report.run.interrupted:
        raise KeyboardInterrupt
    return gather(report)


def _options(run: Run, given: RunOptions) -> Options:
    """The run's own, but for those that are given. What is tried may crash, so it is isolated."""
    asked = Options.of(**given)
    changes = {name: getattr(asked, name) for name, value in given.items() if value}
    return replace(replace(run.options, **changes), isolate=True)


def _smallest(target: Goal) -> Candidate:
    """The first that fails alike; or if none does here, the first, which gives the least away."""
    tried = candidates(target)
    first = next(tried)
    if target.symptom not in ("error", "crash"):
        return first
    return next((c for c in itertools.chain([first], tried) if fails_alike(target, c)), first)
