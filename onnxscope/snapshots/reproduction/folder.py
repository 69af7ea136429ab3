"""The folder of a reproduction: written aside, and then put in place whole."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxscope.errors import OnnxscopeError
from onnxscope.graph.io import removed_afterward, write_model, write_value
from onnxscope.snapshots.reproduction.candidates import Candidate

MODEL, SCRIPT, REPORT, DATA = "model.onnx", "repro.py", "report.md", "test_data_set_0"
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}  # Of a look in Finder or Explorer.


def require_replaceable(folder: Path) -> None:
    """Only an empty folder, or one that holds an earlier reproduction and nothing else."""
    try:
        if not folder.exists():
            return
        names = {path.name for path in folder.iterdir()} if folder.is_dir() else {folder.name}
        names -= _LITTER
    except OSError as error:
        raise OnnxscopeError(f"Cannot write {str(folder)!r}: {error.strerror}.") from error
    is_earlier = names - {f"{MODEL}.data", DATA} == {MODEL, SCRIPT, REPORT}
    data = (path for path in folder.glob(f"{DATA}/*") if path.name not in _LITTER)
    if names and not (is_earlier and all(path.suffix == ".pb" for path in data)):
        raise OnnxscopeError(
            f"{str(folder)!r} exists, and is no earlier reproduction. Choose a new folder."
        )


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Gives a folder to fill. An earlier reproduction stays until that has gone well."""
    folder = folder.resolve()
    aside = folder.with_name(f".{folder.name[:100]}.{secrets.token_hex(4)}.partial")
    new, old = aside / "new", aside / "old"
    try:
        with removed_afterward(aside):
            new.mkdir(parents=True)
            yield new
            if not folder.exists():
                new.rename(folder)
            else:
                _exchange_contents(folder, new, old)
    except OSError as error:
        raise OnnxscopeError(f"Cannot write {str(folder)!r}: {error.strerror}.") from error


def _exchange_contents(folder: Path, new: Path, old: Path) -> None:
    """The folder itself stays, since a shell may be in it."""
    old.mkdir()
    moves = [(path, old / path.name) for path in folder.iterdir()]
    moves += [(path, folder / path.name) for path in new.iterdir()]
    done = []
    try:
        for source, target in moves:
            source.rename(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.rename(source)
        raise


def write_candidate(folder: Path, candidate: Candidate, script: str) -> None:
    write_model(candidate.graph, folder / MODEL)
    (folder / DATA).mkdir()
    for role, values in (("input", candidate.feeds), ("output", candidate.expected)):
        for number, (name, (value, type)) in enumerate(values.items()):
            write_value(folder / DATA / f"{role}_{number}.pb", name, value, type)
    (folder / SCRIPT).write_text(script, encoding="utf-8")
