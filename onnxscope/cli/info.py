"""Say what a model is and what it costs: parameters, multiply-adds and memory. Nothing is run."""

import argparse

from onnxscope.cli.dim_options import add_dim_options, dim_options
from onnxscope.cli.outcome import Outcome
from onnxscope.costs import info


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or a snapshot")
    add_dim_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    result = info(arguments.model, dims=dim_options(arguments))
    return Outcome.of(result, found_error=not result.ok)
