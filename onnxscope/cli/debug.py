"""Run a model, and say what is wrong, where it came from, and what fix was tried."""

import argparse

from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.diagnosis import diagnose


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model")
    parser.add_argument(
        "inputs", metavar="INPUTS", nargs="?", help="its inputs (default: generate some)"
    )
    parser.add_argument("--profile", action="store_true", help="also list the slowest nodes")
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    report = diagnose(arguments.model, arguments.inputs, **run_options(arguments))
    if not arguments.profile:
        return Outcome.of(report, found_error=not report.ok)
    profile = report.run.profile()
    return Outcome.of(
        report,
        found_error=not report.ok,
        after=profile.describe(),
        extra={"profile": profile.to_dict()},
    )
