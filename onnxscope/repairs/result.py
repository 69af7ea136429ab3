"""What every kind of repair has in common."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnxscope.display import Block, Displayable, Paragraph, Span
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import SCHEMA, Finding
from onnxscope.graph import Graph
from onnxscope.graph.io import require_writable, user_path, write_model
from onnxscope.runtime import Run


@dataclass(frozen=True, slots=True, kw_only=True, eq=False, repr=False)
class Repair(Displayable):
    """What `fix` made of a model.

    Attributes:
        graph: The new model. It is None unless it was run, and did what `verification` says.
        original: The model as it was given.
        ok: Whether no error is left.
        summary: How the job ended, in words.
        findings: The faults that are left.
        notes: Remarks that are no fault.

    >>> from onnxscope import example
    >>> model, inputs = example("frozen_batch.onnx"), example("frozen_batch.inputs.npz")
    >>> repair = onnxscope.fix(model, inputs)
    >>> repair.ok, repair.verified
    (True, True)
    """

    original: Graph
    graph: Graph | None
    ok: bool
    summary: str
    verification: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.original.name!r}: {self.summary}>"

    @property
    def verified(self) -> bool:
        """Whether there is a new model that was run and checked."""
        return self.graph is not None

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the new model, whole or not at all, and never over a file that it was made from.

        Args:
            path: Where to write it. Over 2 GB, its weights go to a `.data` file beside it.

        Returns:
            The path. Without a verified model, it raises OnnxscopeError.

        >>> repair.save("fixed.onnx")
        """
        if self.graph is None:
            raise OnnxscopeError(f"There is no verified model to save: {self.summary}.")
        target = user_path(path)
        require_writable(target)
        self.graph.weights.files_read |= self.original.weights.files_read
        write_model(self.graph, target)
        return target

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "model": self.original.name,
            "ok": self.ok,
            "verified": self.verified,
            "summary": self.summary,
            "verification": list(self.verification),
            "findings": [finding.to_dict() for finding in self.findings],
            "notes": list(self.notes),
        }

    def _closing(self) -> list[Block]:
        return [
            *(Paragraph([Span("verified: ", "good"), line]) for line in self.verification),
            *(Paragraph(Span(note, "muted")) for note in self.notes),
        ]


def require_success(run: Run) -> Run:
    if run.failure:
        raise OnnxscopeError(
            f"{run.graph.name!r} does not run on these inputs: {run.failure.message}. "
            "`onnxscope debug` says why."
        )
    return run
