"""The standard Attention, and onnxruntime's fused forms of it."""

from typing import Any

from onnxscope.graph.analysis import MICROSOFT
from onnxscope.shapes.algebra import Dim, floordiv, maximum
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts
from onnxscope.shapes.step import Step, UndecidedError, rule

HEAD_COUNT, HEAD_SIZE = "number of heads", "head size"


def _by_head(step: Step, position: int, heads: Any) -> tuple[Dim, ...]:
    """An operand as batch, heads, length and head size."""
    shape = step.ranked(position, 3, 4)
    return shape if len(shape) == 4 else (shape[0], heads, shape[1], floordiv(shape[2], heads))


def _past_length(step: Step, position: int, axis: int = 2) -> Dim:
    return step.shape(position)[axis] if step.has(position) else 0


def _require_caches(step: Step, positions: tuple[int, int], heads: Any, size: Dim) -> None:
    """Past keys and values are batch, heads, length and head size, and equally long."""
    keys, values = positions
    if not (step.has(keys) and step.has(values)):
        return
    if step.inputs[keys].shape is None or step.inputs[values].shape is None:
        return
    for position in positions:
        step.ranked(position, 4, 4)
        step.require("equal", step.side(position, 0), step.side(0, 0), "batch size")
        step.require("equal", step.side(position, 1), Side(heads), HEAD_COUNT)
    step.require("equal", step.side(keys, 3), Side(size), HEAD_SIZE)
    step.require("equal", step.side(values, 2), step.side(keys, 2), "cached length")


def _rank(step: Step, position: int) -> int | None:
    shape = step.inputs[position].shape if step.has(position) else None
    return None if shape is None else len(shape)


@rule("Attention")
def _attention(step: Step) -> list[Facts]:
    batch, heads, length, _ = _by_head(step, 0, step.attribute("q_num_heads"))
    _, key_heads, new, key_size = _by_head(step, 1, step.attribute("kv_num_heads"))
    value_size = _by_head(step, 2, step.attribute("kv_num_heads"))[3]
    total = _past_length(step, 4) + new
    is_flat = len(step.shape()) == 3
    result = (batch, length, heads * value_size) if is_flat else (batch, heads, length, value_size)
    return [
        Facts(step.dtype, result),
        Facts(step.dtype, (batch, key_heads, total, key_size)),
        Facts(step.inputs[2].dtype, (batch, key_heads, total, value_size)),
        Facts(step.dtype, (batch, heads, length, total)),
    ]


@rule("Attention QAttention", domain=MICROSOFT)
def _projecting_attention(step: Step) -> list[Facts]:
    batch, length, _ = step.ranked(0, 3, 3)
    step.same(step.side(0, 2), step.side(1, 0), "hidden size")
    sizes, heads = step.attribute("qkv_hidden_sizes"), step.attribute("num_heads")
    hidden = sizes[2] if sizes else floordiv(step.ranked(1, 2, 2)[1], 3)
    is_quantized = step.node.op_type == "QAttention"
    dtype = step.inputs[2].dtype if is_quantized else step.dtype
    total = _past_length(step, 8 if is_quantized else 4, 3)
    total += 0 if step.attribute("past_present_share_buffer") else length
    present = 2, batch, heads, total, floordiv(hidden, heads)
    return [Facts(dtype, (batch, length, hidden)), Facts(dtype, present)]


@rule("MultiHeadAttention", domain=MICROSOFT)
def _multi_head_attention(step: Step) -> list[Facts]:
    query, heads = step.ranked(0, 3, 5), step.attribute("num_heads")
    batch, length = query[:2]
    key_size = query[4] if len(query) == 5 else floordiv(query[2], heads)
    if step.has(2):
        _, _, new, value_size = _by_head(step, 2, heads)
    else:  # Keys and values are packed together, or with the queries.
        new, value_size = step.shape(1)[1] if step.has(1) else length, key_size
    shares_buffer = step.has(8)
    total = _past_length(step, 6) + (0 if shares_buffer else new)
    _require_caches(step, (6, 7), heads, key_size)
    if not shares_buffer:
        # A mask of rank 1 holds lengths. Any other, and a bias, covers the cached and the new keys.
        if _rank(step, 4) in (2, 3):
            step.require("equal", step.side(4, -1), Side(total), "total length")
        if _rank(step, 5) == 4:
            step.require("equal", step.side(5, -1), Side(total), "total length")
    scores: Any = (batch, heads, length, None if shares_buffer else total)
    return [
        Facts(step.dtype, (batch, length, heads * value_size)),
        Facts(step.dtype, (batch, heads, total, key_size)),
        Facts(step.dtype, (batch, heads, total, value_size)),
        Facts(step.dtype, scores),
    ]


@rule("GroupQueryAttention", domain=MICROSOFT)
def _group_query_attention(step: Step) -> list[Facts]:
    batch, length, hidden = step.ranked(0, 3, 3)
    heads, key_heads = step.attribute("num_heads"), step.attribute("kv_num_heads")
    size = floordiv(hidden, heads if step.has(1) else heads + 2 * key_heads)
    if step.attribute("kv_cache_bit_width"):
        raise UndecidedError("its cache is packed")
    # The cache is either a buffer that already has room, or grows to the total length.
    total = step.scalar(6)
    _require_caches(step, (3, 4), key_heads, size)
    if _rank(step, 7) == 2:  # Each position has a row in the rotary tables.
        length_operand = Side(total, step.node.inputs[6], element=0)
        step.require("at_most", length_operand, step.side(7, 0), "total length")
    if total is None:
        is_fed = step.inference.dependence.on_values(step.node.inputs[6])
        has_cache = any(step.node.outputs[1:2])
        kept = step.from_data(2, 1) if is_fed and has_cache else None
    else:
        kept = maximum(total, _past_length(step, 3))
    cache: Any = (batch, key_heads, kept, size)
    scores: Any = (batch, heads, length, total)
    dtype = step.inputs[3].dtype if step.has(3) else step.dtype
    result = Facts(step.dtype, (batch, length, heads * size))
    return [result, Facts(dtype, cache), Facts(dtype, cache), Facts(step.dtype, scores)]
