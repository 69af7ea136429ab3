"""Text and HTML from one description."""

from onnxscope.display.blocks import Block, Fields, Heading, Paragraph, Span, Table, Text
from onnxscope.display.displayable import Displayable
from onnxscope.display.html import to_html
from onnxscope.display.strict_json import jsonable
from onnxscope.display.text import printable, to_text
from onnxscope.display.words import (
    count,
    element_text,
    join_words,
    number_text,
    shape_text,
    shell_word,
    size_text,
)

__all__ = [
    "Block",
    "Displayable",
    "Fields",
    "Heading",
    "Paragraph",
    "Span",
    "Table",
    "Text",
    "count",
    "element_text",
    "join_words",
    "jsonable",
    "number_text",
    "printable",
    "shape_text",
    "shell_word",
    "size_text",
    "to_html",
    "to_text",
]
