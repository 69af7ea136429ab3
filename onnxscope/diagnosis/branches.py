"""Which branches of a model's Ifs never ran, and which inputs might reach them."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.display import count, join_words
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import SHAPE_OPS, upstream
from onnxscope.runtime import Run
from onnxscope.transforms import Feeds

_MOST_NAMED = 3


@dataclass(frozen=True, slots=True)
class Branch:
    """The body called `name` of an If."""

    node: Node
    name: str

    @property
    def size(self) -> int:
        return sum(1 for _ in self.node.bodies[self.name].walk())

    def __str__(self) -> str:
        return f"{self.name} of {self.node.label} ({count(self.size, 'node')})"


def nodes_that_ran(run: Run) -> set[Node]:
    """At every depth."""
    return {node for node in run.graph.walk() if run.status(node) == "ran"}


def nodes_reached(run: Run) -> set[Node]:
    """Those that ran or failed."""
    return {node for node in run.graph.walk() if run.status(node) != "not run"}


def idle_branches(graph: Graph, reached: Collection[Node]) -> list[Branch]:
    """The branches with no `reached` node, of the Ifs that were reached. The largest comes first."""
    branches = [
        Branch(node, name)
        for node in graph.walk()
        if node.standard_op == "If" and node in reached
        for name, body in node.bodies.items()
        if body.nodes and not any(inner in reached for inner in body.nodes)
    ]
    return sorted(branches, key=lambda branch: -branch.size)


def idle_branches_note(graph: Graph, reached: Collection[Node]) -> tuple[str, ...]:
    """The remark for a report, or none if every branch ran."""
    if not (idle := idle_branches(graph, reached)):
        return ()
    if len(idle) == 1:
        return (f"One branch never ran: {idle[0]}.",)
    nodes = count(sum(branch.size for branch in idle), "node")
    named = join_words(idle, most=_MOST_NAMED + 1)
    return (f"{len(idle):,} branches with {nodes} never ran: {named}.",)


def values_toward(branch: Branch, feeds: Feeds) -> Iterator[tuple[str, np.ndarray]]:
    """Other values for the single fed numbers that decide a branch: a flag, a mode or a rate.

    A number is tried at each constant that the condition is computed from, and on both sides of it.
    """
    graph = branch.node.graph.root
    ids = upstream(graph, branch.node.inputs[:1], lambda node, _: node not in SHAPE_OPS)
    tensors = [graph.tensor(id) for id in ids]
    fed = {t.name: feeds[t.name] for t in tensors if t.id in feeds and t.kind == "input"}
    # A condition on the data, such as "nothing was detected", has no setting that decides it.
    if not all(isinstance(value, np.ndarray) and value.size == 1 for value in fed.values()):
        return
    stored = (t.value() for t in tensors if t.stored_shape in ((), (1,)))
    marks = [value.item() for value in stored if value.dtype.kind in "iuf"]
    numbers = dict.fromkeys([*(mark + step for step in (0, 1, -1) for mark in marks), 0, 1])
    for name, value in fed.items():
        if value.dtype == bool:
            yield name, np.asarray(~value)
        elif value.dtype.kind in "iuf":
            others = (np.full(value.shape, n).astype(value.dtype) for n in numbers)
            yield from ((name, other) for other in others if other != value)
