"""Open a model in the inspector, offline or live. With inputs, it is run and diagnosed first."""

import argparse
import gc
import os
import sys
import tempfile
import threading
import webbrowser
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from onnxscope.api import PAGE_SUFFIXES, to_share
from onnxscope.cli.input_options import add_input_arguments, given_inputs
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.cli.save_options import add_save_options, save_options
from onnxscope.display import Block, Heading, Paragraph, Span, size_text
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding, has_error
from onnxscope.graph.io import temporary_space, user_path
from onnxscope.inspector import Naming, Subject, write_page
from onnxscope.runtime import best_profile, resolve

_MOST_SHOWN = 3
# A graph's index is many small objects, and none is garbage. At Python's 700, searching them takes
# an eighth of the time.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or a snapshot")
    add_input_arguments(parser, "inputs to run it on")
    parser.add_argument("--output", metavar="FILE", help="write the page here, and open no browser")
    parser.add_argument("--profile", action="store_true", help="also time the optimized session")
    live = parser.add_argument_group("serving")
    live.add_argument(
        "--live",
        action="store_true",
        help="serve every value, tracing and stepping from 127.0.0.1, until Ctrl-C",
    )
    live.add_argument("--port", type=int, metavar="N", help="the port (default: any free one)")
    live.add_argument("--no-browser", action="store_true", help="only print the address")
    add_run_options(parser)
    add_save_options(parser, with_save=False)


def execute(arguments: argparse.Namespace) -> Outcome:
    if arguments.live:
        return _serve(arguments)
    if arguments.port is not None:
        raise OnnxscopeError("--port is for a server. Add --live.")
    if arguments.output and Path(arguments.output).suffix.lower() not in PAGE_SUFFIXES:
        raise OnnxscopeError(f"--output is a page, so end {arguments.output!r} in .html.")
    options = save_options(arguments)
    max_size, budget = options.pop("max_size", None), options.pop("budget", None)
    naming = Naming(options.pop("labels", None), arguments.tokenizer)
    results = _results(arguments)
    path = user_path(arguments.output or _temporary_page(arguments.model)).absolute()
    with _collecting_rarely():
        subject = Subject([*to_share(results, path, **options), naming])
        page = write_page(subject, path, budget=budget, max_size=max_size)
    opened = not arguments.output and _wants_browser(arguments) and webbrowser.open(path.as_uri())
    findings = subject.findings

    def blocks() -> list[Block]:
        size = f"  ({size_text(path.stat().st_size)})"
        return [
            *_first_findings(findings),
            Heading(["Opened " if opened else "Wrote ", Span(str(path), "name"), size]),
            Paragraph(Span(page.note, "muted")),
        ]

    data = {"output": str(path), "note": page.note, "findings": findings}
    return Outcome(blocks, lambda: data, has_error(findings))


def _serve(arguments: argparse.Namespace) -> Outcome:
    from onnxscope.inspector import LiveServer

    if arguments.output or save_options(arguments).keys() - {"labels"}:
        raise OnnxscopeError(
            "--output and the sharing flags are for a file, and a live view writes none. "
            "Use its Export menu, or `onnxscope view` without --live."
        )
    results = _results(arguments)
    with _collecting_rarely():
        subject = Subject([*results, Naming(arguments.labels, arguments.tokenizer)])
        server = LiveServer(subject, arguments.port or 0)
        findings = subject.findings

    def blocks() -> list[Block]:
        title: list[str | Span] = [
            "Serving ",
            Span(subject.graph.name, "name"),
            " until Ctrl-C, at",
        ]
        return [*_first_findings(findings), Heading(title)]

    def stay(report: Callable[[], None]) -> None:
        def on_ready() -> None:
            report()
            if not arguments.json:
                print(server.url, flush=True)  # Never wrapped, so that a terminal can link it.
            if _wants_browser(arguments):
                # Some browsers do not return until they are closed.
                threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()

        server.serve(on_ready)

    data = {"url": server.url, "findings": findings}
    return Outcome(blocks, lambda: data, has_error(findings), stay=stay)


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Not for running or serving, where garbage holds sessions and large arrays."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _first_findings(findings: Sequence[Finding]) -> list[Block]:
    return [block for finding in findings[:_MOST_SHOWN] for block in finding.describe()]


def _results(arguments: argparse.Namespace) -> list[object]:
    inputs = given_inputs(arguments)
    if inputs is None:
        if arguments.profile:
            raise OnnxscopeError("--profile runs the model, so it needs INPUTS.")
        return [arguments.model]
    from onnxscope.diagnosis import diagnose  # Viewing alone needs no explainers.

    report = diagnose(resolve(arguments.model).runnable(), inputs, **run_options(arguments))
    return [report, best_profile(report.run)] if arguments.profile else [report]


def _temporary_page(model: str) -> Path:
    """It outlives the command, since the browser reads it later."""
    with temporary_space():
        return Path(tempfile.mkdtemp(prefix="onnxscope-")) / f"{Path(model).stem}.html"


def _wants_browser(arguments: argparse.Namespace) -> bool:
    return not arguments.no_browser and _has_display()


def _has_display() -> bool:
    """Without one, `webbrowser` would start a text browser in the terminal."""
    if sys.platform in ("win32", "darwin"):
        return not os.environ.get("SSH_CONNECTION")
    return bool(os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
