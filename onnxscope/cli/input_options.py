"""The INPUTS arguments of every command that takes a model's inputs."""

import argparse

from onnxscope.inputs import InputFiles


def add_input_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    """Call this after the other positional arguments. `purpose` begins the help."""
    parser.add_argument(
        "inputs",
        metavar="INPUTS",
        nargs="*",
        default=[],
        help=f"{purpose}: .npz, .npy, JSON, safetensors, .pb or a folder; "
        "or one for each input, as NAME=FILE or NAME=VALUE",
    )


def given_inputs(arguments: argparse.Namespace) -> InputFiles | None:
    """What to pass wherever the API takes inputs. None if there are none."""
    return InputFiles(tuple(arguments.inputs)) if arguments.inputs else None
