"""Writes a folder aside, and then puts it in place whole."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onnxscope.errors import OnnxscopeError
from onnxscope.graph.io.leftovers import removed_afterward

LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}  # Of a look in Finder or Explorer.


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Gives a folder to fill. What was there stays until that has gone well."""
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
