"""The base of every result: one `describe` gives its text and its look in Jupyter."""

from collections.abc import Sequence
from typing import Any

from onnxscope.display.blocks import Block
from onnxscope.display.html import to_html
from onnxscope.display.text import to_text


class Displayable:
    __slots__ = ()

    def describe(self) -> Sequence[Block]:
        raise NotImplementedError

    def __str__(self) -> str:
        return to_text(self.describe())

    def _repr_html_(self) -> str:
        return to_html(self.describe())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
