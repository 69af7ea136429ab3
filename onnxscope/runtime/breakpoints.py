"""Where a Debugger stops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.errors import NotFoundError, OnnxscopeError, did_you_mean
from onnxscope.graph import Address, Graph, Iterations, Node, is_float
from onnxscope.inputs import Value

Predicate = Callable[..., Any]


@dataclass(frozen=True, slots=True, eq=False)
class Breakpoint:
    """It stops before each node that matches `node`, `op` and `scope`, whichever are given.

    With `when`, it stops just after such a node, if its outputs meet that condition.
    """

    node: Address | None = None
    op: str | None = None
    scope: tuple[str, ...] | None = None
    when: str | Predicate | None = None

    def __str__(self) -> str:
        parts = [
            self.node and f"at {self.node}",
            self.op and f"at each {self.op}",
            self.scope and f"in {'/'.join(self.scope)}",
            self.when and f"on {self.when if isinstance(self.when, str) else 'a condition'}",
        ]
        return "breakpoint " + " ".join(str(part) for part in parts if part)

    @classmethod
    def checked(
        cls,
        graph: Graph,
        node: str | Address | None,
        op: str | None,
        scope: str | None,
        when: str | Predicate | None,
    ) -> "Breakpoint":
        """Internal: refuses one that could never be met, since that is a typing slip."""
        if node is None and not (op or scope or when):
            raise OnnxscopeError("A breakpoint needs a node, an op, a scope or a condition.")
        if isinstance(when, str) and when not in _CONDITIONS:
            raise OnnxscopeError(
                f"`when` is a function, or one of {list(_CONDITIONS)}; not {when!r}."
            )
        if op and op not in (ops := {other.op_type for other in graph.walk()}):
            raise NotFoundError(f"The model has no {op!r} node.{did_you_mean(op, ops)}")
        address = None if node is None else graph.address(node)
        if address:
            graph.node(address.id)
        return cls(address, op, _find_scope(graph, scope) if scope else None, when)

    def covers(self, node: Node, iterations: Iterations) -> bool:
        """Internal: whether it applies to this node, in these iterations."""
        if self.node and (self.node.id != node.id or self.node.iterations not in ((), iterations)):
            return False
        if self.scope and node.scope[: len(self.scope)] != self.scope:
            return False
        return self.op in (None, node.op_type)

    def is_met(self, outputs: Sequence[Value]) -> bool:
        """Internal: whether a node's outputs meet its condition."""
        if callable(self.when):
            return bool(np.any(self.when(*outputs)))
        test = _CONDITIONS[self.when or ""]
        items = [
            item for value in outputs for item in (value if isinstance(value, list) else [value])
        ]
        return any(test(a).any() for a in items if isinstance(a, np.ndarray) and is_float(a.dtype))


_CONDITIONS: dict[str, Predicate] = {
    "nan": np.isnan,
    "inf": np.isinf,
    "non_finite": lambda array: ~np.isfinite(array),
}


def _find_scope(graph: Graph, wanted: str) -> tuple[str, ...]:
    scopes = {node.scope for node in graph.walk()}
    prefixes = {scope[: depth + 1] for scope in scopes for depth in range(len(scope))}
    spellings = {joiner.join(scope): scope for joiner in "./" for scope in prefixes}
    if (found := spellings.get(wanted.strip("/"))) is None:
        hint = did_you_mean(wanted, ["/".join(scope) for scope in prefixes])
        raise NotFoundError(f"The model has no module {wanted!r}.{hint}")
    return found
