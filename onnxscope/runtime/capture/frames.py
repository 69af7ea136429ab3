"""The state of one pass through one graph, and the events of a walk."""

from collections.abc import Generator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from onnxscope.graph import Graph, Iterations, Node
from onnxscope.inputs import Value
from onnxscope.runtime.store.slots import Slot


class Event(NamedTuple):
    """A node is about to run; or, if `done`, it has run or failed."""

    node: Node
    iterations: Iterations
    done: bool


Result = TypeVar("Result")
Events = Generator[Event, None, Result]


@dataclass(slots=True, eq=False)
class Frame:
    """`slots` are by tensor id. `lost` are the ids that a failure kept from being computed.

    `live` holds the values that later nodes read, so that no eviction makes them replay.
    `iterations_left` is what a Loop's trip count still allows, with this pass.
    """

    graph: Graph
    iterations: Iterations
    iterations_left: int | None = None
    slots: dict[str, Slot] = field(default_factory=dict)
    lost: set[str] = field(default_factory=set)
    live: dict[str, Value] = field(default_factory=dict)
    failed: bool = False

    def can_run(self, node: Node) -> bool:
        lost = self.lost
        return not lost or (lost.isdisjoint(node.inputs) and lost.isdisjoint(node.captures))

    def lose(self, node: Node) -> None:
        self.lost.update(id for id in node.outputs if id and id not in self.slots)
