"""A description as HTML, with inline styles that suit light and dark notebooks."""

import re
from collections.abc import Iterable, Sequence
from html import escape

from onnxscope.display.blocks import Block, Fields, Heading, Paragraph, Span, Table, Text, spans
from onnxscope.display.text import printable

_STYLES = {
    "plain": "",
    "name": "font-family:var(--jp-code-font-family,monospace)",
    "muted": "opacity:.65",
    "good": "color:#1f9d6b",
    "warning": "color:#c27c0e",
    "error": "color:#e0453a",
}
_CODE = re.compile(r"`([^`]+)`")  # How our sentences mark a name or a command.
_CELL = "padding:1px 14px 1px 0;vertical-align:top;border:0;max-width:none;text-align:"
# The classes keep MathJax from typesetting dollar signs in a model's names.
_FRAME = (
    '<div class="tex2jax_ignore mathjax_ignore" '
    'style="line-height:1.45;font-variant-numeric:tabular-nums">{}</div>'
)


def to_html(blocks: Iterable[Block]) -> str:
    return _FRAME.format("".join(map(_block, blocks)))


def _block(block: Block) -> str:
    match block:
        case Heading(text):
            return f'<div style="font-weight:600;margin:8px 0 2px">{_text(text)}</div>'
        case Paragraph(text):
            return f'<div style="margin:2px 0">{_text(text)}</div>'
        case Fields(rows):
            return _table([[Span(label, "muted"), text] for label, text in rows], ())
        case Table(columns, rows, numeric):
            return _table([[Span(title, "muted") for title in columns], *rows], numeric)


def _text(text: Text) -> str:
    return "".join(map(_span, spans(text)))


def _span(span: Span) -> str:
    content = escape(printable(span.text))
    if span.style != "name":
        content = _CODE.sub(rf'<span style="{_STYLES["name"]}">\1</span>', content)
    return f'<span style="{_STYLES[span.style]}">{content}</span>'


def _table(rows: Sequence[Sequence[Text]], numeric: Sequence[int]) -> str:
    def cell(column: int, text: Text) -> str:
        side = "right" if column in numeric else "left"
        # Only the last column wraps. Spaces stay, since they indent a module under its parent.
        spaces = "pre-wrap" if column == len(rows[0]) - 1 else "pre"
        return f'<td style="{_CELL}{side};white-space:{spaces}">{_text(text)}</td>'

    body = "".join(
        f'<tr style="background:none">{"".join(cell(*pair) for pair in enumerate(row))}</tr>'
        for row in rows
    )
    return f'<table style="margin:0 0 4px 14px;font-size:inherit;table-layout:auto">{body}</table>'
