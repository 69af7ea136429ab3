"""Finds attention, LayerNorm and Gelu where they are written out in plain ops.

Each is known by the one op at its heart, and by what leads to that op and follows it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.graph.analysis.dependence import Dependence, dependence_of
from onnxscope.graph.analysis.ops import (
    ANY_MATMUL_OPS,
    CONVERSION_OPS,
    LAYOUT_OPS,
    QUANTIZE_OPS,
    SOFTMAX_OPS,
    OpSet,
    op_set,
    operands,
)
from onnxscope.graph.analysis.traversal import final_uses, reachable
from onnxscope.graph.elements import Node
from onnxscope.graph.graph import Graph

_CONVERTS = CONVERSION_OPS | QUANTIZE_OPS
# What may scale, cap, mask or reshape attention's scores and probabilities.
_AROUND_SOFTMAX = (_CONVERTS | LAYOUT_OPS) | op_set(
    "Add Clip Div Dropout Max Mul Sub Tanh Where", microsoft="QLinearAdd QLinearMul"
)
_POLYNOMIAL = _CONVERTS | op_set("Add Mul Pow")


@dataclass(frozen=True, slots=True)
class Pattern:
    """`kind` is attention, LayerNorm, RMSNorm or Gelu. `node` is its Softmax, Sqrt, Erf or Tanh."""

    kind: str
    node: Node


def fusable_patterns(graph: Graph) -> list[Pattern]:
    """The patterns of a graph and its subgraphs for which onnxruntime has a single op."""
    return [Pattern(kind, node) for node in graph.walk() if (kind := _kind(node))]


def _kind(node: Node) -> str | None:
    if not (node.input(0) and node.outputs):
        return None
    if node in SOFTMAX_OPS:
        return "attention" if _is_attention(node) else None
    if node.standard_op == "Sqrt":
        return _normalization(node)
    if node.standard_op == "Erf" or (node.standard_op == "Tanh" and _reads_a_cubic(node)):
        sums = (user for user in _users(node, _CONVERTS) if user.standard_op == "Add")
        gates = any(user.standard_op == "Mul" for add in sums for user in _users(add, _CONVERTS))
        return "Gelu" if gates else None
    return None


def _is_attention(softmax: Node) -> bool:
    def multiplies_activations(node: Node) -> bool:
        return node in ANY_MATMUL_OPS and len(_variables(node)) > 1

    return any(map(multiplies_activations, _makers(softmax, _AROUND_SOFTMAX))) and any(
        map(multiplies_activations, _users(softmax, _AROUND_SOFTMAX))
    )


def _normalization(root: Node) -> str | None:
    """The root of a mean of squares, by which something is divided."""
    if not any(user.standard_op in ("Div", "Reciprocal") for user in _users(root, _CONVERTS)):
        return None
    means = [n for n in _makers(root, _CONVERTS | op_set("Add")) if n.standard_op == "ReduceMean"]
    for square in (n for mean in means for n in _makers(mean, _CONVERTS) if _is_power(n)):
        is_centered = any(n.standard_op == "Sub" for n in _makers(square, _CONVERTS))
        return "LayerNorm" if is_centered else "RMSNorm"
    return None


def _reads_a_cubic(tanh: Node) -> bool:
    return any(map(_is_power, _makers(tanh, _POLYNOMIAL))) or any(
        node.standard_op == "Mul" and len(_variables(node)) == 2
        for node in _makers(tanh, _POLYNOMIAL)
    )


def _is_power(node: Node) -> bool:
    return node.standard_op == "Pow" or (node.standard_op == "Mul" and len(set(node.inputs)) == 1)


def _variables(node: Node) -> list[str]:
    dependence = dependence_of(node.graph)
    return [id for id in operands(node, "data") if dependence[id] == Dependence.VALUES]


def _makers(start: Node, through: OpSet) -> Iterator[Node]:
    """The nodes before this one, as far as the first on each path that is not `through`."""
    producers = start.graph.producers

    def before(node: Node) -> list[Node]:
        passes = node is start or node in through
        return [producers[id] for id in _variables(node) if id in producers] if passes else []

    return (node for node in reachable([start], before) if node is not start)


def _users(node: Node, through: OpSet) -> Iterator[Node]:
    uses = final_uses(node.graph, node.outputs[0], lambda user, _: user in through)
    return (user for user, _ in uses)
