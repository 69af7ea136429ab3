"""Whether two inputs that disagree on a named dim do harm: only if their sizes meet in a node.

Exporters reuse a name for unrelated axes, and a merged decoder's first step never reads its caches.
"""

from collections.abc import Collection, Sequence

from onnxscope.diagnosis.context import Context
from onnxscope.findings import Source
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import BROADCAST_OPS, downstream, op_set
from onnxscope.provenance import Step
from onnxscope.runtime import Failure

Axes = Collection[tuple[str, int | None]]
_STRETCHING_OPS = BROADCAST_OPS | op_set("Expand MatMul")


def sizes_meet(context: Context, sources: Sequence[Source]) -> bool:
    """Whether a node failed on these sizes, or stretched a 1 among them to another.

    `sources` are the axes that disagree, the odd one first. If none has another size, the dim is
    a sum of other inputs' dims.
    """
    run = context.run
    if any(failure.stage != "run" for failure in run.failures):
        return are_always_read(context.graph, sources)
    odd = {(s.name, s.axis) for s in sources if s.value == sources[0].value}
    every = {(name, at) for name, shape in context.input_shapes.items() for at in range(len(shape))}
    others = {(s.name, s.axis) for s in sources} - odd or every - odd
    if any(_failed_on(context, failure, odd, others) for failure in run.failures):
        return True
    if all(source.value != 1 for source in sources):
        return False
    nodes = (node for node in context.graph.walk() if node in _STRETCHING_OPS)
    steps = (step for node in nodes for step in context.executions(node)[:1])
    ones, rest = (odd, others) if sources[0].value == 1 else (others, odd)
    return any(_stretches(context, step, ones, rest) for step in steps)


def are_always_read(graph: Graph, sources: Sequence[Source]) -> bool:
    """What can be said without a run: both sizes are read outside any branch."""
    read = {
        source.value
        for source in sources
        if any(_is_unconditional(node, source.name) for node in graph.consumers(source.name))
    }
    return read == {source.value for source in sources}


def _is_unconditional(node: Node, id: str) -> bool:
    return node.graph.parent is None and (id in node.inputs or node.standard_op != "If")


def _failed_on(context: Context, failure: Failure, odd: Axes, others: Axes) -> bool:
    """One size is in an operand's shape, and the other inputs reach the node too."""
    trace = context.tracer.extents.at(failure.iterations)
    born = {
        (origin.tensor, origin.axis)
        for id, slot in failure.operands.items()
        for axis in range(len(trace.facts[id].shape or ()) if id in trace.facts else 0)
        for origin in trace.origins(id, axis)
    }

    def reaches(axes: Axes) -> bool:
        reached = downstream(context.graph, {name for name, _ in axes})
        return any(id in failure.operands for id in reached)

    has_size = not born.isdisjoint([*odd, *others]) or failure.reason.about_shapes
    return has_size and reaches(odd) and reaches(others)


def _stretches(context: Context, step: Step, ones: Axes, others: Axes) -> bool:
    node, trace = step.node, context.tracer.extents.at(step.iterations)
    result = trace.facts[node.outputs[0]].shape or ()
    first = 3 if node.standard_op == "MatMul" else 1  # Only its batch axes broadcast.

    def comes_from(id: str, axis: int, axes: Axes) -> bool:
        return any((origin.tensor, origin.axis) in axes for origin in trace.origins(id, axis))

    return any(
        shape[-back] == 1
        and result[-back] != 1
        and comes_from(id, -back, ones)
        and comes_from(node.outputs[0], -back, others)
        for id in node.inputs[: 1 if node.standard_op == "Expand" else None]
        if (shape := trace.facts[id].shape)
        for back in range(first, min(len(shape), len(result)) + 1)
    )
