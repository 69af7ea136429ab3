"""Infer every tensor's dtype and shape, or say why a dim is unresolved."""

import argparse
from pathlib import Path
from typing import Any

from onnxscope.cli.dim_options import add_dim_options, dim_options
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.display import Block, Fields, Paragraph, Span
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import has_error
from onnxscope.shapes import infer_shapes
from onnxscope.shapes.wording import tensor_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an .onnx file")
    parser.add_argument(
        "inputs",
        metavar="INPUTS",
        nargs="?",
        help="inputs on which to verify --output (default: generated ones)",
    )
    add_dim_options(parser)
    parser.add_argument("--all", action="store_true", help="list every tensor")
    parser.add_argument(
        "--output",
        "-o",
        metavar="FILE",
        type=Path,
        help="write the model with dims bound, shape arithmetic folded and every tensor declared",
    )
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    output: Path | None = arguments.output
    if arguments.inputs and not output:
        hint = " To bind a dim, put --set before it." if "=" in arguments.inputs else ""
        raise OnnxscopeError(f"{arguments.inputs!r} would only be used to verify --output.{hint}")
    shapes = infer_shapes(arguments.model, dims=dim_options(arguments))
    after: list[Block] = [tensor_table(shapes)] if arguments.all else []
    extra: dict[str, Any] = {}
    if output and shapes.analysis.clashes:
        after.append(Paragraph(Span(f"{output} was not written.", "error")))
        extra["output"] = None
    elif output:
        if output.exists() and output.samefile(arguments.model):
            raise OnnxscopeError("--output would overwrite the model itself: choose another name.")
        prepared = shapes.prepare(arguments.inputs, **run_options(arguments))
        path = str(prepared.save(output))
        heading, fields = prepared.describe()
        assert isinstance(fields, Fields)
        after += [heading, Fields([("written to", path), *fields.rows])]
        extra["output"] = {"path": path, **prepared.to_dict()}
    return Outcome.of(shapes, found_error=has_error(shapes.findings), after=after, extra=extra)
