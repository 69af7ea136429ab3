"""Fused and quantized embedding tables. They lead to the stored element that was looked up."""

from onnxscope.graph.analysis import op_set
from onnxscope.provenance.steps import (
    Element,
    Index,
    Step,
    element_rules,
    non_finite_among,
    replaced,
)


@element_rules.register(op_set(microsoft="GatherBlockQuantized"))
def _quantized_row(step: Step, index: Index) -> list[Element]:
    table, indices, node = step.data, step.input(1), step.node
    rank = len(table.shape)
    axis, blocked = (
        node.attribute("gather_axis", 0) % rank,
        node.attribute("quantize_axis", 1) % rank,
    )
    after = axis + len(indices.shape)
    row, rows = indices.array[index[axis:after]].item(), table.shape[axis]
    if not -rows <= row < rows:  # The kernel gives zeros, and no error.
        return [indices.at(index[axis:after])]
    at = (*index[:axis], row % rows, *index[after:])
    block = at[blocked] // node.attribute("block_size", 128)
    per_byte = 8 // node.attribute("bits", 4) if table.array.dtype == "uint8" else 1
    scale = step.input(2).at(replaced(at, blocked, block))
    return [table.at((*at[:-1], at[-1] // per_byte)), *non_finite_among(step, [scale])]


@element_rules.register(op_set(microsoft="EmbedLayerNormalization QEmbedLayerNormalization"))
def _summed_rows(step: Step, index: Index) -> list[Element]:
    if step.position == 1:  # The length of the mask.
        return []
    node, (sample, position, column) = step.node, index
    has_positions = node.op_type == "EmbedLayerNormalization" and node.input(8)
    rows = {
        2: step.data.array[sample, position],
        3: step.values.of(step.input(8).broadcast_to(index[:2])) if has_positions else position,
    }
    if node.input(1) and node.input(4):
        rows[4] = step.input(1).array[sample, position]
    tables = [(step.input(place), row) for place, row in rows.items()]
    whole_rows = [table.at((row, i)) for table, row in tables for i in range(table.shape[1])]
    is_spoiled = step.position == 0 and non_finite_among(step, [step.result.at(index)])
    spoilers = non_finite_among(step, whole_rows) if is_spoiled else []
    return spoilers[:1] or [table.at((row, column)) for table, row in tables]
