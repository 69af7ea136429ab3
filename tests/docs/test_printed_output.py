"""Runs each `$ onnxscope ...` line of the manual, and holds its output against the page.

The commands of `docs/NAME.md` run in turn in a folder with the files of `onnxscope/examples`, which
a reader has too. If `tests/docs/files/NAME.py` exists, its `write(folder)` adds others. On a page,
`...` stands for any text, spacing is free, and a decimal number may be a little off, as it is from
one processor to another.
"""

import re
import shlex
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

from onnxscope.cli import main
from tests.support.commands import onnxscope_command

ROOT = Path(__file__).parents[2]
DECIMAL = r"-?\d[\d,]*\.\d+(?:e[-+]?\d+)?|-?\de[-+]\d+"


def commands(page):
    """Each command of a page's console blocks, with the output that stands under it."""
    blocks = re.findall(r"^```console\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    return [
        pair
        for block in blocks
        for pair in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)
    ]


def pages():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        if commands(page):
            name = f"tests.docs.files.{page.stem.replace('-', '_')}"
            files = import_module(name) if find_spec(name) else None
            yield pytest.param(page, files, id=page.stem, marks=getattr(files, "pytestmark", ()))


def is_shown_by(printed, shown):
    pattern, numbers = "", []
    for piece in re.split(rf"(\.\.\.|{DECIMAL}|\s+)", shown.strip()):
        if re.fullmatch(DECIMAL, piece):
            pattern += f"({DECIMAL})"
            numbers.append(piece)
        else:
            pattern += {"...": ".*?"}.get(piece, " ?" if piece.isspace() else re.escape(piece))
    found = re.fullmatch(pattern, " ".join(printed.split()))
    return bool(found) and all(
        float(ours.replace(",", "")) == pytest.approx(float(theirs.replace(",", "")), 0.1, 1e-4)
        for ours, theirs in zip(found.groups(), numbers, strict=True)
    )


@pytest.mark.parametrize(("page", "files"), list(pages()))
def test_a_page_shows_what_its_commands_print(page, files, tmp_path):
    assert main(["demo", "--files", str(tmp_path)]) == 0
    if files:
        files.write(tmp_path)

    for line, shown in commands(page):
        program, *words = shlex.split(line)
        done = onnxscope_command(*words, cwd=tmp_path)
        printed = done.stdout + done.stderr

        assert program == "onnxscope"
        assert is_shown_by(printed, shown), f"$ {line}\n{printed}"


def test_only_spacing_rounding_and_marked_gaps_may_differ():
    assert is_shown_by("a  is\n 10.2 dB\nb\nc", "a is 10.0 dB\n...\nc")
    assert not is_shown_by("a is 14.0 dB", "a is 10.0 dB")
    assert not is_shown_by("index 2", "index 1")
    assert not is_shown_by("a\nb", "a")
