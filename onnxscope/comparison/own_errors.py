"""Each node's own error against tensors that were computed elsewhere, with no search for causes."""

from collections.abc import Mapping

from onnxscope.comparison.blame import Blame, Blamer
from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.comparison.references.expected import align_expected, keep_expected
from onnxscope.comparison.tensor_differences import Gauge, measure_pairs
from onnxscope.inputs import Value
from onnxscope.runtime import Run
from onnxscope.verification import Tolerance


def blame_against(run: Run, tensors: Mapping[str, Value]) -> tuple[list[Blame], set[str]]:
    """The ranked blame, and the tensors whose shape, NaNs or infinities differ.

    `tensors` are by address. A node's own error says little if it reads one of the second kind.
    """
    ours = Structure(run)
    alignment = align_expected(ours, keep_expected(tensors.items(), run.options.budget()), {})
    gauge = Gauge(ours, alignment, Tolerance())
    differences = measure_pairs(ours, alignment, gauge)
    broken = {at.id for at, found in differences.items() if found.problem or found.non_finite}
    return Blamer(ours, alignment, differences, gauge).ranked(), broken
