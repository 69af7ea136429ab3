"""The parts of a description. They hold raw text; each renderer escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Style = Literal["plain", "name", "muted", "good", "warning", "error"]


@dataclass(frozen=True, slots=True)
class Span:
    text: str
    style: Style = "plain"


Text = str | Span | Sequence[str | Span]


@dataclass(frozen=True, slots=True)
class Heading:
    """Starts a section."""

    text: Text


@dataclass(frozen=True, slots=True)
class Paragraph:
    text: Text


@dataclass(frozen=True, slots=True)
class Fields:
    """Labeled lines, indented under a heading."""

    rows: Sequence[tuple[str, Text]]


@dataclass(frozen=True, slots=True)
class Table:
    """Rows under column titles. `numeric` holds the columns to align right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Text]]
    numeric: Sequence[int] = ()


Block = Heading | Paragraph | Fields | Table


def spans(text: Text) -> list[Span]:
    parts = [text] if isinstance(text, str | Span) else text
    return [Span(part) if isinstance(part, str) else part for part in parts]
