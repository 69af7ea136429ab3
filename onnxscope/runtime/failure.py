"""What went wrong in a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from onnxscope.display import Block, Displayable, Fields, Heading, Span, Text
from onnxscope.findings import Finding, Kind
from onnxscope.graph import Address, Graph, Iterations, Node
from onnxscope.inputs import Value
from onnxscope.runtime.ort.messages import clean
from onnxscope.runtime.ort.reasons import Reason, parse_reason
from onnxscope.runtime.store.slots import Slot, find_slot

Stage = Literal["feed", "graph", "load", "run", "crash", "interrupted"]
_FINDING_KINDS: dict[str, Kind] = {"feed": "bad_feed", "graph": "invalid_model", "crash": "crash"}


class ExecutionError(Exception):
    """onnxruntime refused a model, or failed or crashed on it. Callers turn it into a finding."""

    def __init__(self, stage: Stage, raw: str) -> None:
        super().__init__(stage, raw)
        self.stage, self.raw = stage, raw

    def __str__(self) -> str:
        return clean(self.raw)

    @property
    def reason(self) -> Reason:
        return self.as_failure().reason

    def as_failure(self, node: Node | None = None) -> "Failure":
        return Failure(stage=self.stage, message=str(self), node=node, raw=self.raw)


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Failure(Displayable):
    """Why a node, or the whole model, did not run. `stage` says when it showed.

    feed         the inputs do not fit the model
    graph        the graph is broken here
    load         onnxruntime refused the node, or with no `node` the whole model
    run          the node's kernel raised an error
    crash        the process died in this node
    interrupted  Ctrl-C was pressed near this node

    `message` is `raw`, onnxruntime's own text, without the C++ noise.
    """

    stage: Stage
    message: str
    node: Node | None = None
    iterations: Iterations = ()
    raw: str = ""
    operands: Mapping[str, Slot] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Failure{f' at {self.node.id!r}' if self.node else ''}: {self.message!r}>"

    @property
    def address(self) -> Address | None:
        """The failing node's id, with its iterations. None if no node is at fault."""
        return Address(self.node.id, self.iterations) if self.node else None

    @property
    def reason(self) -> Reason:
        """Internal: what onnxruntime's message says, as data. At other stages the words are our own."""
        return parse_reason(self.raw) if self.stage in ("load", "run") else Reason("other")

    @property
    def inputs(self) -> dict[str, Value]:
        """The values that the node was given, by tensor id."""
        return {id: slot.read() for id, slot in self.operands.items()}

    def describe(self) -> Sequence[Block]:
        word = (
            Span("interrupted", "warning")
            if self.stage == "interrupted"
            else Span("failed", "error")
        )
        if self.node is None:
            return [Heading([word, f"  {self.message}"])]
        rows: list[tuple[str, Text]] = [
            ("inside", str(f)) for f in self.node.frames(self.iterations)
        ]
        title: Text = [
            word,
            f"  {self.node.op_type} ",
            Span(self.node.label, "name"),
            f": {self.message}",
        ]
        return [Heading(title), Fields([*rows, *self.operand_lines()])]

    def as_finding(self) -> Finding:
        """Internal: the finding that the failure gives by itself, with nothing traced."""
        is_refused_whole = self.stage == "load" and self.node is None
        other: Kind = "invalid_model" if is_refused_whole else "runtime_error"
        return Finding(
            kind=_FINDING_KINDS.get(self.stage, other),
            severity="error",
            **(self.node.place(self.iterations) if self.node else {}),
            message=self.message,
            details=tuple(self.operand_lines()),
        )

    def operand_lines(self) -> list[tuple[str, str]]:
        """Internal: each of the node's inputs, under its name in the schema, with its type."""
        pairs = zip(self.node.input_names, self.node.inputs, strict=True) if self.node else ()
        return [
            (role, f"{id}  {self.operands[id].type}") for role, id in pairs if id in self.operands
        ]

    def to_dict(self) -> dict[str, Any]:
        """Its fields as plain data, ready for JSON."""
        return {
            "stage": self.stage,
            "node": self.node and self.node.label,
            "node_id": self.node and self.node.id,
            "op_type": self.node and self.node.op_type,
            "iterations": list(self.iterations),
            "message": self.message,
            "raw": self.raw,
            "reason": self.reason.kind,
            "inputs": {id: slot.type.to_dict() for id, slot in self.operands.items()},
        }

    @classmethod
    def from_dict(
        cls, data: Mapping[str, Any], graph: Graph, slots: Mapping[Address, Slot]
    ) -> "Failure":
        """Internal: the inverse of `to_dict`."""
        node = graph.node(data["node_id"]) if data["node_id"] is not None else None
        iterations = tuple(data["iterations"])
        found = {id: find_slot(graph.tensor(id), iterations, slots) for id in data["inputs"]}
        return cls(
            stage=data["stage"],
            message=data["message"],
            node=node,
            iterations=iterations,
            raw=data["raw"],
            operands={id: slot for id, slot in found.items() if slot},
        )
