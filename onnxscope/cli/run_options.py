"""The flags of every command that runs a model."""

import argparse
from collections.abc import Sequence

from onnxscope.errors import OnnxscopeError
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
        "--provider-option",
        action="append",
        dest="provider",
        type=_provider_option,
        metavar="KEY=VALUE",
        help="an option of the provider before it; library=PATH loads a plugin provider",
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
        providers=_providers(arguments.provider or ()),
        optimization=arguments.optimization,
        memory=arguments.memory,
        custom_ops=arguments.custom_ops,
        threads=arguments.threads,
        isolate=True,
    )


def _provider_option(text: str) -> dict[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not KEY=VALUE")
    return {key: value}


def _providers(given: Sequence[str | dict[str, str]]) -> list[tuple[str, dict[str, str]]]:
    """Names and options come in the order of the command line."""
    providers: list[tuple[str, dict[str, str]]] = []
    for item in given:
        if isinstance(item, str):
            providers += [(name, {}) for name in item.split(",")]
        elif providers:
            providers[-1][1].update(item)
        else:
            raise OnnxscopeError("--provider-option follows the --provider that it is for.")
    return providers
