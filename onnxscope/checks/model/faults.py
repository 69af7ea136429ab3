"""Every check of a model's own faults. `check` and `debug` both report from this table."""

from collections.abc import Callable, Iterable
from typing import Literal

from onnxscope.checks.model.definitions import definition_findings
from onnxscope.checks.model.input_usage import misnamed_inputs, stray_inputs
from onnxscope.checks.model.structure import structural_findings, unsorted_finding
from onnxscope.checks.model.training import training_findings
from onnxscope.checks.model.weights import weight_findings
from onnxscope.findings import Finding
from onnxscope.graph.analysis import unused_inputs
from onnxscope.shapes import Analysis, clash_findings, declaration_findings, frozen_findings
from onnxscope.transforms import is_without_weights

Topic = Literal[
    "structure",
    "definitions",
    "node order",
    "sizes",
    "input names",
    "weights",
    "frozen dims",
    "declarations",
    "training mode",
    "unused inputs",
    "stray inputs",
]


def model_checks(
    analysis: Analysis, matter: set[str], *, has_target: bool = False
) -> dict[Topic, Callable[[], Iterable[Finding]]]:
    """Each check, ready to call. `matter` is from `tensors_that_matter`."""
    graph = analysis.graph
    return {
        "structure": lambda: structural_findings(graph),
        # A model without its weights lacks attributes too.
        "definitions": lambda: (
            ()
            if is_without_weights(graph)
            else definition_findings(analysis, has_target=has_target)
        ),
        "node order": lambda: filter(None, [unsorted_finding(graph)]),
        "sizes": lambda: clash_findings(analysis),
        "input names": lambda: misnamed_inputs(graph),
        "weights": lambda: weight_findings(graph, matter),
        "frozen dims": lambda: frozen_findings(analysis),
        "declarations": lambda: declaration_findings(analysis),
        "training mode": lambda: training_findings(graph, matter),
        "unused inputs": lambda: () if graph.faults else unused_inputs(graph, matter),
        "stray inputs": lambda: stray_inputs(graph),
    }
