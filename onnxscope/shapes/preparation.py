"""The model as importers want it, checked and verified."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from onnxscope.display import Block, Displayable, Fields, Heading, Span, Text, count, shape_text
from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Graph
from onnxscope.graph.io import user_path, write_model
from onnxscope.inputs import InputsLike, read_inputs
from onnxscope.runtime import Options, RunOptions
from onnxscope.shapes.analysis import Analysis
from onnxscope.shapes.folding import prepared_graph
from onnxscope.shapes.verification import verify
from onnxscope.transforms import full_check


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class PreparedModel(Displayable):
    """The model for an importer. Get one from `Shapes.prepare`.

    Attributes:
        graph: The new model.
        verified: Whether it ran, and gave the original's outputs.
        verification: What that run showed, in words.
        check_error: Why onnx's full check refuses it, or None.

    >>> from onnxscope import example
    >>> prepared = onnxscope.infer_shapes(example("cnn.onnx")).prepare()
    >>> prepared.ok
    True
    """

    graph: Graph
    nodes_before: int
    nodes_after: int
    verified: bool
    verification: str
    check_error: str | None

    def __repr__(self) -> str:
        state = "verified" if self.verified else "not verified"
        return f"<PreparedModel {self.graph.name!r}: {count(self.nodes_after, 'node')}, {state}>"

    @property
    def ok(self) -> bool:
        """The same as `verified`, under the name that every result has."""
        return self.verified

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the new model, never over a file that was read.

        Args:
            path: Where to write it. Over 2 GB, its weights go to a `.data` file beside it.

        Returns:
            The path.

        >>> prepared.save("static.onnx")
        """
        target = user_path(path)
        write_model(self.graph, target)
        return target

    def describe(self) -> Sequence[Block]:
        ran = self.verification if self.verified else f"no: {self.verification}"
        check = f"fails, as the original does: {self.check_error}" if self.check_error else "passes"
        rows: list[tuple[str, Text]] = [
            ("nodes", f"{self.nodes_before:,} before, {self.nodes_after:,} after"),
            ("full check", Span(check, "warning" if self.check_error else "good")),
            ("verified", Span(ran, "good" if self.verified else "warning")),
        ]
        return [Heading("The prepared model"), Fields(rows)]

    def to_dict(self) -> dict[str, Any]:
        fields = ("nodes_before", "nodes_after", "verified", "verification", "check_error")
        return {field: getattr(self, field) for field in fields}


def prepare(
    analysis: Analysis, inputs: InputsLike | None = None, **options: Unpack[RunOptions]
) -> PreparedModel:
    original, settings = analysis.graph, Options.of(**options)
    if original.faults:
        raise OnnxscopeError(f"A broken model cannot be prepared: {original.faults[0].message}.")
    if analysis.clashes:
        node = original.node(analysis.clashes[0].node)
        raise OnnxscopeError(
            f"The model cannot run at these sizes: at {node.label!r}, {analysis.clashes[0]}."
        )
    feeds = None if inputs is None else read_inputs(inputs, original)
    for tensor in original.inputs:
        fed, shape = (
            getattr((feeds or {}).get(tensor.name), "shape", None),
            analysis.shape_at(tensor.id, {}),
        )
        if (
            fed is not None
            and shape
            and any(a not in (None, b) for a, b in zip(shape, fed, strict=False))
        ):
            raise OnnxscopeError(
                f"The input {tensor.name!r} is {shape_text(fed)}, but the prepared model takes "
                f"{shape_text(shape)}. Give inputs of that size, or none."
            )
    graph = prepared_graph(analysis)
    check_error = full_check(graph)
    if check_error and not full_check(original):
        raise OnnxscopeError(f"The prepared model fails onnx's check: {check_error}")
    verified, verification = verify(analysis, graph, feeds, settings)
    return PreparedModel(
        graph=graph,
        nodes_before=len(original.all_nodes),
        nodes_after=len(graph.all_nodes),
        verified=verified,
        verification=verification,
        check_error=check_error,
    )
