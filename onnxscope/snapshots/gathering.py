"""From whatever was passed to `save` to one Snapshot."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

from onnxscope.comparison import Comparison
from onnxscope.diagnosis import CallsReport, Report, calls_report_of, diagnose
from onnxscope.display import Displayable
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding
from onnxscope.graph import Graph
from onnxscope.graph.io import same_model
from onnxscope.inputs import Names, names_beside
from onnxscope.runtime import Run, parts_of
from onnxscope.runtime.calls import Call, CallSequence
from onnxscope.shapes import Shapes
from onnxscope.snapshots.snapshot import Snapshot

Part = TypeVar("Part")


def gather(
    results: object, note: str | None = None, others: list[object] | None = None
) -> Snapshot:
    """No value is read or copied. Results about different models, or two of a kind, are refused.

    Results of other kinds go to `others`. Without that, only their findings can be kept.
    """
    if note is not None and not isinstance(note, str):
        raise OnnxscopeError(f"A note is text, not {type(note).__name__}.")
    parts = list({id(part): part for part in _parts(results, others)}.values())
    graphs = [part.root for part in parts if isinstance(part, Graph)]
    if not graphs:
        raise OnnxscopeError("There is no model to save. Pass one, or a result such as a Report.")
    for other in graphs[1:]:
        if not same_model(graphs[0], other):
            names = f"{graphs[0].name!r} and {other.name!r}"
            raise OnnxscopeError(f"These results are about different models: {names}.")
    report, comparison = _only(parts, Report), _only(parts, Comparison)
    run = _only(parts, Run)
    if run is None and comparison:
        run = comparison.run
    earlier = next((part for part in parts if isinstance(part, Snapshot)), None)
    snapshot = Snapshot(
        graph=graphs[0] if run is None else run.graph,
        run=run,
        report=report,
        shapes=_only(parts, Shapes),
        comparison=comparison,
        other_findings=tuple(part for part in parts if isinstance(part, Finding)),
        calls_report=_only(parts, CallsReport),
        note=note,
        names=names_beside(graphs[0]) if run is not None else Names(),
    )
    if earlier is None:
        return snapshot
    return replace(
        snapshot,
        note=earlier.note if note is None else note,
        saved_with=earlier.saved_with,
        names=earlier.names,
        calls_left_out=earlier.calls_left_out,
    )


def _parts(result: Any, others: list[object] | None = None) -> Iterator[object]:
    if result is None:
        return
    if isinstance(result, list | tuple):
        for item in result:
            yield from _parts(item, others)
    elif isinstance(result, Graph | Finding):
        yield result
    elif isinstance(result, Run | Shapes | Comparison):
        yield from (result, result.graph)
    elif isinstance(result, Report):
        yield from (result, result.run, result.graph)
    elif isinstance(result, CallSequence | Call | BaseException):
        yield from _parts(diagnose(result), others)
    elif (inside := parts_of(result)) is not None:
        if calls := calls_report_of(result):
            yield calls
        if isinstance(result, Snapshot):
            yield result
        elif others is not None and isinstance(result, Displayable):
            others.append(result)
        yield from _parts(inside)
    elif others is not None and isinstance(result, Displayable):
        others.append(result)  # Such as a Trace, which only a page can show.
    else:
        raise OnnxscopeError(
            f"A snapshot, or a page without weights or values, cannot hold a value of type "
            f"{type(result).__name__}. It holds a model, a run, shapes, a comparison and findings."
        )


def _only(parts: list[object], kind: type[Part]) -> Part | None:
    found = [part for part in parts if isinstance(part, kind)]
    if len(found) > 1:
        raise OnnxscopeError(
            f"A snapshot holds one {kind.__name__}, and these results have {len(found)}. "
            "Save each to a file of its own."
        )
    return found[0] if found else None
