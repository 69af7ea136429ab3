"""Debug a small BERT whose export gave two inputs each other's names. It needs no network."""

import argparse
import filecmp
import shutil

from onnxscope.cli.outcome import Outcome
from onnxscope.diagnosis import diagnose
from onnxscope.display import Block, Heading, Paragraph, Span
from onnxscope.errors import OnnxscopeError
from onnxscope.examples import example, example_files
from onnxscope.graph.io import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", metavar="FILE", help="also save the inspector as an .html page")
    parser.add_argument(
        "--files", metavar="FOLDER", help="only copy the files of the manual's examples there"
    )


def execute(arguments: argparse.Namespace) -> Outcome:
    if arguments.files:
        return _copy_examples(arguments.files)
    model, inputs = example("bert_swapped_inputs.onnx"), example("bert_swapped_inputs.inputs.npz")
    report = diagnose(model, inputs, isolate=True)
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


def _copy_examples(name: str) -> Outcome:
    folder, files = user_path(name), example_files()
    try:
        for source in files.values():
            if (target := folder / source.name).exists() and not filecmp.cmp(source, target):
                raise OnnxscopeError(
                    f"{str(target)!r} would be overwritten. Choose another folder."
                )
        folder.mkdir(parents=True, exist_ok=True)
        for source in files.values():
            shutil.copyfile(source, folder / source.name)
    except OSError as error:
        raise OnnxscopeError(f"Cannot copy the examples to {name!r}: {error}") from None
    copied = Paragraph(f"Copied {len(files)} example files to {name}.")
    return Outcome(lambda: [copied], lambda: {"output": name, "files": list(files), "findings": []})
