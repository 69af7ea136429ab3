"""Run a Python program, and diagnose its calls of onnxruntime and the loop around them.

Options go before SCRIPT. What follows it is the program's own.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace

from onnxscope.cli.outcome import Outcome
from onnxscope.cli.save_options import add_save_options, save_options, saved
from onnxscope.cli.user_program import Ending, run_program, send_output_to_stderr
from onnxscope.diagnosis import diagnose
from onnxscope.display import Block, Paragraph, Span
from onnxscope.errors import OnnxscopeError
from onnxscope.runtime.calls import record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE) [ARGS]"
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="a script and its arguments"
    )
    parser.add_argument(
        "-m", dest="module", nargs=argparse.REMAINDER, help="a module and its arguments"
    )
    parser.add_argument(
        "--memory", metavar="SIZE", help="room for the calls' inputs and outputs (default: 256MB)"
    )
    add_save_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    save_options(arguments)
    words = [*(arguments.module or ()), *arguments.program]
    if not (words := words[1:] if words[:1] == ["--"] else words):
        raise OnnxscopeError("Name the program to run: a SCRIPT, or -m MODULE.")
    with record(memory=arguments.memory) as recording:
        is_module = arguments.module is not None
        ending = run_program(words, is_module=is_module, output_to_stderr=arguments.json)
    report = diagnose(recording, isolate=True)
    outcome = Outcome.of(
        report,
        found_error=not report.ok,
        after=_ending_text(ending, is_explained=not report.ok),
        extra={"program": {"status": ending.status, "error": ending.error}},
    )
    if recording.calls:
        outcome = saved(outcome, report, arguments)
    return replace(
        outcome,
        interrupted=ending.interrupted,
        unfinished=bool(ending.status) and report.ok,
        stay=_print_last if arguments.json else None,
    )


def _ending_text(ending: Ending, *, is_explained: bool) -> list[Block]:
    if ending.interrupted:
        return [Paragraph(Span("The program was interrupted.", "warning"))]
    if is_explained or not ending.status:
        return []
    how = ending.error or f"status {ending.status}"
    return [Paragraph(Span(f"No call explains why the program ended with {how}", "warning"))]


def _print_last(report: Callable[[], None]) -> None:
    report()
    send_output_to_stderr()  # The program's exit handlers are still to come.
