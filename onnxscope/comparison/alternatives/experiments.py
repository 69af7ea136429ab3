"""Runs a part of a model again with a change, and measures it against what was expected."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from onnxscope.errors import OnnxscopeError
from onnxscope.findings import Edit
from onnxscope.graph import Iterations, Node, ValueType
from onnxscope.graph.analysis import downstream, needed_nodes
from onnxscope.inputs import Value, type_of
from onnxscope.runtime import ExecutionError, Run, run_untouched
from onnxscope.transforms import apply_edits, boundary, cut, without_declarations
from onnxscope.verification import EXACT, Agreement, Outputs, Precision, Tolerance, compare_outputs

# Cutting a node out and opening a session for it takes as long as handling this much data.
_BYTES_PER_NODE = 100_000


@dataclass(frozen=True, slots=True)
class Experiment:
    """A run, and the values that some tensors of one of its graphs should have had.

    `given` values stand in for the run's own, such as the reference's inputs to a blamed node.
    `iterations` are those of the loops around that graph.

    >>> Experiment(onnxscope.run(model, inputs), other_runtimes_outputs).agreement()
    """

    run: Run
    expected: Outputs
    given: Mapping[str, Value] = field(default_factory=dict)
    iterations: Iterations = ()
    tolerance: Tolerance = field(default_factory=Tolerance)
    precision: Precision = EXACT

    def agreement(
        self, edits: Sequence[Edit] = (), values: Mapping[str, Value] | None = None
    ) -> Agreement | None:
        """How close the results come with these edits and values. None if they do not run."""
        results = self.results(edits, values)
        if results is None:
            return None
        return compare_outputs(results, self.expected, self.tolerance, self.precision)

    def results(
        self, edits: Sequence[Edit] = (), values: Mapping[str, Value] | None = None
    ) -> Outputs | None:
        """The expected tensors, computed. Only nodes below an edit or a given value run again."""
        try:
            return self._results(edits, {**self.given, **(values or {})})
        except (ExecutionError, OnnxscopeError):
            return None

    def work_below(self, changed: Iterable[Node]) -> int:
        """What it costs to run again below these nodes, as the bytes that those nodes handle."""
        graph, total = self.run.graph, 0
        stale = set(downstream(graph, [id for node in changed for id in node.outputs if id]))
        for node in needed_nodes(graph, self.expected, set(self.given)):
            if not stale.isdisjoint(node.outputs):
                reads = (graph.tensor(id).at(self.iterations) for id in node.inputs if id)
                shapes = (self.run.type(at).shape or () for at in reads if at in self.run)
                sizes = (math.prod(dim for dim in s if isinstance(dim, int)) for s in shapes)
                total += _BYTES_PER_NODE + 4 * sum(sizes)
        return total

    def _results(self, edits: Sequence[Edit], given: Mapping[str, Value]) -> Outputs:
        run, original = self.run, self.run.graph
        level = original.tensor(next(iter(self.expected))).graph
        edited = [id for edit in edits for id in original.node(edit.target).outputs]
        stale = set(downstream(original, [*edited, *given]))
        graph = apply_edits(original, {}, edits)[0]
        holder = graph.tensor(next(iter(self.expected))).graph

        def value(id: str) -> Value:
            return given[id] if id in given else run[original.tensor(id).at(self.iterations)]

        fresh = {
            t.id
            for t in level.tensors.values()
            if t.id not in stale and t.at(self.iterations) in run
        }
        known = {*given, *fresh, *holder.captures}
        needed = set(needed_nodes(graph, self.expected.keys() - known, known))
        nodes = [node for node in holder.nodes if node in needed]
        made = {
            id: graph.tensor(id) for node in nodes for id in node.outputs if id in self.expected
        }
        results = {id: value(id) for id in self.expected if id not in made}
        if nodes:
            feeds = {t: value(t.id) for t in boundary(nodes, fed={*run.given, *given})[0]}
            types = {tensor: type_of(fed) for tensor, fed in feeds.items()}
            part = without_declarations(
                cut(nodes, types, dict.fromkeys(made.values(), ValueType()))
            )
            options = replace(run.options, optimization="none")
            outputs = run_untouched(part, {t.name: fed for t, fed in feeds.items()}, options)
            results |= {id: outputs[tensor.name] for id, tensor in made.items()}
        return results
