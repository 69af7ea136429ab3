"""Write a repaired, verified model, and say what changed. The model itself is never overwritten.

Exits with 1, and writes nothing, where only other inputs or a new export can repair the fault.
"""

import argparse
from typing import Any

from onnxscope.api import PAGE_SUFFIXES
from onnxscope.cli.input_options import add_input_arguments, given_inputs
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.display import Block, Heading, Span, size_text
from onnxscope.errors import OnnxscopeError
from onnxscope.graph.io import refuse_to_overwrite, replacing, require_writable, user_path
from onnxscope.repairs import fix

_GOALS = ("snr", "agreement", "kl")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or a snapshot")
    add_input_arguments(parser, "its inputs, or with a goal many samples (default: generate some)")
    parser.add_argument(
        "--output",
        "-o",
        metavar="FILE",
        type=user_path,
        help="write the new model here (default: only say what would change)",
    )
    group = parser.add_argument_group("precision")
    group.add_argument(
        "--reference",
        metavar="REFERENCE",
        help="the float model that MODEL was quantized or converted from. Without a goal (--snr, "
        "--agreement or --kl): a "
        "model or a file of expected outputs to match, by changing ops that mean something else",
    )
    group.add_argument(
        "--snr", type=float, metavar="DB", help="restore nodes until every output reaches this SNR"
    )
    group.add_argument(
        "--agreement",
        type=float,
        metavar="SHARE",
        help="restore nodes until this share of the top-1 answers agree, such as 0.99",
    )
    group.add_argument(
        "--kl",
        type=float,
        metavar="NATS",
        help="restore nodes until the mean KL divergence of the logits is at most this",
    )
    group.add_argument(
        "--outputs",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="hold only these outputs to the goal, to leave caches out (default: all)",
    )
    group.add_argument(
        "--plot",
        metavar="FILE",
        type=user_path,
        help="write a plot of accuracy against size, as an .html page",
    )
    group.add_argument(
        "--fp16", action="store_true", help="list what would overflow float16, and convert the rest"
    )
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    output, plot = arguments.output, arguments.plot
    _check_destinations(arguments)
    precision: dict[str, Any] = {
        name: getattr(arguments, name) for name in ("reference", *_GOALS, "outputs", "fp16")
    }
    result = fix(arguments.model, given_inputs(arguments), **precision, **run_options(arguments))
    written = {"output": result.save(output) if output and result.verified else None}
    if plot:
        refuse_to_overwrite([plot], result.original.weights.files_read)
        with replacing(plot) as file:
            file.write(result.plot().to_html(include_plotlyjs=True).encode())
        written["plot"] = plot
    after: list[Block] = [
        Heading(["Wrote ", Span(str(path), "name"), f"  ({size_text(path.stat().st_size)})"])
        for path in written.values()
        if path
    ]
    if not written["output"] and (output or result.verified):
        advice = "" if output else " Give --output FILE to save it."
        after.append(Heading(f"No model was written.{advice}"))
    paths = {key: path and str(path) for key, path in written.items()}
    return Outcome.of(result, found_error=not result.ok, after=after, extra=paths)


def _check_destinations(arguments: argparse.Namespace) -> None:
    """Before the work, which may take minutes."""
    output, plot = arguments.output, arguments.plot
    if plot and (
        not arguments.reference or all(getattr(arguments, goal) is None for goal in _GOALS)
    ):
        raise OnnxscopeError(
            "--plot shows the nodes being restored, so it needs --reference and a goal."
        )
    if plot and (plot.suffix.lower() not in PAGE_SUFFIXES or plot == output):
        raise OnnxscopeError(f"--plot is a page of its own, so end {str(plot)!r} in .html.")
    for path in filter(None, (output, plot)):
        require_writable(path)
