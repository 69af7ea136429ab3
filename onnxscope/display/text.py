"""A description as lines of text."""

from collections.abc import Iterable, Iterator, Sequence

from onnxscope.display.blocks import Block, Fields, Heading, Paragraph, Span, Table, Text, spans

Line = list[Span]
INDENT = "  "


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot move the cursor or forge a line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def to_text(blocks: Iterable[Block]) -> str:
    return "\n".join("".join(span.text for span in line).rstrip() for line in to_lines(blocks))


def to_lines(blocks: Iterable[Block]) -> Iterator[Line]:
    for position, block in enumerate(blocks):
        match block:
            case Heading(text):
                if position:
                    yield []
                yield _escaped(text)
            case Paragraph(text):
                yield _escaped(text)
            case Fields(rows):
                yield from _aligned([[Span(label, "muted"), text] for label, text in rows], ())
            case Table(columns, rows, numeric):
                titles = [[Span(title, "muted") for title in columns]] if any(columns) else []
                yield from _aligned([*titles, *rows], numeric)


def _escaped(text: Text) -> Line:
    return [Span(printable(span.text), span.style) for span in spans(text)]


def _width(line: Line) -> int:
    return sum(len(span.text) for span in line)


def _aligned(rows: Sequence[Sequence[Text]], numeric: Sequence[int]) -> Iterator[Line]:
    table = [[_escaped(cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*table, strict=True)]
    for row in table:
        line: Line = []
        for column, cell in enumerate(row):
            padding = Span(" " * (widths[column] - _width(cell)))
            if column in numeric:
                line += [Span(INDENT), padding, *cell]
            else:
                line += [Span(INDENT), *cell, *([padding] if column < len(row) - 1 else [])]
        yield line
