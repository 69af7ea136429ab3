"""Writes each fault as a folder for the runtime's maintainers, and runs it from there."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from onnxscope.crosschecks.faults import Fault
from onnxscope.crosschecks.judging import Judge
from onnxscope.crosschecks.programs import INPUTS, MODEL, OUTPUTS, write_arrays, write_case
from onnxscope.crosschecks.result import Written
from onnxscope.display import printable, shell_word
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding
from onnxscope.graph import Graph
from onnxscope.graph.io import LITTER, refuse_to_overwrite, replacing_folder, write_model
from onnxscope.runtime.ort import VERSION

REPAIRED = "repaired.onnx"
_EXPECTED, _ACTUAL, _REPORT = "expected.npz", "actual.npz", "report.md"
_OUR_NAMES = re.compile(
    rf"{REPAIRED}(\.data)?|\d+_\w+(/({MODEL}(\.data)?|{INPUTS}|{OUTPUTS}|{_EXPECTED}|{_ACTUAL}"
    rf"|{_REPORT}|run_\w+\.py))?"
)


def require_ours(folder: Path, graph: Graph) -> None:
    """Only a new or empty folder, or one that an earlier crosscheck wrote, and that was not read."""
    above = next(parent for parent in (*folder.resolve().parents, Path("/")) if parent.exists())
    if not (above.is_dir() and os.access(above, os.W_OK)):
        raise OnnxscopeError(f"Cannot write {str(folder)!r}: {str(above)!r} is no writable folder.")
    paths = [path for path in folder.rglob("*") if path.name not in LITTER]
    is_ours = all(_OUR_NAMES.fullmatch(path.relative_to(folder).as_posix()) for path in paths)
    has_reports = all((path / _REPORT).is_file() for path in paths if path.is_dir())
    if folder.is_file() or not (is_ours and has_reports):
        raise OnnxscopeError(
            f"{str(folder)!r} exists, and no earlier crosscheck wrote it. Choose a new folder."
        )
    refuse_to_overwrite(paths, graph.weights.files_read)


def write_reproductions(
    folder: Path, found: Sequence[tuple[Fault, Finding]], repaired: Graph | None, judge: Judge
) -> tuple[Written, ...]:
    require_ours(folder, judge.run.graph)
    written = []
    with replacing_folder(folder) as new:
        for number, (fault, finding) in enumerate(found, 1):
            what = re.sub(r"\W", "_", finding.op_type or fault.subject or "", flags=re.ASCII)
            name = f"{number}_{what[:40]}"
            verified = _write(new / name, fault, finding, judge)
            written.append(Written(folder / name, len(fault.case.nodes), verified))
        if repaired is not None:
            write_model(repaired, new / REPAIRED)
    return tuple(written)


def _write(folder: Path, fault: Fault, finding: Finding, judge: Judge) -> bool:
    case, program = fault.case, judge.program
    folder.mkdir()
    write_case(folder, case.given, case.feeds)
    write_arrays(
        folder / _EXPECTED, {name: fault.cutter.value(id) for name, id in case.ids.items()}
    )
    judge.calls += 1
    reply = program.call_on(folder, judge.seconds, folder.absolute() / OUTPUTS)
    (folder / OUTPUTS).unlink(missing_ok=True)
    verdict = judge.judged(reply, case, fault.cutter)
    if verdict.values:
        actual = {name: verdict.values[id] for name, id in case.ids.items() if id in verdict.values}
        write_arrays(folder / _ACTUAL, actual)
    words = program.filled()
    if program.adapter:
        shutil.copy(program.adapter, folder)
        words[:2] = "python", program.adapter.name
    verified = verdict.is_like(fault.verdict)
    # The user's file, lines and other nodes are no part of a report to a stranger.
    details = tuple(row for row in finding.details if row[0] != "also at")
    shown = replace(finding, fix=None, location=None, module=None, frames=(), details=details)
    lines = [
        f"# A fault in {printable(str(program))}",
        "",
        *(f"    {line}" for line in str(shown).splitlines()),
        "",
        f"`{MODEL}` has IR version {case.graph.ir_version} and opset {case.graph.opsets.get('')}. "
        f"`{INPUTS}` has its inputs by name, and `{_EXPECTED}` what onnxruntime {VERSION} gives."
        + f" `{_ACTUAL}` has what came out."
        * bool(verdict.values),
        "",
        f"    {printable(' '.join(map(shell_word, words)))}",
        "",
        "These very files showed the fault." if verified else "These files did not show it again.",
    ]
    (folder / _REPORT).write_text("\n".join(lines) + "\n", "utf-8", "backslashreplace")
    return verified
