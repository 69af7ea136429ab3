"""Infer every tensor's dtype and shape, or say why a dim is unresolved."""

import argparse
from pathlib import Path
from typing import Any

from onnxscope.cli.dim_options import add_dim_options, dim_options
from onnxscope.cli.input_options import add_input_arguments, given_inputs
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.cli.save_options import add_save_options, save_options, saved
from onnxscope.display import Block, Fields, Paragraph, Span
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import has_error
from onnxscope.shapes import infer_shapes, tensor_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or a snapshot")
    add_input_arguments(parser, "inputs on which to verify --output (default: generated ones)")
    add_dim_options(parser)
    parser.add_argument("--all", action="store_true", help="list every tensor")
    parser.add_argument(
        "--output",
        "-o",
        metavar="FILE",
        type=Path,
        help="write the model with dims bound, shape arithmetic folded and every tensor declared",
    )
    add_save_options(parser)
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    save_options(arguments)
    output: Path | None = arguments.output
    if arguments.inputs and not output:
        first = arguments.inputs[0]
        hint = " To bind a dim, put --set before it." if "=" in first else ""
        raise OnnxscopeError(f"{first!r} would only be used to verify --output.{hint}")
    shapes = infer_shapes(arguments.model, dims=dim_options(arguments))
    after: list[Block] = [tensor_table(shapes)] if arguments.all else []
    extra: dict[str, Any] = {}
    if output and shapes.analysis.clashes:
        after.append(Paragraph(Span(f"{output} was not written.", "error")))
        extra["output"] = None
    elif output:
        prepared = shapes.prepare(given_inputs(arguments), **run_options(arguments))
        path = str(prepared.save(output))
        heading, fields = prepared.describe()
        assert isinstance(fields, Fields)
        after += [heading, Fields([("written to", path), *fields.rows])]
        extra["output"] = {"path": path, **prepared.to_dict()}
    outcome = Outcome.of(shapes, found_error=has_error(shapes.findings), after=after, extra=extra)
    return saved(outcome, shapes, arguments)
