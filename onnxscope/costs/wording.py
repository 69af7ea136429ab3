"""An Info on one screen."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby
from typing import TYPE_CHECKING

from onnxscope.costs.amounts import Figure
from onnxscope.display import (
    Block,
    Fields,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    count,
    join_words,
    shell_word,
    size_text,
)
from onnxscope.graph import ValueType

if TYPE_CHECKING:
    from onnxscope.costs.result import Cost, Info

_MOST_MODULES, _MOST_LINES, _MOST_NOTES = 14, 5, 4
_WIDEST_CELL, _WIDEST_LINE = 36, 200
_NUMBER = re.compile(r"\d+")
Row = tuple[str, Text]


def describe(info: "Info") -> list[Block]:
    graph = info.graph
    opsets = ", ".join(f"{domain or 'ai.onnx'} {n}" for domain, n in graph.opsets.items())
    metadata = [_cut(f"{key} = {value}", 80) for key, value in info.metadata.items()]
    about: list[Row] = [
        ("made by", graph.exporter or "not recorded"),
        ("opsets", f"{opsets}; IR version {graph.ir_version}"),
        *_labeled("metadata", [*metadata]),
        *_labeled("inputs", _tensor_lines(info.inputs)),
        *_labeled("outputs", _tensor_lines(info.outputs)),
    ]
    blocks: list[Block] = [
        Heading([Span(graph.name, "name"), f": {count(len(graph.all_nodes), 'node')}"]),
        Fields(about),
        Heading("Cost of one run"),
        Fields(list(_totals(info))),
    ]
    if modules := _module_rows(info.modules):
        titles = ("module", "parameters", "weights", "multiply-adds", "activations")
        blocks += [Heading("By module"), Table(titles, modules, numeric=(1, 2, 3, 4))]
    notes = list(info.notes[:_MOST_NOTES])
    if rest := len(info.notes) - len(notes):
        notes.append(f"--json has {count(rest, 'more note')}.")
    if info.unbound_dims:
        flags = " ".join(f"--set {shell_word(f'{name}=N')}" for name in info.unbound_dims[:6])
        notes.append(f"For numbers, bind the dims: {flags}")
    blocks += [Paragraph(Span(note, "muted")) for note in notes]
    return blocks + [block for finding in info.findings[:3] for block in finding.describe()]


def _totals(info: "Info") -> Iterator[Row]:
    def exact(figure: Figure) -> str:
        if isinstance(figure, int) and figure >= 1000:
            return f"{_count_text(figure)}  ({figure:,})"
        return _text(figure, str, _WIDEST_LINE)

    def size(figure: Figure) -> str:
        return _text(figure, size_text, _WIDEST_LINE) + " bytes" * isinstance(figure, str)

    yield "parameters", exact(info.parameters)
    yield "weights", size(info.weight_bytes)
    yield "multiply-adds", exact(info.macs)
    yield "other ops", f"{_text(info.other_elements, _count_text, _WIDEST_LINE)} elements computed"
    yield "activations", f"{size(info.activation_bytes)} in all"
    yield "peak live", size(info.peak_activation_bytes)
    if info.peak_nodes:
        places = join_words(info.peak_nodes, most=3, last="or")
        yield "", ["at ", Span(places, "name"), "" if info.peak_node else ", as the dims decide"]
    if isinstance(peak := info.peak_activation_bytes, int):
        yield "weights + peak", size(info.weight_bytes + peak)
    if info.cache_bytes_per_token is not None:
        yield "cache", f"{size(info.cache_bytes_per_token)} for each token of each sequence"


def _labeled(label: str, lines: list[Text]) -> list[Row]:
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = [f"and {len(lines) - _MOST_LINES + 1} more"]
    return [("" if at else label, line) for at, line in enumerate(lines)]


def _tensor_lines(types: Mapping[str, ValueType]) -> list[Text]:
    """Tensors of one type, whose names differ only in a number, share a line."""
    alike: dict[tuple[str, ValueType], list[str]] = {}
    for name, type in types.items():
        alike.setdefault((_NUMBER.sub("#", name), type), []).append(name)
    return [
        [Span(first, "name"), f" and {len(others)} like it" if others else "", f"  {type}"]
        for (_, type), (first, *others) in alike.items()
    ]


def _module_rows(modules: Mapping[str, "Cost"]) -> list[list[Text]]:
    """As many levels as fit. Numbered modules that cost the same share a row."""
    children: dict[str, list[str]] = {}
    for path, cost in modules.items():
        if cost.parameters or cost.macs:
            children.setdefault(path.rpartition("/")[0], []).append(path)

    def alike(path: str) -> object:
        cost = modules[path]
        return _NUMBER.sub("#", path), cost.parameters, cost.macs

    def rows(parent: str, depth: int, deepest: int) -> Iterator[list[Text]]:
        for _, group in groupby(children.get(parent, ()), alike):
            first, *others = group
            cost, name = modules[first], "  " * depth + first.rpartition("/")[2]
            yield [
                [Span(name, "name"), f" and {len(others)} like it" if others else ""],
                _count_text(cost.parameters),
                size_text(cost.weight_bytes),
                _text(cost.macs, _count_text, _WIDEST_CELL),
                _text(cost.activation_bytes, size_text, _WIDEST_CELL),
            ]
            if depth < deepest:
                yield from rows(first, depth + 1, deepest)

    shown = list(rows("", 0, 0))
    for deepest in range(1, _MOST_MODULES):
        if len(deeper := list(rows("", 0, deepest))) > _MOST_MODULES:
            break
        shown = deeper
    if len(shown) > _MOST_MODULES:
        shown[_MOST_MODULES - 1 :] = [[f"and {len(shown) - _MOST_MODULES + 1} more", *[""] * 4]]
    return shown


def _text(figure: Figure, as_number: Callable[[int], str], width: int) -> str:
    return as_number(figure) if isinstance(figure, int) else _cut(figure, width)


def _cut(text: str, width: int) -> str:
    line = " ".join(text[: 2 * width].split())
    return line if len(text) <= width else f"{line[: width - 3]}..."


def _count_text(number: int) -> str:
    """`1.81 G`."""
    for unit, size in (("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= 0.9995 * size:
            return f"{number / size:.3g} {unit}"
    return str(number)
