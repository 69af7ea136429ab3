"""A trace: the hops from a source to one element."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnxscope.display import (
    Block,
    Displayable,
    Heading,
    Paragraph,
    Span,
    Table,
    element_text,
    jsonable,
    number_text,
)
from onnxscope.findings import SCHEMA, Source
from onnxscope.graph import Address, Node

_MOST_SHOWN = 24


@dataclass(frozen=True, slots=True)
class Hop:
    """One element of a tensor, or with `axis` one of its sizes. `node` made the tensor."""

    address: Address
    index: tuple[int, ...] | None
    value: Any
    node: Node | None
    axis: int | None = None

    def __str__(self) -> str:
        return f"{self.place} = {number_text(self.value)}"

    @property
    def tensor(self) -> str:
        """The tensor's id, with its iterations if it is in a loop."""
        return str(self.address)

    @property
    def place(self) -> str:
        """The element or size in words, such as `x[0, 3]` or `x.shape[1]`."""
        return (
            element_text(self.tensor, self.index)
            if self.axis is None
            else f"{self.tensor}.shape[{self.axis}]"
        )

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        made = {"node_id": self.node and self.node.id, "op_type": self.node and self.node.op_type}
        return jsonable(
            {
                "tensor": self.tensor,
                "index": self.index,
                "axis": self.axis,
                "value": self.value,
                **made,
            }
        )


@dataclass(frozen=True, slots=True, repr=False)
class Trace(Displayable, Sequence[Hop]):
    """The `hops` from a `source` to an element, which is the last of them.

    Where several elements made one, the trace follows the one that weighs most. If it could not be
    followed to an input or a constant, `source` is the node at which it ends, and says why.

    >>> from onnxscope import example
    >>> run = onnxscope.run(example("cnn.onnx"), example("cnn.inputs.npz"))
    >>> found = onnxscope.trace(run, "max_pool2d", (0, 0, 1, 1))
    >>> found.source, [hop.place for hop in found]
    """

    hops: tuple[Hop, ...]
    sources: tuple[Source, ...]

    def __repr__(self) -> str:
        return (
            f"<Trace of {self.hops[-1].place!r}: {len(self.hops)} hops from {str(self.source)!r}>"
        )

    def __len__(self) -> int:
        return len(self.hops)

    def __getitem__(self, position: Any) -> Any:
        return self.hops[position]

    @property
    def source(self) -> Source:
        """The likeliest of the `sources`: where the element came from."""
        return self.sources[0]

    @property
    def path(self) -> tuple[str, ...]:
        """The ids of the tensors passed, each once."""
        return tuple(dict.fromkeys(hop.address.id for hop in self.hops))

    def describe(self) -> Sequence[Block]:
        rows: list[list[str | Span]] = [
            [hop.node.op_type if hop.node else "", Span(hop.place, "name"), number_text(hop.value)]
            for hop in self.hops
        ]
        if len(rows) > _MOST_SHOWN:
            half = _MOST_SHOWN // 2
            rows[half:-half] = [["", Span(f"({len(rows) - 2 * half:,} more hops)", "muted"), ""]]
        return [
            Heading([Span(str(self.hops[-1]), "name")]),
            Paragraph(f"comes from {self.source}"),
            Table(["op", "element", "value"], rows, numeric=(2,)),
        ]

    def to_dict(self) -> dict[str, Any]:
        hops = [hop.to_dict() for hop in self.hops]
        return {"schema": SCHEMA, "source": self.source.to_dict(), "hops": hops}
