"""Run a decoder's loop, and find the first step at which the export is wrong.

Exits with 1 if a step is bad.
"""

import argparse
from itertools import takewhile

from onnxscope.cli.input_options import add_input_arguments, given_inputs
from onnxscope.cli.map_options import read_map
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.cli.save_options import add_save_options, save_options, saved
from onnxscope.generation import generate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the decoder")
    parser.add_argument(
        "prompt", metavar="PROMPT", help="text, token ids such as 3,9,27, or a file of ids"
    )
    add_input_arguments(parser, "inputs that stay the same, such as an encoder's outputs")
    parser.add_argument(
        "--steps", type=int, default=32, metavar="N", help="calls to make (default: 32)"
    )
    parser.add_argument("--reference", metavar="MODEL", help="a decoder to feed the same tokens")
    parser.add_argument(
        "--map",
        "--wiring",
        action="append",
        default=[],
        metavar="INPUT=SOURCE",
        help="feed an input from an output, or as tokens, mask or positions; or a JSON file of "
        "such pairs",
    )
    parser.add_argument(
        "--first-step", metavar="MODEL", help="the model that takes the prompt, if it is another"
    )
    parser.add_argument(
        "--buffer", type=int, metavar="N", help="the length of caches written in place"
    )
    add_run_options(parser)
    add_save_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    save_options(arguments)
    # Ids that were written with spaces arrive as several words.
    ids = list(takewhile(lambda word: word.rstrip(",]").isdecimal(), arguments.inputs))
    arguments.inputs = arguments.inputs[len(ids) :]
    generation = generate(
        arguments.model,
        " ".join([arguments.prompt, *ids]),
        arguments.steps,
        arguments.reference,
        inputs=given_inputs(arguments),
        wiring=read_map(arguments.map, "INPUT=SOURCE"),
        tokenizer=arguments.tokenizer,
        first_step=arguments.first_step,
        buffer=arguments.buffer,
        **run_options(arguments),
    )
    return saved(Outcome.of(generation, found_error=not generation.ok), generation, arguments)
