"""Find where a model's numbers first depart from a reference's, and which node is to blame.

Exits with 1 on a mismatch.
"""

import argparse
from typing import Any

from onnxscope.cli.input_options import add_input_arguments, given_inputs
from onnxscope.cli.map_options import read_map
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.cli.save_options import add_save_options, save_options, saved
from onnxscope.comparison import compare
from onnxscope.display import Block, Paragraph, Span
from onnxscope.inputs import holds_tensors
from onnxscope.runtime import is_snapshot_path, resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the ONNX model to judge, or a snapshot")
    parser.add_argument(
        "reference",
        metavar="REFERENCE",
        help="another model; a snapshot; a file of expected tensors; or the model itself run "
        "another way: evaluator, rows, optimization=LEVEL or provider=NAME",
    )
    add_input_arguments(parser, "the inputs (default: a snapshot's own, or generate some)")
    parser.add_argument("--rtol", type=float, help="relative tolerance (default: set by the dtype)")
    parser.add_argument(
        "--atol", type=float, help="absolute tolerance (default: set by the dtype and the values)"
    )
    parser.add_argument(
        "--map",
        action="append",
        default=[],
        metavar="OURS=THEIRS",
        help="pair a tensor of the model with one of the reference; or a JSON file of such pairs",
    )
    parser.add_argument(
        "--outputs-only", action="store_true", help="let only the outputs decide the exit status"
    )
    parser.add_argument(
        "--no-blame", action="store_true", help="do not measure the error that each node adds"
    )
    parser.add_argument(
        "--effects",
        action=argparse.BooleanOptionalAction,
        help="rank every blamed node by its effect on the outputs (default: the likeliest nodes "
        "of a statically quantized model)",
    )
    parser.add_argument("--top", type=_positive, metavar="N", help="rows to show in each table")
    add_run_options(parser)
    add_save_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    save_options(arguments)
    model, reference = resolve(arguments.model), arguments.reference
    inputs: Any = given_inputs(arguments)
    notes: list[Block] = []
    brings_inputs = model.run is not None or is_snapshot_path(reference) or holds_tensors(reference)
    if inputs is None and not brings_inputs:
        from onnxscope.shapes import sample_inputs_for

        inputs = sample_inputs_for(model.graph)
        notes += [Paragraph(Span("The inputs were generated.", "muted"))] if inputs else []
    comparison = compare(
        model.source,
        reference,
        inputs,
        rtol=arguments.rtol,
        atol=arguments.atol,
        mapping=read_map(arguments.map, "OURS=THEIRS"),
        outputs_only=arguments.outputs_only,
        blame=not arguments.no_blame,
        effects=arguments.effects,
        **run_options(arguments),
    )
    outcome = Outcome(
        lambda: [*comparison.describe(top=arguments.top), *notes],
        lambda: {**comparison.to_dict(), "generated_inputs": bool(notes)},
        not comparison.match,
    )
    return saved(outcome, comparison, arguments)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)
