"""The description of a Shapes, for a terminal or a notebook."""

import re
from typing import TYPE_CHECKING

from onnxscope.display import Block, Fields, Heading, Span, Table, Text, count, shape_text
from onnxscope.graph import ValueType

if TYPE_CHECKING:
    from onnxscope.shapes.result import Shapes

_MOST_ROWS = 12
_NAME = re.compile(r"[A-Za-z_]\w*(?![\w(])")


def symbols_in(found: ValueType) -> list[str]:
    """The names of the symbols in an inferred shape."""
    return [
        name for dim in found.shape or () if isinstance(dim, str) for name in _NAME.findall(dim)
    ]


def describe(shapes: "Shapes") -> list[Block]:
    graph, unknown = shapes.graph, len(shapes.unknown)
    static = sum(
        t.shape is not None and all(isinstance(d, int) for d in t.shape) for t in shapes.values()
    )
    summary = f": {count(len(shapes), 'tensor')}; {static:,} static, "
    summary += f"{len(shapes) - static - unknown:,} symbolic, "
    doubt = Span(f"{unknown:,} unknown", "warning" if unknown else "plain")
    rows: list[tuple[str, Text]] = []
    bound = [
        f"{name}={v if isinstance(v, int) else shape_text(v)}" for name, v in shapes.dims.items()
    ]
    rows += [("bound", ", ".join(bound))] if bound else []
    for label, tensors in (("inputs", graph.inputs), ("outputs", graph.outputs)):
        rows += _labeled(label, [[Span(t.id, "name"), f"  {shapes[t.id]}"] for t in tensors])
    limits: list[Text] = [
        [f"`{shapes.symbols[name].declared or name}` is {words}", Span(f"   ({node})", "muted")]
        for name, found in shapes.limits.items()
        for words, node in found.clauses()
    ]
    rows += _labeled("limits", limits)
    rows += _labeled("unresolved", [str(cause) for cause in shapes.causes])
    blocks: list[Block] = [Heading([Span(graph.name, "name"), summary, doubt]), Fields(rows)]
    for finding in shapes.findings:
        if finding.kind != "unresolved_shape":
            blocks += finding.describe()
    return blocks


def tensor_table(shapes: "Shapes") -> Table:
    """Every input and computed tensor."""
    rows: list[list[Text]] = []
    for id, found in shapes.items():
        tensor = shapes.graph.tensor(id)
        if tensor.stored is None:
            maker = tensor.producer.op_type if tensor.producer else tensor.kind
            rows.append([Span(id, "name"), maker, str(found)])
    return Table(["tensor", "from", "type"], rows)


def _labeled(label: str, lines: list[Text]) -> list[tuple[str, Text]]:
    if len(lines) > _MOST_ROWS:
        lines = [*lines[: _MOST_ROWS - 1], f"and {len(lines) - _MOST_ROWS + 1:,} more"]
    return [("" if at else label, line) for at, line in enumerate(lines)]
