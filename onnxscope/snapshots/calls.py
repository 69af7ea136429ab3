"""calls.json: the calls of a recording, their models and their findings."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from onnxscope.diagnosis import CallsReport, Report
from onnxscope.errors import ModelError, OnnxscopeError
from onnxscope.findings import Finding, Location
from onnxscope.graph import Graph
from onnxscope.runtime import Options, Run, RunOptions, Slot
from onnxscope.runtime.calls import Call, CalledModel, CallSequence, Link, Tally
from onnxscope.runtime.ort import options_like

Row = Mapping[str, Any]


def slots_of_calls(report: CallsReport | None) -> Iterator[Slot]:
    for call in report.calls if report else ():
        yield from (*call.given.values(), *call.returned.values())


def calls_document(
    report: CallsReport,
    run: Run | None,
    add_model: Callable[[Graph], str],
    row: Callable[[Slot], Row],
) -> dict[str, Any]:
    """`run` is the snapshot's own. `add_model` gives a model's entry, and `row` a value's row."""
    recording = report.recording
    places = {model: at for at, model in enumerate(recording.models)}
    return {
        "models": [_model_row(m, recording.tallies[m], add_model) for m in recording.models],
        "calls": [
            call.to_dict()
            | {
                "model": places[call.called],
                "inputs": {name: row(slot) for name, slot in call.given.items()},
                "outputs": {name: row(slot) for name, slot in call.returned.items()},
            }
            for call in recording.calls
        ],
        "findings": [finding.to_dict() | {"call": index} for index, finding in report.placed],
        "focus": report.focus.index,
        "has_run": run is not None and run is report.run,
        "memory": recording.budget,
        "recording_notes": list(recording.remarks),
        "notes": list(report.remarks),
        "generation": report.generation,
    }


def read_calls(
    document: Row,
    report: Report | None,
    open_model: Callable[[str, str], Graph],
    slot: Callable[[str, Row], Slot],
) -> CallsReport:
    """`report` is the snapshot's own. `open_model` takes an entry and a name, when first needed."""
    tallies = {
        _model(row, open_model): Tally(
            int(row["calls"]), int(row["failed"]), int(row["non_finite"])
        )
        for row in document["models"]
    }
    models, shared = list(tallies), dict[str, Slot]()

    def slots(rows: Row) -> dict[str, Slot]:
        # As in a live recording, equal values are one slot.
        return {name: shared.setdefault(repr(row), slot(name, row)) for name, row in rows.items()}

    calls = [
        Call(
            called=models[row["model"]],
            index=int(row["index"]),
            step=int(row["step"]),
            given=slots(row["inputs"]),
            returned=slots(row["outputs"]),
            links={n: Link(int(to["call"]), str(to["output"])) for n, to in row["links"].items()},
            error=None if row["error"] is None else RuntimeError(str(row["error"])),
            non_finite=tuple(map(str, row["non_finite"])),
            unread=tuple(map(str, row["unread"])),
            is_load=bool(row["is_load"]),
            location=row["location"] and Location.from_dict(row["location"]),
            thread=str(row["thread"]),
        )
        for row in document["calls"]
    ]
    remarks = map(str, document["recording_notes"])
    result = CallsReport(
        CallSequence.of(calls, tallies, int(document["memory"]), remarks),
        tuple((int(row["call"]), Finding.from_dict(row)) for row in document["findings"]),
        tuple(map(str, document["notes"])),
        focus_index=int(document["focus"]),
        known=report if document["has_run"] else None,
        generation=document.get("generation"),
    )
    for call in (result.focus, *map(result.call_of, result.findings)):
        str(call)  # A wrong index or field must show now, and not in whatever prints it later.
    return result


def _model_row(model: CalledModel, tally: Tally, add_model: Callable[[Graph], str]) -> Row:
    options = Options.of(**model.run_options)
    row = {
        "name": model.name,
        "calls": tally.calls,
        "failed": tally.failed,
        "non_finite": tally.non_finite,
        "providers": list(options.provider_names),
        "optimization": options.optimization,
        "threads": options.threads,
    }
    try:
        graph = model.graph
    except OnnxscopeError as error:
        return row | {"entry": None, "why": str(error)}
    return row | {"entry": add_model(graph)}


def _model(row: Row, open_model: Callable[[str, str], Graph]) -> CalledModel:
    name, near = str(row["name"]), options_like(row)
    options = RunOptions(
        providers=near.providers, optimization=near.optimization, threads=near.threads, isolate=True
    )
    if row["entry"] is None:
        return CalledModel(name, partial(_refuse, str(row["why"])), options)
    return CalledModel(name, partial(open_model, str(row["entry"]), name), options)


def _refuse(why: str) -> Graph:
    raise ModelError(f"The snapshot lacks this model. {why}")
