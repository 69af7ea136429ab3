"""Whether a candidate, and then the script that was written for it, shows what it should."""

import re
import subprocess
import sys
from pathlib import Path

from onnxscope.phrases import HIDDEN
from onnxscope.runtime import ExecutionError, run_untouched
from onnxscope.runtime.ort import clean
from onnxscope.snapshots.reproduction.candidates import Candidate
from onnxscope.snapshots.reproduction.folder import SCRIPT
from onnxscope.snapshots.reproduction.script import MISMATCH, NON_FINITE
from onnxscope.snapshots.reproduction.targets import Goal

_EXCEPTION = re.compile(r"^[\w.]+: (.*)", re.MULTILINE | re.DOTALL)
_LOAD_FAILED = re.compile(r"Load model from .*? failed:")


def fails_alike(target: Goal, candidate: Candidate) -> bool:
    feeds = {name: value for name, (value, _) in candidate.feeds.items()}
    try:
        run_untouched(candidate.graph, feeds, target.options)
    except ExecutionError as error:
        if "crash" in (target.symptom, error.stage):
            return target.symptom == error.stage
        return _says_the_same(target.message, error.raw)
    return False


def run_script(target: Goal, folder: Path) -> tuple[bool, str]:
    """Run repro.py as its reader will. Gives the verdict, and what it ended with."""
    command = [sys.executable, "-X", "utf8", SCRIPT, *target.options.custom_ops]
    done = subprocess.run(
        command, cwd=folder, capture_output=True, encoding="utf-8", errors="replace", check=False
    )
    status = done.returncode
    if status not in (0, 1):
        return target.symptom == "crash", f"The process died, with status {status}."
    if status == 0:
        return target.symptom == "outputs", done.stdout.strip().rpartition("\n")[2]
    _, has_traceback, traceback = done.stderr.rpartition("Traceback (most recent call last):")
    if has_traceback and (raised := _EXCEPTION.search(traceback)):
        printed = raised[0].strip().replace(str(folder), ".")
        return target.symptom == "error" and _says_the_same(target.message, raised[1]), printed
    sign = {"non_finite": NON_FINITE, "mismatch": MISMATCH}.get(target.symptom)
    start = max(done.stderr.find(NON_FINITE), done.stderr.find(MISMATCH), 0)
    return sign is not None and sign in done.stderr, done.stderr[start:].strip()


def _says_the_same(message: str, raw: str) -> bool:
    """Word for word and number for number, but for what a snapshot has hidden."""
    text, position = clean(_LOAD_FAILED.sub("", raw)), 0
    for piece in message.split(HIDDEN):
        position = text.find(piece, position)
        if position < 0:
            return False
        position += len(piece)
    return True
