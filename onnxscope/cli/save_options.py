"""The flags of every command that can save its result as a snapshot or a page."""

import argparse
from dataclasses import replace
from typing import Any

from onnxscope.api import SNAPSHOT_SUFFIX, checked_target, save
from onnxscope.cli.outcome import Outcome
from onnxscope.display import Block, Fields, Heading, Span, size_text
from onnxscope.errors import OnnxscopeError
from onnxscope.inputs import read_labels
from onnxscope.runtime import parse_size

_FLAGS = {
    "note": "--note",
    "tensors": "--tensors",
    "max_size": "--max-size",
    "budget": "--budget",
    "labels": "--labels",
    "weights": "--no-weights",
    "values": "--no-values",
}


def add_save_options(parser: argparse.ArgumentParser, *, with_save: bool = True) -> None:
    """Without `with_save`, the command names the file by a flag of its own."""
    group = parser.add_argument_group("sharing")
    if with_save:
        group.add_argument(
            "--save", metavar="FILE", help="also write a .onnxscope snapshot, or an .html page"
        )
    group.add_argument("--note", metavar="TEXT", help="a note for whoever opens the file")
    group.add_argument(
        "--tensors",
        action="append",
        metavar="WHICH",
        help="all (the default), findings, or a tensor's name; repeat for several",
    )
    group.add_argument("--max-size", metavar="SIZE", help="a cap on the file, such as 25MB")
    group.add_argument("--budget", metavar="SIZE", help="room for values in a page (default: 4MB)")
    group.add_argument(
        "--labels",
        metavar="FILE",
        help="the names of the classes, for the inspector: one to a line, or JSON "
        "(default: the model's metadata, or a config.json beside it)",
    )
    for name, what in (
        ("weights", "the weights, and the tensors that repeat them"),
        ("values", "all values: weights, inputs and computed tensors"),
    ):
        group.add_argument(
            _FLAGS[name], dest=name, action="store_false", default=None, help=f"leave out {what}"
        )


def save_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options for `save` that were given. Call it before the job, so that a slip costs none."""
    given = {name: value for name in _FLAGS if (value := getattr(arguments, name)) is not None}
    if "all" in given.get("tensors", ()):
        del given["tensors"]
    if given.get("budget", "0") != "0":
        parse_size(given["budget"])
    if "max_size" in given:
        parse_size(given["max_size"])
    if "labels" in given:
        read_labels(given["labels"])
    if getattr(arguments, "save", None) is not None:
        is_snapshot = checked_target(arguments.save).suffix.lower() == SNAPSHOT_SUFFIX
        if "budget" in given and is_snapshot:
            raise OnnxscopeError("--budget is for a page. To cap a snapshot, give --max-size.")
        if getattr(arguments, "tokenizer", None):
            given["tokenizer"] = arguments.tokenizer
    elif given and hasattr(arguments, "save"):
        raise OnnxscopeError(f"{_FLAGS[next(iter(given))]} is for a saved file. Add --save FILE.")
    return given


def saved(outcome: Outcome, results: object, arguments: argparse.Namespace) -> Outcome:
    """Save the results if --save was given, and say so after the outcome."""
    if arguments.save is None:
        return outcome
    path = save(results, arguments.save, **save_options(arguments))
    size = path.stat().st_size
    data: dict[str, Any] = {"path": str(path), "bytes": size}
    after: list[Block] = [Heading(["Saved ", Span(str(path), "name"), f"  ({size_text(size)})"])]
    if path.suffix.lower() == SNAPSHOT_SUFFIX:
        from onnxscope.snapshots import load_snapshot

        data["left_out"] = lacks = load_snapshot(path).left_out
        lines = lacks or ["nothing: all weights and values are in it"]
        after.append(Fields([("" if at else "lacks", text) for at, text in enumerate(lines)]))
    return replace(
        outcome,
        blocks=lambda: [*outcome.blocks(), *after],
        data=lambda: {**outcome.data(), "saved": data},
    )
