"""Run a model in another runtime, and find the fewest nodes that it refuses or gets wrong.

Exits with 1 if there is such a fault, and with 2 if the runtime cannot be started.
"""

import argparse

from onnxscope.cli.input_options import add_input_arguments, given_inputs
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.cli.save_options import add_save_options, save_options, saved
from onnxscope.crosschecks import RUNTIMES, crosscheck


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or a snapshot")
    add_input_arguments(parser, "its inputs (default: a snapshot's own, or generate some)")
    parser.add_argument("--runtime", metavar="NAME", help=f"one of {', '.join(RUNTIMES)}")
    parser.add_argument(
        "--python", metavar="PATH", help="an environment that has the runtime and numpy"
    )
    parser.add_argument(
        "--command",
        metavar="COMMAND",
        help='any other program, as "PROGRAM {model} {inputs} {outputs}"',
    )
    parser.add_argument(
        "--output", "-o", metavar="FOLDER", help="write a reproduction of each fault there"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help="how long one call may take before it is a hang (default: 60; 900 for a provider)",
    )
    add_run_options(parser)
    add_save_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    save_options(arguments)
    result = crosscheck(
        arguments.model,
        given_inputs(arguments),
        runtime=arguments.runtime,
        python=arguments.python,
        command=arguments.command,
        output=arguments.output,
        timeout=arguments.timeout,
        **run_options(arguments),
    )
    return saved(Outcome.of(result, found_error=not result.ok), result, arguments)
