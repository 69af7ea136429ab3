"""Finds the QuantizeLinear and DequantizeLinear nodes that are drawn as part of a neighbor."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis.ops import DEQUANTIZE_OPS, QUANTIZE_OPS

_LAYOUT = {"axis": 1, "block_size": 0}  # With their defaults.


@dataclass(frozen=True, slots=True)
class Fold:
    """A node that is drawn as a "weight" in its readers, or with its "pair" as a mark on an edge.

    When it is shown after all, it stands beside its `host`, in the same module.
    """

    kind: Literal["weight", "pair"]
    host: Node


def folded_quantizers(graph: Graph) -> dict[Node, Fold]:
    """The folds among one graph's own nodes. What is unusual, such as a lone node, stays in view."""
    fixed = [n for n in graph.nodes if n in QUANTIZE_OPS or n in DEQUANTIZE_OPS]
    fixed = [node for node in fixed if _has_stored_parameters(node)]
    dequantizers = {node for node in fixed if node in DEQUANTIZE_OPS}
    outputs = {tensor.id for tensor in graph.outputs}
    groups = []
    for node in fixed:
        readers = graph.consumers(node.outputs[0])
        if node in dequantizers:
            groups += [[node]] if _is_stored(node, node.inputs[0]) else []
        elif readers and dequantizers.issuperset(readers) and node.outputs[0] not in outputs:
            undone = all(r.graph is graph and _undoes(r, node) for r in readers)
            groups += [[node, *readers]] if undone else []

    members = {node for group in groups for node in group}
    places = {node: at for at, node in enumerate(graph.nodes) if node not in members}
    folds: dict[Node, Fold] = {}
    for group in groups:
        source = group[0].inputs[0]
        is_weight = _is_stored(group[0], source)
        made = [node.outputs[0] for node in group]
        users = (user for id in made for user in graph.consumers(id) if user in places)
        host = None if is_weight else graph.producer(source)
        if host not in places:
            host = min(users, key=places.__getitem__, default=None)
        if host is not None and not (is_weight and outputs.intersection(made)):
            folds.update(dict.fromkeys(group, Fold("weight" if is_weight else "pair", host)))
    return folds


def _is_stored(node: Node, id: str) -> bool:
    return node.graph.tensor(id).stored is not None


def _has_stored_parameters(node: Node) -> bool:
    is_whole = len(node.outputs) == 1 and all((node.outputs[0], node.input(0), node.input(1)))
    return is_whole and all(_is_stored(node, id) for id in node.inputs[1:] if id)


def _undoes(dequantizer: Node, quantizer: Node) -> bool:
    """A pair that disagrees on its scale, zero point or axis changes the values, so it is drawn."""
    if any(dequantizer.attribute(n, d) != quantizer.attribute(n, d) for n, d in _LAYOUT.items()):
        return False
    if dequantizer.inputs[1:] == quantizer.inputs[1:]:
        return dequantizer.inputs[0] == quantizer.outputs[0]
    with suppress(OnnxscopeError):  # A snapshot may lack them.
        ours, theirs = (
            [node.graph.tensor(id).value() for id in node.inputs[1:] if id]
            for node in (dequantizer, quantizer)
        )
        return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
    return False
