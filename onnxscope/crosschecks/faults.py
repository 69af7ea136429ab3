"""What the search finds: a part of the model on which the runtime goes wrong."""

from dataclasses import dataclass, field
from typing import Literal

from onnxscope.crosschecks.judging import Verdict
from onnxscope.crosschecks.parts import Case, Cutter, Form, Part
from onnxscope.findings import Edit
from onnxscope.graph import Node

# What is at fault, where no node is. A "file" has only sound nodes; of a "model" that is not known.
Subject = Literal["dims", "ir_version", "opset", "file", "model"]


@dataclass(eq=False)
class Fault:
    """`case` shows the `verdict`. `part` is its nodes, or None if the `subject` is no node.

    `constants` are the operands that must be constant for it to show, and `between` the tensors
    that hide it when they are outputs. `repeats` are other nodes with the same fault, of which
    the `presumed` were not run. `edits` are known to get past it.
    """

    cutter: Cutter
    case: Case
    verdict: Verdict
    part: Part | None = None
    subject: Subject | None = None
    constants: tuple[str, ...] = ()
    between: tuple[str, ...] = ()
    is_minimal: bool = True
    repeats: list[tuple[Node, ...]] = field(default_factory=list)
    presumed: int = 0
    edits: tuple[Edit, ...] = ()

    @property
    def nodes(self) -> tuple[Node, ...]:
        return tuple(self.cutter.ordered(self.part.nodes)) if self.part else ()

    @property
    def places(self) -> list[tuple[Node, ...]]:
        return [self.nodes, *self.repeats] if self.part else []

    @property
    def form(self) -> Form:
        return self.part.form if self.part else Form.STATIC

    def is_same_as(self, other: "Fault") -> bool:
        ops = [[node.op for node in fault.nodes] for fault in (self, other)]
        return bool(ops[0]) and ops[0] == ops[1] and self.verdict.is_like(other.verdict)
