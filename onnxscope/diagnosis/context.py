"""What every explainer works from."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

from onnxscope.findings import Finding
from onnxscope.graph import Iterations, Node
from onnxscope.graph.analysis import tensors_that_matter
from onnxscope.incomplete import guarded
from onnxscope.inputs import shapes_of
from onnxscope.provenance import Step, Tracer
from onnxscope.runtime import ExecutionError, Run
from onnxscope.shapes import Analysis
from onnxscope.verification import Outputs, Trials


class Context:
    """One run, the means to trace it, and the means to try fixes on it."""

    def __init__(self, run: Run) -> None:
        self.run, self.graph, self.feeds = run, run.graph, run.inputs
        self.tracer = Tracer(run)
        self.notes: list[str] = []
        level = "all" if run.options.optimization == "none" else run.options.optimization
        self.as_user = Trials(self.graph, self.feeds, replace(run.options, optimization=level))

    @cached_property
    def untouched(self) -> Outputs | ExecutionError:
        """What the user's own session gives: no instrumentation, and default optimisations."""
        try:
            return self.as_user.outputs()
        except ExecutionError as error:
            return error

    @cached_property
    def unoptimized(self) -> Trials:
        return Trials(self.graph, self.feeds, replace(self.run.options, optimization="none"))

    @cached_property
    def trials(self) -> Trials:
        """Trials in which the fault shows, so that a pass means that it is gone."""
        hidden_by_optimizer = self.run.failure and not isinstance(self.untouched, ExecutionError)
        return self.unoptimized if hidden_by_optimizer else self.as_user

    @cached_property
    def mattering(self) -> set[str]:
        return tensors_that_matter(self.graph)

    @cached_property
    def analysis(self) -> Analysis:
        return Analysis(self.graph)

    @cached_property
    def input_shapes(self) -> dict[str, tuple[int, ...]]:
        return shapes_of(self.feeds)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """What the inputs make of inference's symbols."""
        return self.analysis.sizes_of(self.input_shapes)

    def guarded(self, topic: str, explain: Callable[[], Iterable[Finding | None]]) -> list[Finding]:
        """An explainer's findings. If it breaks, the report says so and has the others'."""
        with guarded(topic):
            return [finding for finding in explain() if finding]
        return []

    def step(self, node: Node, iterations: Iterations) -> Step:
        return Step(node, iterations, 0, self.tracer.values)

    def executions(self, node: Node) -> list[Step]:
        """Each time that a node ran."""
        ran = self.run.iterations(node.outputs[0]) if node.outputs and node.outputs[0] else ()
        return [self.step(node, iterations) for iterations in ran]
