"""The INPUTS arguments of every command that takes a model's inputs."""

import argparse
from collections.abc import Sequence

from onnxscope.inputs import InputFiles, Inputs


def add_input_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    """Call this after the other positional arguments. `purpose` begins the help."""
    parser.add_argument(
        "inputs",
        metavar="INPUTS",
        nargs="*",
        default=[],
        help=f"{purpose}: .npz, .npy, JSON, safetensors, .pb, .bin, an image, audio, CSV, a text "
        "or a folder; or one for each input, as NAME=FILE or NAME=VALUE",
    )
    add_real_data_options(parser)


def add_real_data_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("real data")
    group.add_argument(
        "--preprocess",
        metavar="HOW",
        help="how to scale an image: imagenet, unit, signed, raw, or a preprocessor_config.json "
        "(default: that file beside the model)",
    )
    group.add_argument(
        "--tokenizer",
        metavar="FILE",
        help="a tokenizer.json for text (default: that file beside the model)",
    )
    group.add_argument(
        "--fill", action="store_true", help="generate the inputs that are not given, such as caches"
    )


def given_inputs(arguments: argparse.Namespace) -> Inputs | None:
    """What to pass wherever the API takes inputs. None if there are none."""
    return as_requested(arguments.inputs, arguments) if arguments.inputs else None


def as_requested(words: Sequence[str], arguments: argparse.Namespace) -> Inputs:
    """The words of a command line, with the options that say how to read them."""
    return Inputs(
        InputFiles(tuple(words)),
        preprocess=arguments.preprocess,
        tokenizer=arguments.tokenizer,
        fill=arguments.fill,
    )
