"""Turns an analysis that breaks into a finding, so that its silence is never taken for "ok"."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from onnxscope.errors import NotFoundError
from onnxscope.findings import Finding
from onnxscope.phrases import phrase, public

# What a mistake in our own code raises.
BUGS = (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError)
RAISE_BUGS = "ONNXSCOPE_RAISE_BUGS"

_collected: ContextVar[list[Finding] | None] = ContextVar("collected", default=None)


@contextmanager
def collect_incomplete() -> Iterator[list[Finding]]:
    """Gather an `incomplete` finding for each part that breaks in the block, however deep."""
    findings: list[Finding] = []
    token = _collected.set(findings)
    try:
        yield findings
    finally:
        _collected.reset(token)


def report_incomplete(part: str, error: Exception) -> None:
    """Record that `part` did not finish. Where nothing collects findings, this warns.

    With ONNXSCOPE_RAISE_BUGS set, as it is in the tests, a bug is raised instead.
    """
    if isinstance(error, NotFoundError):  # A value that the run lacks, which is no bug.
        cause = phrase("{error}", error=str(error))
    elif os.environ.get(RAISE_BUGS):
        raise error
    else:
        name = public(type(error).__name__)
        cause = phrase("a bug in onnxscope: {type}: {error}", type=name, error=str(error))
    message = phrase("could not look into {part}, so a fault may be missed", part=public(part))
    if (findings := _collected.get()) is None:
        warnings.warn(f"onnxscope {message} ({cause})", RuntimeWarning, stacklevel=2)
    elif all(known.message != message for known in findings):
        findings.append(Finding(kind="incomplete", severity="error", message=message, cause=cause))


@contextmanager
def guarded(part: str) -> Iterator[None]:
    """If the block breaks, report `part` as incomplete and go on after the block."""
    try:
        yield
    except BUGS as error:
        report_incomplete(part, error)
