"""The flags of every command that runs a model."""

import argparse

from onnxscope.runtime import LEVELS, RunOptions


def add_run_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("running")
    group.add_argument(
        "--provider",
        "--providers",
        action="append",
        metavar="NAME",
        help="an execution provider, such as cuda; repeat for several",
    )
    group.add_argument(
        "--optimization", metavar="LEVEL", help=f"one of {', '.join(LEVELS)} (default: none)"
    )
    group.add_argument(
        "--memory", metavar="SIZE", help="the budget for captured values, such as 256MB"
    )
    group.add_argument(
        "--custom-ops", action="append", metavar="LIBRARY", help="a custom op library to load"
    )
    group.add_argument("--threads", type=int, metavar="N", help="threads for each kernel")


def run_options(arguments: argparse.Namespace) -> RunOptions:
    """Commands always isolate, so that a native crash is a finding."""
    return RunOptions(
        providers=[name for given in arguments.provider or () for name in given.split(",")],
        optimization=arguments.optimization,
        memory=arguments.memory,
        custom_ops=arguments.custom_ops,
        threads=arguments.threads,
        isolate=True,
    )
