"""The one rule for whether two sets of outputs agree."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from onnxscope.graph import Graph
from onnxscope.inputs import Value
from onnxscope.runtime import Options, run_untouched
from onnxscope.transforms import Feeds, with_seeds
from onnxscope.verification.metrics import Metrics, measure
from onnxscope.verification.tolerances import EXACT, ROUNDING, Precision, Tolerance

Outputs = Mapping[str, Value]


class Unverified(Exception):
    """A changed model did not do what it should. The message says what it did."""


@dataclass(frozen=True, slots=True)
class Agreement:
    """Each output's difference from its expected value. It is true if they all agree."""

    metrics: Mapping[str, Metrics]

    def __bool__(self) -> bool:
        return not self.mismatched

    @property
    def mismatched(self) -> list[str]:
        return [name for name, metrics in self.metrics.items() if not metrics.match]

    @property
    def snr_db(self) -> float:
        """The SNR of the worst output. It is infinite if all are identical."""
        return min((metrics.snr_db for metrics in self.metrics.values()), default=math.inf)

    def text(self, name: str) -> str:
        """How one output differs, in words."""
        found = self.metrics[name]
        if found.problem:
            return f"{name} has {found.problem}"
        if found.non_finite:
            return f"{name} is NaN or Inf in other places"
        if not found.rtol:
            return f"{found.mismatched:,} of the {found.size:,} elements of {name} differ"
        return f"{name} differs by up to {found.max_abs:.2g}"

    def require(self, where: str) -> None:
        """Raise Unverified unless all outputs agree."""
        if not self:
            raise Unverified(f"{where}, {self.text(self.mismatched[0])}")


def compare_outputs(
    outputs: Outputs,
    expected: Outputs,
    tolerance: Tolerance = ROUNDING,
    precision: Precision = EXACT,
) -> Agreement:
    """Measure every expected output. Its dtype sets the tolerance, unless `precision` is coarser."""
    return Agreement(
        {n: measure(outputs[n], v, tolerance, precision=precision) for n, v in expected.items()}
    )


def seeded_outputs(graph: Graph, feeds: Feeds, options: Options) -> Outputs:
    """Run in a new session with random ops seeded, so that two versions of a model draw alike."""
    return run_untouched(with_seeds(graph), feeds, options)
