"""Matrix products, and the recurrent layers that are made of them."""

from collections import Counter
from typing import Any

from onnxscope.graph.analysis import MICROSOFT
from onnxscope.shapes.algebra import broadcast
from onnxscope.shapes.constraints import Side
from onnxscope.shapes.facts import Facts, Shape
from onnxscope.shapes.step import Step, UndecidedError, rule


def product_shape(step: Step, left: int = 0, right: int = 1) -> Shape | None:
    if step.inputs[left].shape is None or step.inputs[right].shape is None:
        return None
    first, second = step.ranked(left, 1), step.ranked(right, 1)
    inner = -2 if len(second) > 1 else -1
    if first[-1] != second[inner]:
        step.same(step.side(left, -1), step.side(right, inner), "inner size")
    batch = step.broadcast((left, first[:-2]), (right, second[:-2])) if second[:-2] else first[:-2]
    return (*batch, *first[-2:-1], *(second[-1:] if len(second) > 1 else ()))


@rule("MatMul")
def _matmul(step: Step) -> Facts:
    return Facts(step.dtype or step.inputs[1].dtype, product_shape(step))


@rule("MatMulInteger")
def _integer_matmul(step: Step) -> Facts:
    return Facts("int32", product_shape(step))


@rule("QLinearMatMul")
def _quantized_matmul(step: Step) -> Facts:
    return Facts(step.inputs[7].dtype, product_shape(step, 0, 3))


def gemm_shape(step: Step, right: int = 1, bias: int = 2) -> Shape:
    flips = int(bool(step.attribute("transA"))), int(bool(step.attribute("transB")))
    first, second = step.ranked(0, 2, 2), step.ranked(right, 2, 2)
    step.same(step.side(0, 1 - flips[0]), step.side(right, flips[1]), "inner size")
    outer = step.side(0, flips[0]), step.side(right, 1 - flips[1])
    added = step.inputs[bias].shape if step.has(bias) else None
    for axis in range(-min(len(added or ()), 2), 0):
        step.require("broadcast", outer[axis], step.side(bias, axis))
    return first[flips[0]], second[1 - flips[1]]


@rule("Gemm")
@rule("FusedGemm", domain=MICROSOFT)
def _gemm(step: Step) -> Facts:
    schema = step.node.schema
    if len(step.shape()) != 2 and schema and schema.since_version > 13:
        if step.attribute("transA"):
            raise UndecidedError("it transposes an operand that is no matrix")
        columns = step.ranked(1, 2, 2)[0 if step.attribute("transB") else 1]
        return Facts(step.dtype, (*step.shape()[:-1], columns))  # Later opsets allow any rank.
    return Facts(step.dtype or step.inputs[1].dtype, gemm_shape(step))


@rule("Einsum")
def _einsum(step: Step) -> Facts:
    terms, arrow, result = (
        step.attribute("equation").replace(" ", "").replace("...", ".").partition("->")
    )
    sides: dict[str, Side] = {}
    batches = []
    for position, term in enumerate(terms.split(",")):
        before, dots, after = term.partition(".")
        named = len(before + after)
        shape = step.ranked(position, named, None if dots else named)
        if dots:
            batches.append((position, shape[len(before) : len(shape) - len(after)]))
        axes = [*range(len(before)), *range(len(shape) - len(after), len(shape))]
        for letter, axis in zip(before + after, axes, strict=True):
            side = step.side(position, axis)
            held = sides.setdefault(letter, side)
            if held.tensor == side.tensor and (before + after).count(letter) > 1:  # A diagonal.
                sides[letter] = held._replace(dim=step.same(held, side))
                continue
            step.require("broadcast", held, side)
            sides[letter] = (side if held.dim == 1 else held)._replace(
                dim=broadcast(held.dim, side.dim)
            )
    if not arrow:
        counts = Counter(letter for letter in terms if letter.isalpha())
        result = "." + "".join(sorted(letter for letter, n in counts.items() if n == 1))
    batch = step.broadcast(*batches) if batches else ()
    parts = [batch if letter == "." else (sides[letter].dim,) for letter in result]
    return Facts(step.dtype, tuple(dim for part in parts for dim in part))


@rule("GRU LSTM RNN")
@rule("DynamicQuantizeLSTM", domain=MICROSOFT)
def _recurrent(step: Step) -> list[Facts]:
    is_batch_first = step.attribute("layout", 0)
    shape, is_standard = step.ranked(0, 3, 3), not step.node.domain
    length, batch = (shape[1], shape[0]) if is_batch_first else shape[:2]
    directions = 2 if step.attribute("direction") == "bidirectional" else 1
    hidden: Any = step.attribute("hidden_size") or step.shape(2)[2 if is_standard else 1]
    if len(step.inputs[1].shape or ()) == 3:
        step.same(step.side(0, 2), step.side(1, 2 if is_standard else 1), "feature count")
    for position, axis in ((4, 0), (5, 1 - is_batch_first), (6, 1 - is_batch_first)):
        if step.has(position) and len(step.inputs[position].shape or ()) > axis:
            step.same(step.side(0, 1 - is_batch_first), step.side(position, axis), "batch size")
    every: Shape
    last: Shape
    if is_batch_first:
        every, last = (batch, length, directions, hidden), (batch, directions, hidden)
    else:
        every, last = (length, directions, batch, hidden), (directions, batch, hidden)
    return [Facts(step.dtype, every), Facts(step.dtype, last), Facts(step.dtype, last)]
