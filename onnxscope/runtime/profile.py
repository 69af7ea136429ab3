"""Kernel time for each node, from onnxruntime's profiler."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from onnxscope.display import Block, Displayable, Heading, Span, Table, count
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import SCHEMA
from onnxscope.graph import Graph
from onnxscope.graph.analysis import module_by_node

if TYPE_CHECKING:
    from onnxscope.runtime.result import Run

MOST_ROWS = 15
_MOST_GROUPS = 5


@dataclass(frozen=True, eq=False, repr=False)
class Profile(Displayable):
    """The time of each node's kernel. Get one from `Run.profile`.

    `seconds` and `calls` are by node id, over all iterations. A Loop, If or function call has no
    time of its own: its nodes have it, so sums count it once.

    >>> from onnxscope import example
    >>> profile = onnxscope.run(example("cnn.onnx"), example("cnn.inputs.npz")).profile()
    >>> profile.seconds["node_relu"]
    """

    graph: Graph
    seconds: Mapping[str, float]
    calls: Mapping[str, int]
    is_optimized: ClassVar[bool] = False

    def __repr__(self) -> str:
        return f"<Profile: {time_text(self.total)} in {count(len(self.seconds), 'node')}>"

    @property
    def total(self) -> float:
        """The seconds of all kernels together."""
        return sum(self.seconds.values())

    @property
    def measured(self) -> str:
        """Which session was timed, in words."""
        return "unoptimized, node by node"

    def by_op(self) -> dict[str, float]:
        """Add up the time of each op type.

        Returns:
            Seconds by op type, the slowest first.

        >>> profile.by_op()["Conv"]
        """
        return self._summed((self.graph.node(id).op_type, id) for id in self.seconds)

    def by_module(self) -> dict[str, float]:
        """Add up the time of each module, including the modules inside it.

        Returns:
            Seconds by module path, the slowest first.

        >>> profile.by_module()
        """
        modules = module_by_node(self.graph)
        scopes = {id: modules[self.graph.node(id)] for id in self.seconds}
        return self._summed(
            ("/".join(scope[: depth + 1]), id)
            for id, scope in scopes.items()
            for depth in range(len(scope))
        )

    def describe(self) -> Sequence[Block]:
        slowest = sorted(self.seconds, key=lambda id: -self.seconds[id])[:MOST_ROWS]
        nodes: list[list[str | Span]] = [
            [
                *self._shares(self.seconds[id]),
                f"{self.calls[id]:,}",
                self.graph.node(id).op_type,
                Span(id, "name"),
            ]
            for id in slowest
        ]
        ops = [
            [*self._shares(seconds), op]
            for op, seconds in list(self.by_op().items())[:_MOST_GROUPS]
        ]
        size = f"{time_text(self.total)} in {count(len(self.seconds), 'node')}"
        return [
            Heading(f"Kernel time, {self.measured}: {size}"),
            Table(["time", "share", "calls", "op", "node"], nodes, numeric=(0, 1, 2)),
            Heading("By op"),
            Table(["time", "share", "op"], ops, numeric=(0, 1)),
        ]

    def to_dict(self) -> dict[str, Any]:
        nodes = {id: {"seconds": s, "calls": self.calls[id]} for id, s in self.seconds.items()}
        return {
            "schema": SCHEMA,
            "measured": self.measured,
            "seconds": self.total,
            "nodes": nodes,
            "modules": self.by_module(),
        }

    def _shares(self, seconds: float) -> list[str]:
        return [time_text(seconds), f"{seconds / (self.total or 1):.1%}"]

    def _summed(self, members: Iterable[tuple[str, str]]) -> dict[str, float]:
        sums: dict[str, float] = {}
        for group, id in members:
            sums[group] = sums.get(group, 0.0) + self.seconds[id]
        return dict(sorted(sums.items(), key=lambda item: -item[1]))


def best_profile(run: "Run") -> Profile:
    """That of the optimized session, which production runs; or of each node, if it has none."""
    with suppress(OnnxscopeError):
        return run.profile(optimized=True)
    return run.profile()


def time_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3f} ms"
