"""Finds lookups that take every row from row 0, since the export folded `arange(1)` into them.

No shape objects to that: the one row broadcasts, and each sample gets the first one's mask.
"""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from onnxscope.findings import Edit
from onnxscope.graph import Node
from onnxscope.graph.analysis import (
    CAST_OPS,
    LAYOUT_OPS,
    REPEAT_OPS,
    Dependence,
    dependence_of,
    op_set,
    operand_role,
    upstream,
)
from onnxscope.shapes import Analysis
from onnxscope.shapes.algebra import Dim, Expr, bare, exact_quotient
from onnxscope.shapes.frozen_dims.formulas import formula_of
from onnxscope.shapes.meant_sizes import batch_dims
from onnxscope.transforms import LEAST_COMPUTING_OPSET

# What exporters make of `x[rows, columns]`, between the two index tensors and the lookup.
_INDEX_OPS = CAST_OPS | LAYOUT_OPS | REPEAT_OPS | op_set("Add Concat Mul")


@dataclass(frozen=True, slots=True)
class FirstRowLookup:
    """`node` takes its row from `indices`, which were folded for a `batch` of 1."""

    node: Node
    batch: str
    indices: str
    edits: tuple[Edit, ...]

    @property
    def text(self) -> str:
        return f"let {self.node.label} index each row, and not only the first"


def first_row_lookups(analysis: Analysis) -> Iterator[FirstRowLookup]:
    """The suspects. Only a run can show that the rows then come out as they do alone."""
    graph = analysis.graph
    if graph.opsets.get("", 0) < LEAST_COMPUTING_OPSET:
        return
    batches = [dim for dim in dict.fromkeys(batch_dims(analysis)) if str(dim) in analysis.symbols]
    for node, batch in itertools.product(filter(_indexes_rows, graph.nodes), batches):
        data = analysis.facts[node.inputs[0]].shape
        if data and (step := exact_quotient(bare(data[0]), batch)) is not None:
            with suppress(ArithmeticError):
                found = (
                    find(analysis, node, batch, step) for find in (_folded_whole, _folded_rows)
                )
                yield from filter(None, found)


def edits_of(lookups: Iterable[FirstRowLookup]) -> list[Edit]:
    """Lookups may share their indices, and each operand is edited once."""
    edits = (edit for lookup in lookups for edit in lookup.edits)
    return list({(edit.target, edit.arguments["position"]): edit for edit in edits}.values())


def _indexes_rows(node: Node) -> bool:
    on_axis_0 = not (node.attribute("axis") or node.attribute("batch_dims"))
    return node.standard_op in ("Gather", "GatherND", "ScatterND") and on_axis_0


def _folded_whole(analysis: Analysis, node: Node, batch: Expr, step: Dim) -> FirstRowLookup | None:
    """Indices that no fed value has a part in, for one row that is `step` elements long."""
    graph, id = analysis.graph, node.inputs[1]
    shape, is_nd = analysis.facts[id].shape, node.standard_op == "GatherND"
    # The indices must have an axis for the rows. Without one, row 0 was asked for, as in `x[0]`.
    if node.standard_op == "ScatterND" or not (shape and shape[0] == 1 and len(shape) > 1 + is_nd):
        return None
    components = shape[-1] if is_nd else 1
    if dependence_of(graph)[id] == Dependence.VALUES or not isinstance(components, int):
        return None
    # TorchScript gives the result the shape of the indices.
    shapes = [(other, 0) for other in graph.consumers(id) if other.standard_op == "Shape"]
    steps = [step, *[0] * (components - 1)]
    return _lookup(analysis, node, batch, id, [(node, 1), *shapes], steps)


def _folded_rows(analysis: Analysis, node: Node, batch: Expr, step: Dim) -> FirstRowLookup | None:
    """A stored `[0]` that is combined with a column for each row, as in `x[arange(1), best]`."""
    graph, facts = analysis.graph, analysis.facts
    if batch not in (facts[node.inputs[1]].shape or ())[:1]:
        return None

    def through(maker: Node, position: int) -> bool:
        return maker in _INDEX_OPS and operand_role(maker, position) == "data"

    parts = list(upstream(graph, [node.inputs[1]], through))
    makers = [maker for maker in map(graph.producer, parts) if maker]
    if any(m.standard_op == "Range" and facts[m.outputs[0]].shape == (batch,) for m in makers):
        return None
    for id in parts:
        if facts[id].shape and facts[id].values == (0,):
            reads = ((maker, at) for maker in makers for at, read in enumerate(maker.inputs))
            readers = [(m, at) for m, at in reads if m.inputs[at] == id and through(m, at)]
            return _lookup(analysis, node, batch, id, readers, [step]) if readers else None
    return None


def _lookup(
    analysis: Analysis,
    node: Node,
    batch: Expr,
    id: str,
    readers: list[tuple[Node, int]],
    steps: list[Dim],
) -> FirstRowLookup:
    """`steps` are what the next row adds to an index, or to each component of GatherND's."""
    form = {
        "form": "rows",
        "rows": formula_of(analysis, batch),
        "rank": len(analysis.facts[id].shape or ()),
        "steps": [formula_of(analysis, step) for step in steps],
    }
    edits = (Edit("compute_operand", r.outputs[0], {"position": at, **form}) for r, at in readers)
    return FirstRowLookup(node, str(batch), id, tuple(edits))
