"""What the sizes must be for a model to compute what was meant, which is more than to run.

A size of 1 broadcasts against anything, and a -1 in a Reshape takes up whatever is left. A size
that passes only for one of these reasons gives a wrong result in silence.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from onnxscope.graph import Node
from onnxscope.graph.analysis import BROADCAST_OPS
from onnxscope.shapes.algebra import Dim, Expr, evaluate_many, exact_quotient, floordiv, product
from onnxscope.shapes.constraints import Constraint, Side

if TYPE_CHECKING:
    from onnxscope.shapes.analysis import Analysis

# The relations that hold a size at one value, if their other side is a number.
PINNING = ("equal", "same_count", "broadcast")
# Enough for a model that shrinks its input a thousandfold to have two sizes above 1.
_TRIED = np.arange(1, 4097)


def without_lucky_broadcast(constraint: Constraint) -> Constraint:
    """A broadcast of sizes that are meant to be equal, as an equality.

    A side that is 1 by design, as after pooling, never equals the other at a larger size. Sizes
    from two different input dims may be meant to broadcast, as a batch of 1 is.
    """
    if constraint.relation != "broadcast":
        return constraint
    dims = constraint.left.dim, constraint.right.dim
    is_meant = any(isinstance(dim, int) and dim > 1 for dim in dims)
    if not is_meant and len(constraint.symbols) == 1:
        left, right = (evaluate_many(d, {s.name: _TRIED for s in constraint.symbols}) for d in dims)
        is_meant = bool(((left == right) & (left > 1)).any())
    return replace(constraint, relation="equal") if is_meant else constraint


def silent_constraints(analysis: "Analysis") -> Iterator[Constraint]:
    """The constraints that no node checks: the model runs when they are broken."""
    for node in analysis.graph.nodes:
        if node.standard_op == "Reshape" and node.input(1):
            yield from _beside_a_minus_one(analysis, node)
            yield from _parts_of_a_sample(analysis, node)
    yield from _promised_by_outputs(analysis)


def _beside_a_minus_one(analysis: "Analysis", node: Node) -> Iterator[Constraint]:
    data, target = analysis.facts[node.inputs[0]].shape, analysis.facts[node.inputs[1]].values
    result: Any = analysis.facts[node.outputs[0]].shape
    if not (data and target and result and -1 in target) or len(result) != len(target):
        return
    free = target.index(-1)
    after = product(result[free + 1 :])
    is_static = data[1:] and all(isinstance(dim, int) for dim in data)
    if is_static and free > 0 and result[0] in batch_dims(analysis):
        # [1, 10, 16] to [batch, -1, 16]: the ten rows would be dealt out among the samples.
        sides = Side(result[0], node.inputs[1], None, 0), Side(data[0], node.inputs[0], 0)
        yield Constraint("equal", *sides, node.id)
        return
    if free == 0 and isinstance(after, int) and _flattens_a_map(data, result):
        # [batch, 20, height, width] to [-1, 320]: a larger map would become more samples.
        sides = Side(product(data[1:]), node.inputs[0]), Side(after, node.inputs[1], None, 1)
        yield Constraint("equal", *sides, node.id, "element count of a sample")
        return
    if free == 0 and isinstance(after, int) and isinstance(data[0], Expr):
        # [batch, length, 8] to [-1, 9, 8]: no row may hold the end of one sample and the next.
        if isinstance(sample := product(data[1:]), Expr) and after > 1:
            sides = Side(sample, node.inputs[0]), Side(after, node.inputs[1])
            yield Constraint("multiple_of", *sides, node.id, "element count of a sample")
        return
    baked = []
    for axis, (old, new) in enumerate(zip(data, result[:free], strict=False)):
        if old != new:
            if not (isinstance(old, Expr) and isinstance(new, int)):
                break
            baked.append(axis)
    # [length, 32] to [9, -1, 8]: the -1 would hold part of the length and part of the features.
    # [9, -1, 32] only cuts the length into nine. A 1 or a 2 alone is often meant, as a new axis
    # or as two halves.
    if baked and product(result[axis] for axis in baked) > 2:  # type: ignore[operator]
        whole = product(data[baked[-1] + 1 :])
        if baked[1:] or (whole != product(result[baked[-1] + 1 : free]) * after and whole != 1):
            for axis in baked:
                sides = (
                    Side(data[axis], node.inputs[0], axis),
                    Side(result[axis], node.inputs[1], None, axis),
                )
                yield Constraint("equal", *sides, node.id)


def _parts_of_a_sample(analysis: "Analysis", node: Node) -> Iterator[Constraint]:
    """[batch * windows, ...] to [-1, 9, ...], which then meets a tensor stored for 9 windows.

    With 18 windows it runs, and the second half of a sample is taken for another sample.
    """
    data, result = (analysis.facts[id].shape or () for id in (node.inputs[0], node.outputs[0]))
    if not data or len(result) < 2 or not isinstance(result[1], int) or result[1] < 2:
        return
    quotients = (exact_quotient(data[0], batch) for batch in batch_dims(analysis))
    parts = next((quotient for quotient in quotients if isinstance(quotient, Expr)), None)
    if parts is None or result[0] != floordiv(data[0], result[1]):
        return
    readers = (n for n in node.graph.consumers(node.outputs[0]) if n in BROADCAST_OPS)
    for id in (id for reader in readers for id in reader.inputs):
        shape = analysis.facts[id].shape or ()
        axis = len(shape) - len(result) + 1
        if axis >= 0 and shape[axis] == result[1] and all(isinstance(d, int) for d in shape):
            sides = Side(parts, node.inputs[0], 0), Side(result[1], id, axis)
            yield Constraint("equal", *sides, node.id, "count of a sample's parts")
            return


def is_batch(analysis: "Analysis", dim: Dim | str) -> bool:
    """Whether a dim, or the one of this name, leads an input or is named as a batch."""
    return "batch" in str(dim).lower() or str(dim) in map(str, batch_dims(analysis))


def batch_dims(analysis: "Analysis") -> list[Expr]:
    """The dynamic dims that lead an input."""
    shapes = (analysis.facts[tensor.id].shape for tensor in analysis.graph.inputs)
    return [shape[0] for shape in shapes if shape and isinstance(shape[0], Expr)]


def _flattens_a_map(data: Any, result: Any) -> bool:
    """Whether rows of a fixed length are cut from channels-first maps of a dynamic size."""
    is_map = (
        len(data) > 3 and isinstance(data[1], int) and all(isinstance(d, Expr) for d in data[2:])
    )
    return is_map and len(result) == 2 and result[1] > data[1] and result[1] % data[1] == 0


def _promised_by_outputs(analysis: "Analysis") -> Iterator[Constraint]:
    """An output is declared with an input's dim, but a Resize or a `view(1, -1)` fixes that axis.

    Other ops are left out, since exports often give a dynamic name to an axis of classes.
    """
    graph, spellings = analysis.graph, analysis.inputs.spellings
    for tensor in graph.outputs:
        declared = (tensor.declared and tensor.declared.shape) or ()
        inferred = analysis.facts[tensor.id].shape or ()
        pairs = zip(declared, inferred, strict=True) if len(declared) == len(inferred) else ()
        for axis, (name, size) in enumerate(pairs):
            if not (isinstance(name, str) and name in spellings and isinstance(size, int)):
                continue
            for origin in analysis.trace.origins(tensor.id, axis):
                makers = filter(None, map(graph.producer, origin.path))
                ops = ("Resize", "Reshape") if (axis, size) == (0, 1) else ("Resize",)
                node = next((node for node in makers if node.standard_op in ops), None)
                if node and origin.kind == "constant" and origin.value == size:
                    sides = Side(spellings[name]), Side(size, tensor.id, axis)
                    yield Constraint("equal", *sides, node.id, f"declared size of {tensor.name},")
                    break


def is_designed_one(constraint: Constraint) -> bool:
    """Whether a constraint holds a pooled size at 1, as a text recognizer does with its height.

    Such a model was built around that 1. A frozen 1 stands for an input's dim itself.
    """
    dims = constraint.left.dim, constraint.right.dim
    moving = next((dim for dim in dims if isinstance(dim, Expr)), None)
    return 1 in dims and moving is not None and any(atom.args for atom in moving.atoms)
