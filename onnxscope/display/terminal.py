"""A description in a terminal, in color where the terminal has it."""

import sys
from collections.abc import Iterable

from onnxscope.display.blocks import Block
from onnxscope.display.text import to_lines, to_text

_STYLES = {
    "plain": "",
    "name": "bold",
    "muted": "dim",
    "good": "green",
    "warning": "yellow",
    "error": "bold red",
}


def show(blocks: Iterable[Block]) -> None:
    if not sys.stdout.isatty():
        print(to_text(blocks))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(highlight=False, soft_wrap=True)
    for line in to_lines(blocks):
        console.print(Text.assemble(*((span.text, _STYLES[span.style]) for span in line)))
