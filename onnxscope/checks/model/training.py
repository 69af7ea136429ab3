"""Nodes that were exported in training mode, or that draw random numbers."""

from collections.abc import Iterator

from onnxscope.checks.model.randomness import random_findings
from onnxscope.display import count
from onnxscope.findings import Finding, Fix
from onnxscope.graph import Graph, Node
from onnxscope.graph.io import MissingWeightError
from onnxscope.runtime import may_be_random


def training_findings(graph: Graph, matter: set[str]) -> Iterator[Finding]:
    """`matter` is from `tensors_that_matter`."""
    nodes = [node for node in graph.walk() if not matter.isdisjoint(node.outputs)]
    yield from random_findings(filter(drops_at_random, nodes))
    if learning := [node for node in nodes if _uses_batch_statistics(node)]:
        first, *rest = learning
        yield Finding(
            kind="nondeterministic",
            severity="warning",
            **first.place(),
            message="it is in training mode, so a sample's result depends on the rest of its batch",
            cause="the model was exported in training mode, or the layer keeps no running statistics",
            sources=(first.as_source(),),
            fix=Fix("call model.eval() before exporting"),
            details=(("also", count(len(rest), "more node")),) if rest else (),
            related=tuple(node.id for node in rest),
        )


def drops_at_random(node: Node, *, surely: bool = False) -> bool:
    """A random op, or a Dropout that may drop something; `surely` if its flag is stored."""
    try:
        if not may_be_random(node):
            return False
        if node.standard_op != "Dropout":
            return True
        ratio = node.graph.tensor(node.input(1)).origin if node.input(1) else None
        if ratio and ratio.stored is not None and not ratio.value().any():
            return False
        return not surely or node.graph.tensor(node.input(2)).origin.stored is not None
    except MissingWeightError:
        return False


def _uses_batch_statistics(node: Node) -> bool:
    if node.standard_op != "BatchNormalization":
        return False
    return bool(node.attribute("training_mode")) or any(node.outputs[1:])
