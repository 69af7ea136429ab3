"""What every explainer works from."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

from onnxscope.display import size_text
from onnxscope.findings import Finding
from onnxscope.graph import Address, Iterations, Node
from onnxscope.graph.analysis import tensors_that_matter
from onnxscope.incomplete import guarded
from onnxscope.inputs import shapes_of
from onnxscope.provenance import Step, Tracer
from onnxscope.runtime import ExecutionError, Options, Run
from onnxscope.runtime.ort import fits_in_one_session, parse_reason
from onnxscope.shapes import Analysis
from onnxscope.verification import Outputs, Trials


class Context:
    """One run, the means to trace it, and the means to try fixes on it."""

    def __init__(self, run: Run) -> None:
        self.run, self.graph, self.feeds = run, run.graph, run.inputs
        # An overridden input is what the model was fed, and so what a fix may edit.
        self.overrides = run.overrides
        for tensor in self.graph.inputs:
            if Address(tensor.id) in self.overrides:
                self.feeds = {**self.feeds, tensor.name: self.overrides.pop(Address(tensor.id))}
        self.tracer = Tracer(run)
        self.notes: list[str] = []
        level = "all" if run.options.optimization == "none" else run.options.optimization
        self.as_user = self._trials(replace(run.options, optimization=level))
        self._in_segments = False
        if not fits_in_one_session(self.graph, run.options):
            self._keep_to_segments()

    @cached_property
    def untouched(self) -> Outputs | ExecutionError:
        """What the user's own session gives: no instrumentation, and default optimizations."""
        if self._in_segments and not self.run.failure and not self.run.caveats:
            return self.run.outputs
        try:
            return self.as_user.outputs()
        except ExecutionError as error:
            if self.run.failure or self.run.caveats or not parse_reason(error.raw).out_of_memory:
                return error.with_traceback(None)  # Its frames would keep the session.
        self._keep_to_segments()
        return self.run.outputs

    def _keep_to_segments(self) -> None:
        self._in_segments, self.as_user = True, self.unoptimized
        budget, size = self.run.options.given_memory, self.graph.stored_bytes
        room = "the `memory` budget" if budget is not None and size > budget else "free memory"
        self.notes.append(
            f"The model was run only in segments: as a whole, with {size_text(size)} of weights, "
            f"it does not fit in {room}. So onnxruntime's optimizations, and the shapes that the "
            "model declares, were not tried."
        )

    @cached_property
    def unoptimized(self) -> Trials:
        return self._trials(replace(self.run.options, optimization="none"))

    def _trials(self, options: Options) -> Trials:
        return Trials(self.graph, self.feeds, options, self.overrides)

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
