"""Find where a model's numbers first depart from a reference's, and which node is to blame.

Exits with 1 on a mismatch.
"""

import argparse
import json
from pathlib import Path

from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.comparison import compare
from onnxscope.errors import OnnxscopeError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the ONNX model to judge")
    parser.add_argument(
        "reference",
        metavar="REFERENCE",
        help="another model; a file of expected tensors; or the model itself run another way: "
        "evaluator, rows, optimization=LEVEL or provider=NAME",
    )
    parser.add_argument("inputs", metavar="INPUTS", nargs="?", help="the inputs, such as an .npz")
    parser.add_argument("--rtol", type=float, help="relative tolerance (default: by dtype)")
    parser.add_argument(
        "--atol", type=float, help="absolute tolerance (default: by dtype and size)"
    )
    parser.add_argument(
        "--map",
        action="append",
        default=[],
        metavar="OURS=THEIRS",
        help="pair a tensor with one of the reference's; or a JSON file of such pairs",
    )
    parser.add_argument(
        "--outputs-only", action="store_true", help="let only the outputs decide the exit status"
    )
    parser.add_argument("--no-blame", action="store_true", help="skip each node's own error")
    parser.add_argument(
        "--effects", action="store_true", help="measure each blamed node's effect on the outputs"
    )
    parser.add_argument("--top", type=_positive, metavar="N", help="rows to show in each table")
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    comparison = compare(
        arguments.model,
        arguments.reference,
        arguments.inputs,
        rtol=arguments.rtol,
        atol=arguments.atol,
        mapping={ours: theirs for given in arguments.map for ours, theirs in _pairs(given).items()},
        outputs_only=arguments.outputs_only,
        blame=not arguments.no_blame,
        effects=arguments.effects,
        **run_options(arguments),
    )
    return Outcome(
        lambda: comparison.describe(top=arguments.top), comparison.to_dict, not comparison.match
    )


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def _pairs(given: str) -> dict[str, str]:
    ours, equals, theirs = given.partition("=")
    if equals and not given.endswith(".json"):
        return {ours: theirs}
    try:
        pairs = json.loads(Path(given).read_bytes())
    except (OSError, ValueError) as error:
        raise OnnxscopeError(f"--map takes OURS=THEIRS or a JSON file: {error}") from None
    if not isinstance(pairs, dict) or not all(isinstance(name, str) for name in pairs.values()):
        raise OnnxscopeError(f"{given!r} must hold one object, from tensor names to tensor names.")
    return pairs
