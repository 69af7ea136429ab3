"""Run many samples, diagnose those that fail, and group them by cause.

Exits with 1 if any sample fails. Ctrl-C prints the results so far.
"""

import argparse
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from onnxscope.cli.input_options import add_real_data_options, as_requested
from onnxscope.cli.outcome import Outcome
from onnxscope.cli.run_options import add_run_options, run_options
from onnxscope.display import Block, Heading, Paragraph, count
from onnxscope.errors import OnnxscopeError
from onnxscope.sweeps import Sweep, sweep

_MOST_PAGES = 8
_MOST_JOBS_ON_WINDOWS = 61  # A process pool refuses more.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an ONNX model, or a snapshot")
    parser.add_argument(
        "samples",
        metavar="SAMPLES",
        nargs="+",
        help="a folder with a file or subfolder for each sample, "
        "JSON Lines, CSV, a text file with a sample in each line, or several files",
    )
    parser.add_argument("--reference", metavar="MODEL", help="a model whose outputs must match")
    parser.add_argument("--rtol", type=float, help="relative tolerance (default: set by the dtype)")
    parser.add_argument(
        "--atol", type=float, help="absolute tolerance (default: set by the dtype and the values)"
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=1,
        metavar="N",
        help="how many worker processes to use (default: 1)",
    )
    parser.add_argument(
        "--max-failures", type=int, metavar="N", help="stop after this many samples have failed"
    )
    parser.add_argument(
        "--output", metavar="FOLDER", type=Path, help="save each cause's example as an .html page"
    )
    add_real_data_options(parser)
    add_run_options(parser)


def execute(arguments: argparse.Namespace) -> Outcome:
    if arguments.output:
        _make_folder(arguments.output)  # Before the sweep, which may take hours.
    with _workers(arguments.jobs) as executor:
        results = sweep(
            arguments.model,
            as_requested(arguments.samples, arguments),
            reference=arguments.reference,
            rtol=arguments.rtol,
            atol=arguments.atol,
            executor=executor,
            max_failures=arguments.max_failures,
            **run_options(arguments),
        )
    pages, troubles = _save_examples(results, arguments.output) if arguments.output else ([], [])
    results = replace(results, notes=(*results.notes, *troubles))
    after: list[Block] = []
    if pages:
        after = [Heading(f"Wrote {count(len(pages), 'example')}:"), *map(Paragraph, pages)]
    elif not arguments.output and any(group.inputs is not None for group in results.groups):
        after = [
            Paragraph("To see an example of each cause in the inspector, add --output FOLDER.")
        ]
    return Outcome(
        lambda: [*results.describe(), *after],
        lambda: {**results.to_dict(), "output": pages},
        found_error=bool(results.groups),
        interrupted=results.interrupted,
    )


@contextmanager
def _workers(jobs: int) -> Iterator[Executor | None]:
    if jobs < 1:
        raise OnnxscopeError(f"--jobs must be a positive number, not {jobs}.")
    if jobs == 1:
        yield None
        return
    jobs = min(jobs, _MOST_JOBS_ON_WINDOWS) if sys.platform == "win32" else jobs
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _follow_the_command)
    try:
        yield pool
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.terminate()  # After Ctrl-C, one may be in an endless Loop.
        pool.shutdown(cancel_futures=True)


def _follow_the_command() -> None:
    """In a worker: leave Ctrl-C to the command, and end when that does, however it ends."""

    def wait_and_exit() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_and_exit, daemon=True).start()


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OnnxscopeError(f"Cannot make the folder {str(folder)!r}: {error.strerror}.") from None


def _save_examples(results: Sweep, folder: Path) -> tuple[list[str], list[str]]:
    """The pages, and why any is missing: that must not cost the results of a long sweep."""
    from onnxscope.api import save

    pages, troubles = [], []
    for number, group in enumerate(results.groups[:_MOST_PAGES], 1):
        path = folder / f"cause-{number}-{group.finding.kind}.html"
        try:
            if group.example:
                pages.append(str(save(group.example, path)))
        except OnnxscopeError as error:
            troubles.append(f"Cause {number} has no page. {error}")
        except KeyboardInterrupt:
            return pages, [*troubles, f"Interrupted before the page of cause {number}."]
    return pages, troubles
