"""Runs the manual's ```pycon blocks, and holds what they print against the page."""

import doctest
import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[2] / "docs"


def sessions():
    for page in sorted(DOCS.glob("*.md")):
        if blocks := re.findall(r"^```pycon\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
            yield pytest.param("\n".join(blocks), id=page.stem)


@pytest.mark.parametrize("session", list(sessions()))
def test_a_page_shows_what_its_python_prints(session):
    examples = doctest.DocTestParser().get_doctest(session, {}, "the page", None, 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)

    failed, attempted = runner.run(examples)

    assert attempted and not failed
