"""List a model's faults, and all that would block an importer, without running the model."""

import argparse
from pathlib import Path

from onnxscope.checks import check
from onnxscope.checks.importers import target_names
from onnxscope.cli.dim_options import add_dim_options, dim_options
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.save_options import add_save_options, save_options, saved
from onnxscope.display import Paragraph
from onnxscope.errors import OnnxscopeError
from onnxscope.graph.io import refuse_to_overwrite, replacing, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or a snapshot")
    parser.add_argument(
        "--target", metavar="NAME", help=f"{', '.join(target_names())}, or your own .json file"
    )
    add_dim_options(parser)
    parser.add_argument(
        "--inventory", action="store_true", help="list operators and modules, also with a target"
    )
    parser.add_argument(
        "--output",
        "-o",
        metavar="FILE.md",
        type=Path,
        help="write a Markdown checklist, to file with the importer's maintainers",
    )
    parser.add_argument(
        "--custom-ops",
        action="append",
        metavar="LIBRARY",
        help="a library of custom ops, for --target onnxruntime",
    )
    add_save_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    save_options(arguments)
    output: Path | None = arguments.output and user_path(arguments.output)
    if output and output.suffix.lower() not in (".md", ".markdown", ".txt"):
        raise OnnxscopeError(
            f"--output writes a Markdown checklist, so {str(output)!r} should end in .md. "
            "To write a prepared model, use `onnxscope shapes --output`."
        )
    result = check(
        arguments.model,
        target=arguments.target,
        dims=dim_options(arguments),
        custom_ops=arguments.custom_ops,
    )
    if output:
        refuse_to_overwrite([output], result.graph.weights.files_read)
        with replacing(output) as file:
            file.write(result.checklist().encode(errors="backslashreplace"))
    written = [Paragraph(f"The checklist is in {output}.")] if output else []
    outcome = Outcome(
        lambda: [*result.describe(inventory=arguments.inventory or None), *written],
        lambda: result.to_dict() | ({"output": str(output)} if output else {}),
        found_error=not result.ok,
    )
    return saved(outcome, result, arguments)
