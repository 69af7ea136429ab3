"""Debug a small BERT whose export gave two inputs each other's names. It needs no network."""

import argparse
from pathlib import Path

from onnxscope.cli.outcome import Outcome
from onnxscope.diagnosis import diagnose
from onnxscope.display import Block, Heading, Paragraph, Span

MODEL = Path(__file__).with_name("demo_files") / "bert_swapped_inputs.onnx"
INPUTS = MODEL.with_suffix(".inputs.npz")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", metavar="FILE", help="also save the inspector as an .html page")


def execute(arguments: argparse.Namespace) -> Outcome:
    report = diagnose(MODEL, INPUTS, isolate=True)
    failure = report.run.failure
    before: list[Block] = [
        Heading("A small BERT fails, and all that onnxruntime says is:"),
        Paragraph(Span(f"  {failure.message if failure else ''}", "muted")),
        Heading("onnxscope says:"),
    ]
    if arguments.output:
        from onnxscope.api import save

        save(report, arguments.output)
    page = (
        f"Saved {arguments.output}."
        if arguments.output
        else "To see it in the inspector: onnxscope demo --output demo.html"
    )
    after: list[Block] = [
        Heading("On your own model: onnxscope debug MODEL.onnx INPUTS.npz"),
        Paragraph(page),
    ]
    # The fault is the point of the demo, so finding it is success.
    return Outcome(lambda: [*before, *report.describe(), *after], report.to_dict)
