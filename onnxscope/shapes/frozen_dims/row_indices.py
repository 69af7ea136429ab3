"""Finds lookups that take every row from row 0, since the export folded `arange(1)` into them.

No shape objects to that: the one row broadcasts, and each sample gets the first one's mask.
"""

from collections.abc import Iterator
from contextlib import suppress

from onnxscope.findings import Edit
from onnxscope.graph import Node
from onnxscope.graph.analysis import Dependence, dependence_of
from onnxscope.shapes import Analysis
from onnxscope.shapes.algebra import Dim, Expr, bare, exact_quotient
from onnxscope.shapes.frozen_dims.formulas import formula_of
from onnxscope.shapes.frozen_dims.reshape_search import Sizes
from onnxscope.shapes.meant_sizes import batch_dims
from onnxscope.transforms import LEAST_COMPUTING_OPSET


def row_index_edits(
    analysis: Analysis, working: Sizes, wanted: Sizes
) -> Iterator[tuple[Node, tuple[Edit, ...]]]:
    """Each such lookup, and the edits that let every row read its own elements."""
    graph = analysis.graph
    if graph.opsets.get("", 0) < LEAST_COMPUTING_OPSET:
        return
    for batch in dict.fromkeys(batch_dims(analysis)):
        if working.get(str(batch)) == 1 != wanted.get(str(batch), 1):
            for node in graph.nodes:
                with suppress(ArithmeticError):
                    if steps := _steps_between_rows(analysis, node, batch):
                        yield node, _edits(analysis, node, batch, steps)


def _steps_between_rows(analysis: Analysis, node: Node, batch: Expr) -> list[Dim] | None:
    """What the next row must add to an index, or to each component of GatherND's."""
    is_nd = node.standard_op == "GatherND" and not node.attribute("batch_dims")
    if not (is_nd or (node.standard_op == "Gather" and not node.attribute("axis"))):
        return None
    data, indices = (analysis.facts[id].shape for id in node.inputs)
    # The indices must have an axis for the rows. Without one, row 0 was asked for, as in `x[0]`.
    if not (data and indices and indices[0] == 1 and len(indices) > 1 + is_nd):
        return None
    if dependence_of(analysis.graph)[node.inputs[1]] == Dependence.VALUES:
        return None
    step = exact_quotient(bare(data[0]), batch)
    components = indices[-1] if is_nd else 1
    if step is None or not isinstance(components, int):
        return None
    return [step, *[0] * (components - 1)]


def _edits(analysis: Analysis, node: Node, batch: Expr, steps: list[Dim]) -> tuple[Edit, ...]:
    id = node.inputs[1]
    form = {
        "form": "rows",
        "rows": formula_of(analysis, batch),
        "rank": len(analysis.facts[id].shape or ()),
        "steps": [formula_of(analysis, step) for step in steps],
    }
    # TorchScript gives the result the shape of the indices.
    shapes = [other for other in analysis.graph.consumers(id) if other.standard_op == "Shape"]
    return tuple(
        Edit("compute_operand", reader.outputs[0], {"position": int(reader is node), **form})
        for reader in (node, *shapes)
    )
