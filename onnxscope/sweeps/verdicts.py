"""What is found out about one sample."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Finding
from onnxscope.sweeps.accuracy import Score

# Capturing shares one arena and one budget, so threads take turns at it.
diagnosing = threading.Lock()


@dataclass(frozen=True, slots=True)
class Verdict:
    """Why a sample failed, and what shows it again: nothing, for one that could not be read.

    One that is not `is_diagnosed` has the finding of an earlier sample with the same symptom.
    """

    finding: Finding
    shown_by: Literal["diagnosis", "comparison"] | None
    is_diagnosed: bool = True


class Assessment(NamedTuple):
    """A sample's verdict, which is None if it passes, and its outputs against a reference's."""

    verdict: Verdict | None = None
    scores: Mapping[str, Score] | None = None


PASSED = Assessment()


def why_not_diagnosed(error: Exception) -> str:
    why = error if isinstance(error, OnnxscopeError) else repr(error)
    return f"it could not be diagnosed: {why}"
