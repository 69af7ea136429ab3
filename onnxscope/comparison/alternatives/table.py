"""The table of alternatives: for each op, the other things that frameworks mean by it.

To add a row, register a function in `rows/`. It yields its alternatives, the likeliest first.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.display import join_words
from onnxscope.findings import Edit
from onnxscope.graph import Address, Iterations, Node, Op, attributes_with_defaults
from onnxscope.graph.analysis import Dependence, OpSet, dependence_of, op_set
from onnxscope.phrases import Phrase, phrase, public
from onnxscope.runtime import Run
from onnxscope.verification import Array


@dataclass(frozen=True, slots=True, eq=False)
class Alternative:
    """Another meaning for one node. Nodes with the same `row` and `choice` are tried together.

    `cause` says how the two meanings differ, `advice` what to do, and `edit` makes the change.
    It has a `doubt` if a match on the given inputs alone does not show it to be right.
    """

    node: Node
    row: str
    choice: str
    cause: Phrase
    advice: Phrase
    edit: Edit
    doubt: Phrase | None = None


@dataclass(frozen=True, slots=True)
class Site:
    """A node as it ran, which is all that a row of the table sees."""

    node: Node
    run: Run
    iterations: Iterations

    @property
    def attributes(self) -> dict[str, Any]:
        return attributes_with_defaults(self.node)

    @property
    def opset(self) -> int:
        return self.node.graph.opsets.get("", 0)

    @property
    def dtype(self) -> str:
        """That of its first input."""
        return self.run.slot(self.address(self.node.inputs[0])).type.dtype or ""

    @property
    def shape(self) -> tuple[Any, ...]:
        """That of its first input."""
        return self.run.slot(self.address(self.node.inputs[0])).type.shape or ()

    def address(self, id: str) -> Address:
        return self.node.graph.tensor(id).at(self.iterations)

    def value(self, id: str) -> Array:
        return np.asarray(self.run[self.address(id)])

    def constants(self, most_elements: int) -> Iterator[tuple[int, Array]]:
        """The position and value of each input that no feed can change, up to a size."""
        levels = dependence_of(self.node.graph)
        for at, id in enumerate(self.node.inputs):
            if id and levels[id] == Dependence.CONSTANT:
                shape = self.run.type(self.address(id)).shape
                if shape is not None and np.prod(shape) <= most_elements:  # type: ignore[arg-type]
                    yield at, self.value(id)

    def itself(self, position: int, local: str) -> str:
        """The last step of a rewrite that only gives the node another input."""
        return self.reading({position: local})

    def reading(self, operands: Mapping[int, str]) -> str:
        """The same, for other inputs at several positions."""
        node = self.node
        inputs = [operands.get(at, f"in{at}") for at in range(len(node.inputs))]
        outputs = [f"out{at}" for at in range(len(node.outputs))]
        return f"{', '.join(outputs)} = Self({', '.join(inputs)})"


Option = tuple[str, Phrase, Phrase, Mapping[str, Any]]
Row = Callable[[Site], Iterable[Option]]
ROWS: dict[str, tuple[frozenset[Op], Row]] = {}
ONLY_TOGETHER: set[str] = set()


def row(*families: OpSet | str, together: bool = False) -> Callable[[Row], Row]:
    """Register a row for sets of ops. A string names ops of the default domain.

    A row with many choices for a common op is tried only on all alike nodes `together`.
    """

    def add(options: Row) -> Row:
        sets = (op_set(family) if isinstance(family, str) else family for family in families)
        ROWS[options.__name__] = frozenset().union(*(ops.ops for ops in sets)), options
        ONLY_TOGETHER.update([options.__name__] if together else [])
        return options

    return add


def option(choice: object, cause: Phrase, advice: Phrase, **rewrite: Any) -> Option:
    """One alternative, for a row to yield. `rewrite` is as `with_nodes_rewritten` takes it."""
    return str(choice), cause, advice, rewrite


def with_attributes(
    site: Site, wanted: Mapping[str, Any], own: Mapping[str, Any] | None = None, **rewrite: Any
) -> Iterator[Option]:
    """The option of setting these attributes, unless the node has them already."""
    own = own or site.attributes
    changed = {name: value for name, value in wanted.items() if own.get(name) != value}
    if not changed:
        return

    def listed(values: Mapping[str, Any]) -> Any:
        return public(join_words(f"{name}={values.get(name, 0)}" for name in changed))

    cause = phrase(
        "it has {own}, and the reference computes {meant}", own=listed(own), meant=listed(changed)
    )
    advice: Phrase = phrase("set {meant}", meant=listed(changed))
    if rewrite.get("opset", 0) > site.opset:
        opsets = {"opset": public(site.opset), "needed": public(rewrite["opset"])}
        cause = phrase("{cause}, which opset {opset} cannot express", cause=cause, **opsets)
        advice = phrase(
            "export at opset {needed} or later, or convert to it and {advice}",
            advice=advice,
            **opsets,
        )
    yield option(changed, cause, advice, attributes=changed, **rewrite)


def alternatives_at(site: Site) -> Iterator[Alternative]:
    """Every alternative that the table has for a node whose inputs were computed."""
    node = site.node
    rows = [(name, options) for name, (ops, options) in ROWS.items() if node.op in ops]
    if rows and all(site.address(id) in site.run for id in node.reads):
        for name, options in rows:
            for choice, cause, advice, rewrite in options(site):
                edit = Edit("rewrite_node", node.id, rewrite)
                yield Alternative(node, name, choice, cause, advice, edit)
