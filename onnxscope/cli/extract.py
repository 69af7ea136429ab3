"""Write the smallest model that shows a failure, with its inputs, a script and a bug report.

Exits with 1 if what it wrote does not show the same thing.
"""

import argparse

from onnxscope.cli.input_options import add_input_arguments, given_inputs
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.snapshots import extract


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or a snapshot")
    add_input_arguments(parser, "its inputs (default: a snapshot's own, or generate some)")
    parser.add_argument(
        "--output", "-o", metavar="FOLDER", default="repro", help="where to write (default: repro)"
    )
    parser.add_argument(
        "--node",
        action="append",
        metavar="NODE",
        help="extract this node, and not the failing one; NODE@4 in a loop; repeat for several",
    )
    parser.add_argument("--from", dest="start", metavar="NODE", help="the first node of a range")
    parser.add_argument("--to", dest="end", metavar="NODE", help="the last node of a range")
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    made = extract(
        arguments.model,
        arguments.output,
        inputs=given_inputs(arguments),
        node=arguments.node,
        start=arguments.start,
        end=arguments.end,
        **run_options(arguments),
    )
    return Outcome.of(made, found_error=not made.verified)
