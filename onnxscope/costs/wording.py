"""An Info on one screen."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING

from onnxscope.costs.amounts import UNKNOWN, Figure
from onnxscope.display import (
    Block,
    Fields,
    Heading,
    Paragraph,
    Span,
    Table,
    Text,
    count,
    shell_word,
    size_text,
)
from onnxscope.graph import ValueType

if TYPE_CHECKING:
    from onnxscope.costs.result import Cost, Info

_MOST_MODULES, _MOST_LINES, _MOST_NOTES = 14, 6, 4
_WIDEST_CELL, _WIDEST_LINE = 28, 72
_LONGEST_DIM = 6
_NUMBER, _WORD = re.compile(r"\d+"), re.compile(r"\w+")
_AND_UNKNOWN = f" + {UNKNOWN}"
Row = tuple[str, Text]


def describe(info: "Info") -> list[Block]:
    graph, figures = info.graph, _Figures(info.unbound_dims)
    opsets = ", ".join(f"{domain or 'ai.onnx'} {n}" for domain, n in graph.opsets.items())
    metadata = [_cut(f"{key} = {value}", 80) for key, value in info.metadata.items()]
    bound = ", ".join(f"{name}={size}" for name, size in info.dims.items())
    about: list[Row] = [
        ("made by", graph.exporter or "not recorded"),
        ("opsets", f"{opsets}; IR version {graph.ir_version}"),
        *_labeled("metadata", [*metadata]),
        *_labeled("inputs", _tensor_lines(info.inputs)),
        *_labeled("outputs", _tensor_lines(info.outputs)),
    ]
    modules = _module_rows(info.modules, figures)  # Before the totals, which explain its letters.
    blocks: list[Block] = [
        Heading([Span(graph.name, "name"), f": {count(len(graph.all_nodes), 'node')}"]),
        Fields(about),
        Heading(f"Cost of one run, at {bound}" if bound else "Cost of one run"),
        Fields(list(_totals(info, figures))),
    ]
    if modules:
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


class _Figures:
    """Spells figures for one screen. In expressions, a dim with a long name gets a letter."""

    def __init__(self, dims: Sequence[str]) -> None:
        self.letters: dict[str, str] = {}
        self.shown: set[str] = set()
        for name in (name for name in dims if len(name) > _LONGEST_DIM):
            taken, letter = {*dims, *self.letters.values()}, name.lstrip("_0123456789")[:1] or "d"
            free = (
                f"{letter}{number if number > 1 else ''}" for number in range(1, len(taken) + 2)
            )
            self.letters[name] = next(short for short in free if short not in taken)

    def text(
        self, figure: Figure, as_number: Callable[[int], str], width: int = _WIDEST_LINE
    ) -> str:
        if isinstance(figure, int):
            return as_number(figure)
        known = figure.removesuffix(_AND_UNKNOWN)
        if known.isdigit():
            return as_number(int(known)) + _AND_UNKNOWN
        text = _WORD.sub(lambda word: self.letters.get(word[0], word[0]), known).replace(" * ", "*")
        text = _leading_terms(text, width)
        self.shown.update(_WORD.findall(text))
        return text + figure[len(known) :]

    def size(self, figure: Figure) -> str:
        text = self.text(figure, size_text)
        return text if str(figure).removesuffix(_AND_UNKNOWN).isdigit() else f"{text} bytes"

    def exact(self, figure: Figure) -> str:
        is_large = isinstance(figure, int) and figure >= 1000
        return self.text(figure, _count_text) + (f"  ({figure:,})" if is_large else "")


def _totals(info: "Info", figures: _Figures) -> Iterator[Row]:
    yield "parameters", figures.exact(info.parameters)
    yield "weights", size_text(info.weight_bytes)
    yield "multiply-adds", figures.exact(info.macs)
    yield "other ops", f"{figures.text(info.other_elements, _count_text)} elements computed"
    yield "activations", f"{figures.size(info.activation_bytes)} in all"
    for id, live in list(info.peaks.items())[:1]:
        least = "" if info.peak_node else "at least "
        yield "peak live", [f"{least}{figures.size(live)}, at ", Span(id, "name")]
    if len(info.peaks) > 1:
        yield "", f"{count(len(info.peaks) - 1, 'other node')} may need more, as the dims decide"
    if isinstance(peak := info.peak_activation_bytes, int) and isinstance(info.input_bytes, int):
        # The caller holds on to the inputs after their last reader, and a cache is a large input.
        total = size_text(info.weight_bytes + info.input_bytes + peak)
        yield "memory", f"{total} for the weights, the inputs and that peak"
    if info.cache_bytes_per_token is not None:
        yield "cache", f"{figures.size(info.cache_bytes_per_token)} for each token of each sequence"
    if letters := [f"{c} = {name}" for name, c in figures.letters.items() if c in figures.shown]:
        yield "where", ", ".join(letters)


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


def _module_rows(modules: Mapping[str, "Cost"], figures: _Figures) -> list[list[Text]]:
    """As many levels as fit. Numbered modules whose figures read the same share a row."""
    children: dict[str, list[str]] = {}
    for path, cost in modules.items():
        if cost.parameters or cost.macs:
            children.setdefault(path.rpartition("/")[0], []).append(path)

    @cache
    def cells(path: str) -> tuple[str, ...]:
        cost = modules[path]
        return (
            _NUMBER.sub("#", path),
            _count_text(cost.parameters),
            size_text(cost.weight_bytes),
            figures.text(cost.macs, _count_text, _WIDEST_CELL),
            figures.text(cost.activation_bytes, size_text, _WIDEST_CELL),
        )

    def rows(parent: str, depth: int, deepest: int) -> Iterator[list[Text]]:
        groups = [list(group) for _, group in groupby(children.get(parent, ()), cells)]
        repeated = {cells(group[0])[0] for group in groups if len(group) > 1}
        for first, *others in groups:
            name, (pattern, *numbers) = "  " * depth + first.rpartition("/")[2], cells(first)
            yield [[Span(name, "name"), f" and {len(others)} like it" if others else ""], *numbers]
            # A first or last layer differs a little from the rest, which are the ones to open.
            if depth < deepest and (others or pattern not in repeated):
                yield from rows(first, depth + 1, deepest)

    shown = list(rows("", 0, 0))
    for deepest in range(1, _MOST_MODULES):
        if len(deeper := list(rows("", 0, deepest))) > _MOST_MODULES:
            break
        shown = deeper
    if len(shown) > _MOST_MODULES:
        shown[_MOST_MODULES - 1 :] = [[f"and {len(shown) - _MOST_MODULES + 1} more", *[""] * 4]]
    return shown


def _leading_terms(text: str, width: int) -> str:
    """The terms of a sum that fit, and at least one. Those of the highest degree come first."""
    if len(text) <= width:
        return text
    signs = (sign.start() for sign in re.finditer(r" \+ ", text[:_WIDEST_LINE]))
    ends = [at for at in signs if text.count("(", 0, at) == text.count(")", 0, at)]
    end = max((at for at in ends if at <= width), default=min(ends, default=0))
    return f"{text[:end]} + ..." if end else _cut(text, _WIDEST_LINE)


def _cut(text: str, width: int) -> str:
    line = " ".join(text[: 2 * width].split())
    return line if len(text) <= width else f"{line[: width - 3]}..."


def _count_text(number: int) -> str:
    """`1.81 G`."""
    for unit, size in (("T", 10**12), ("G", 10**9), ("M", 10**6), ("k", 10**3)):
        if number >= 0.9995 * size:
            return f"{number / size:.3g} {unit}"
    return str(number)
