"""The files of a reproduction, and the folders that they may replace."""

from pathlib import Path

from onnxscope.errors import OnnxscopeError
from onnxscope.graph.io import LITTER, write_model, write_value
from onnxscope.snapshots.reproduction.candidates import Candidate

MODEL, SCRIPT, REPORT, DATA = "model.onnx", "repro.py", "report.md", "test_data_set_0"


def require_replaceable(folder: Path) -> None:
    """Only an empty folder, or one that holds an earlier reproduction and nothing else."""
    try:
        if not folder.exists():
            return
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else {folder.name}
        names -= LITTER
    except OSError as error:
        raise OnnxscopeError(f"Cannot write {str(folder)!r}: {error.strerror}.") from error
    is_earlier = names - {f"{MODEL}.data", DATA} == {MODEL, SCRIPT, REPORT}
    data = (path for path in folder.glob(f"{DATA}/*") if path.name not in LITTER)
    if names and not (is_earlier and all(path.suffix == ".pb" for path in data)):
        raise OnnxscopeError(
            f"{str(folder)!r} exists, and is no earlier reproduction. Choose a new folder."
        )


def write_candidate(folder: Path, candidate: Candidate, script: str) -> None:
    write_model(candidate.graph, folder / MODEL)
    (folder / DATA).mkdir()
    for role, values in (("input", candidate.feeds), ("output", candidate.expected)):
        for number, (name, (value, type)) in enumerate(values.items()):
            write_value(folder / DATA / f"{role}_{number}.pb", name, value, type)
    (folder / SCRIPT).write_text(script, encoding="utf-8")
