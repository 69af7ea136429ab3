"""The base of every result: one `describe` gives its text and its look in Jupyter."""

from collections.abc import Sequence
from typing import Any

from onnxscope.display.blocks import Block
from onnxscope.display.html import to_html
from onnxscope.display.text import to_text


class Displayable:
    """A result that prints as text, shows as HTML in Jupyter, and converts to plain data."""

    __slots__ = ()

    def describe(self) -> Sequence[Block]:
        """Internal: the blocks from which its text and its HTML are made."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Convert it to plain data.

        Returns:
            A dict that is ready for JSON. docs/reports.md describes the keys.

        >>> import json
        >>> text = json.dumps(onnxscope.check(onnxscope.example("cnn.onnx")).to_dict())
        """
        raise NotImplementedError

    def __str__(self) -> str:
        return to_text(self.describe())

    def _repr_html_(self) -> str:
        return to_html(self.describe())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
