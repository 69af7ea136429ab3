"""Chooses a command, prints its result, and gives the exit status."""

import argparse
import io
import json
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from onnxscope import __version__
from onnxscope.cli.outcome import Outcome
from onnxscope.display import jsonable, printable, show
from onnxscope.errors import OnnxscopeError
from onnxscope.findings import SCHEMA

COMMANDS_BY_QUESTION = {
    "Why does it fail?": {
        "debug": "run a model, and say what is wrong and where it came from",
        "record": "run a Python program, and diagnose its calls of onnxruntime",
        "sweep": "run many samples, and group the failures by cause",
    },
    "Why are its numbers wrong?": {
        "compare": "find where a model first departs from a reference",
        "generate": "run a decoder's loop, and find its first bad step",
    },
    "What is inside it?": {
        "view": "open the inspector, as an offline page or from a local server",
        "info": "say what a model is and what it costs, without running it",
        "shapes": "infer every shape, or say why a dim is unresolved",
    },
    "Will it work in another runtime?": {
        "check": "list what would block a model, without running it",
        "crosscheck": "find the nodes that another runtime refuses or gets wrong",
    },
    "How do I fix it, or report it?": {
        "fix": "write a repaired, verified model",
        "extract": "write the smallest model that shows a failure",
    },
    "Can I see an example?": {
        "demo": "debug a small BERT with a real export fault",
    },
}
COMMANDS = [name for commands in COMMANDS_BY_QUESTION.values() for name in commands]
_EPILOG = """\
`onnxscope MODEL [INPUTS]` is short for `onnxscope view --live MODEL [INPUTS]`.
`onnxscope COMMAND --help` describes a command and its options."""
COULD_NOT_RUN, INTERRUPTED = 2, 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OnnxscopeError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Not every console can show every name.
            stream.reconfigure(errors="backslashreplace")
    as_json = "--json" in words
    try:
        command, arguments = _parse(words)
        as_json = arguments.json  # One that follows a recorded program's name is that program's.
        outcome = _execute(command, arguments)
        if outcome.stay:
            outcome.stay(lambda: _print(outcome, as_json))
        else:
            _print(outcome, as_json)
    except OnnxscopeError as error:
        return _give_up(str(error), as_json)
    except KeyboardInterrupt:
        _give_up("Interrupted.", as_json)
        return INTERRUPTED
    except BrokenPipeError:  # As in `onnxscope ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return COULD_NOT_RUN
    except MemoryError:
        return _give_up("Out of memory. Try a smaller --memory, or smaller inputs.", as_json)
    except Exception as error:  # Python's own status, 1, would mean "an error was found".
        print("\n".join(map(printable, traceback.format_exc().splitlines())), file=sys.stderr)
        return _give_up(f"This is a bug in onnxscope: {error!r}", as_json)
    if outcome.interrupted:
        return INTERRUPTED
    return COULD_NOT_RUN if outcome.unfinished else int(outcome.found_error)


def _parse(words: list[str]) -> tuple[ModuleType, argparse.Namespace]:
    if _starts_with_model(words):
        words = ["view", "--live", *words]
    name = next((word for word in words if not word.startswith("-")), None)
    if name not in COMMANDS:
        _overview().parse_args([word for word in words if word != "--json"] or ["--help"])
        raise OnnxscopeError("Name a command first. See `onnxscope --help`.")
    # Only the chosen command is imported, so none pays for another's libraries.
    command = import_module(f"onnxscope.cli.{name}")
    parser = _Parser(prog=f"onnxscope {name}", description=command.__doc__, allow_abbrev=False)
    command.add_arguments(parser)
    parser.add_argument(
        "--json", action="store_true", help="print one JSON object, and nothing else"
    )
    words.remove(name)
    parse = parser.parse_args if name == "record" else parser.parse_intermixed_args
    return command, parse(words)


def _execute(command: ModuleType, arguments: argparse.Namespace) -> Outcome:
    from onnxscope.cli.file_arguments import protect_given_files  # `--help` needs no numpy.

    protect_given_files(arguments)
    with redirect_stdout(sys.stderr):
        return command.execute(arguments)


def _starts_with_model(words: list[str]) -> bool:
    """Whether a path stands where the command would. A misspelled command is no path."""
    if not words or not words[0].startswith("-"):
        words = words[:1]
    plain = [word for word in words if not word.startswith("-")]
    is_file = (Path(word).suffix or os.sep in word or Path(word).exists() for word in plain)
    return set(COMMANDS).isdisjoint(plain) and any(is_file)


def _overview() -> argparse.ArgumentParser:
    lines = ["Says what is wrong with an ONNX model, and where it came from."]
    for question, commands in COMMANDS_BY_QUESTION.items():
        lines += ["", question, *(f"  {name:<12}{text}" for name, text in commands.items())]
    parser = _Parser(
        prog="onnxscope",
        usage="onnxscope COMMAND [ARGUMENTS]",
        description="\n".join(lines),
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"onnxscope {__version__}")
    parser.add_argument("command", metavar="COMMAND", choices=COMMANDS, help=argparse.SUPPRESS)
    return parser


def _print(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        _print_json(outcome.data())
    else:
        show(outcome.blocks())
    sys.stdout.flush()


def _print_json(data: dict[str, Any]) -> None:
    print(json.dumps(jsonable({"schema": SCHEMA, **data}), allow_nan=False))


def _give_up(message: str, as_json: bool) -> int:
    if as_json:
        _print_json({"error": message})
    print(f"onnxscope: {printable(message)}", file=sys.stderr)
    return COULD_NOT_RUN
