"""An offline page of at most a given size."""

from pathlib import Path

from onnxscope.display import size_text
from onnxscope.errors import OnnxscopeError
from onnxscope.inspector.page import Page, render_page, write_page
from onnxscope.inspector.subject import Subject
from onnxscope.runtime import parse_size

# Base64 takes four bytes for three, and each value that is kept takes a few more to list.
_SHARE_FOR_VALUES = 0.7


def write_page_within(
    subject: Subject, path: Path, *, budget: int | str | None, max_size: int | str | None
) -> Page:
    """With `max_size`, the values get the room that the rest of the page leaves."""
    if max_size is not None:
        cap, bare = parse_size(max_size), _size(subject, 0)
        if bare > cap:
            raise OnnxscopeError(
                f"The page cannot fit {size_text(cap)}: with no values it takes {size_text(bare)}."
            )
        room = int((cap - bare) * _SHARE_FOR_VALUES)
        budget = room if budget is None else min(room, parse_size(budget))
        while budget and _size(subject, budget) > cap:
            budget //= 2
    return write_page(subject, path, budget=budget)


def _size(subject: Subject, budget: int) -> int:
    return len(render_page(subject, budget=budget).html.encode(errors="xmlcharrefreplace"))
