"""What every kind of repair has in common."""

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
    """`graph` is the new model. It is None unless it was run, and did what `verification` says.

    `summary` says how the job ended, and `ok` that no error is left. `findings` are what is left.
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
        return self.graph is not None

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the new model, whole or not at all, and never over a file that it was made from.

        Over 2 GB, its weights go to a `.data` file beside it.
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
