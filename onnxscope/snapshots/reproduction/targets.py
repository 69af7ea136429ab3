"""What a reproduction must show, and at which nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from onnxscope.comparison import Comparison
from onnxscope.errors import NotFoundError, OnnxscopeError
from onnxscope.findings import Finding
from onnxscope.graph import Graph, Iterations, Node
from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError, Failure, Options, Run, require_weights, run_untouched
from onnxscope.snapshots.snapshot import Snapshot

Symptom = Literal["error", "crash", "non_finite", "mismatch", "outputs"]
# In a run that did not fail, onnxruntime has no error for these.
_SILENT = ("non_finite", "mismatch", "suspicious_value", "frozen_dim", "shape_mismatch")


@dataclass(frozen=True, slots=True, kw_only=True)
class Goal:
    """`symptom` is an "error" with this `message`; a "crash"; "non_finite" outputs; a "mismatch"
    with the `expected` outputs; or for healthy nodes, the "outputs" that the run had.

    With `in_context`, the nodes fail only among their neighbors or with their declarations.
    """

    symptom: Symptom
    run: Run
    options: Options
    nodes: tuple[Node, ...] = ()
    iterations: Iterations = ()
    message: str = ""
    finding: Finding | None = None
    in_context: bool = False
    expected: Mapping[str, Value] = field(default_factory=dict)
    tolerance: tuple[float, float] | None = None


def fault_of(snapshot: Snapshot, run: Run, options: Options) -> Goal:
    """The fault to fix first."""
    failure = next((f for f in run.failures if f.stage != "interrupted"), None)
    if failure and failure.node and failure.stage != "graph":
        return _failed(snapshot, run, options, failure, (failure.node,))
    first = next(iter(snapshot.findings), None)
    if failure or (first and first.severity == "error" and first.kind not in _SILENT):
        return _refused_as_a_whole(snapshot, run, options, first, failure)
    if snapshot.comparison and not snapshot.comparison.match:
        return _diverged(snapshot.comparison, options)
    for finding in snapshot.findings:
        if finding.node_id and finding.kind in ("non_finite", "suspicious_value"):
            return Goal(
                symptom="non_finite" if finding.kind == "non_finite" else "outputs",
                run=run,
                options=options,
                nodes=(run.graph.node(finding.node_id),),
                iterations=_iterations(finding),
                finding=finding,
            )
    raise OnnxscopeError("The model shows no failure on these inputs. Choose a node to extract.")


def chosen_nodes(
    snapshot: Snapshot,
    run: Run,
    options: Options,
    names: Sequence[str],
    start: str | None,
    end: str | None,
) -> Goal:
    """The named nodes, and those on any path from `start` to `end`."""
    graph = run.graph
    places = {name: _place(graph, name) for name in (*names, start, end) if name is not None}
    body = next(iter(places.values()))[0].graph
    if any(node.graph is not body for node, _ in places.values()):
        raise OnnxscopeError(
            "These nodes are in different subgraphs. Choose the nodes of one graph."
        )
    wanted = {places[name][0] for name in names}
    if start is not None or end is not None:
        between = set(body.nodes)
        for name, reach in ((start, graph.descendants), (end, graph.ancestors)):
            between &= between if name is None else {places[name][0], *reach(places[name][0])}
        if not between:
            raise OnnxscopeError(f"No path leads from {start!r} to {end!r}.")
        wanted |= between
    nodes = tuple(node for node in body.nodes if node in wanted)
    nodes = tuple(node for node in nodes if not node.is_constant) or nodes
    iterations = max((at for _, at in places.values()), key=len)
    for failure in run.failures:
        at = failure.iterations[: body.loop_depth]
        is_inside = any(node in wanted for node in _outward(failure.node))
        if is_inside and failure.stage in ("load", "run", "crash") and iterations in ((), at):
            return replace(_failed(snapshot, run, options, failure, nodes), iterations=at)
    iterations = iterations or (0,) * body.loop_depth
    for node in nodes:
        if run.status(node, iterations) != "ran":
            raise OnnxscopeError(f"{node.id!r} did not run there, so its inputs are not known.")
    return Goal(symptom="outputs", run=run, options=options, nodes=nodes, iterations=iterations)


def _failed(
    snapshot: Snapshot, run: Run, options: Options, failure: Failure, nodes: tuple[Node, ...]
) -> Goal:
    assert failure.node is not None
    id = failure.node.id
    return Goal(
        symptom="crash" if failure.stage == "crash" else "error",
        run=run,
        options=options,
        nodes=nodes,
        iterations=failure.iterations,
        message=failure.message,
        finding=next((f for f in snapshot.findings if id in (f.node_id, *f.related)), None),
    )


def _refused_as_a_whole(
    snapshot: Snapshot, run: Run, options: Options, finding: Finding | None, failure: Failure | None
) -> Goal:
    """No kernel failed, so onnxruntime's own words come from a run of the untouched model."""
    require_weights(snapshot.graph)
    node = failure.node if failure else None
    if node is None and finding and finding.node_id:
        node = run.graph.node(finding.node_id)
    for level in dict.fromkeys((options.optimization, "all")):
        tried = replace(options, optimization=level)
        try:
            run_untouched(run.graph, run.inputs, tried)
        except ExecutionError as error:
            if error.stage == "graph":
                raise OnnxscopeError(f"There is nothing to extract: {error}.") from None
            return Goal(
                symptom="crash" if error.stage == "crash" else "error",
                run=run,
                options=tried,
                nodes=tuple(_outward(node))[-1:],
                message=str(error),
                finding=finding,
                in_context=True,
            )
    raise OnnxscopeError(
        "onnxruntime runs the model here without an error. Choose a node to extract."
    )


def _diverged(comparison: Comparison, options: Options) -> Goal:
    first = comparison.first_divergence
    if first is None or first.node is None:
        raise OnnxscopeError("No one node departs from the reference. Choose a node to extract.")
    if first.dequantized:
        raise OnnxscopeError(
            f"{first.tensor!r} departs first, but it is quantized, so the reference's value is no "
            f"output to expect of it. Choose {first.node!r} as the node to extract it as it ran."
        )
    graph = comparison.graph
    address = graph.address(first.tensor)
    blame = next((b for b in comparison.blame if b.tensor == first.tensor), None)
    group = [graph.node(id) for id in (blame.nodes if blame else ())]
    node = graph.node(first.node)
    return Goal(
        symptom="mismatch",
        run=comparison.run,
        options=options,
        nodes=tuple(n for n in node.graph.nodes if n is node or n in group),
        iterations=address.iterations,
        finding=next(iter(comparison.findings), None),
        expected={address.id: comparison.values(address)[1]},
        tolerance=(first.rtol, first.atol),
    )


def _place(graph: Graph, name: str) -> tuple[Node, Iterations]:
    """A node by its id, or by the id of a tensor that it makes."""
    id, iterations = graph.address(name)
    node = graph.producer(id) if graph.has_tensor(id) and not graph.has_node(id) else graph.node(id)
    if node is None:
        raise NotFoundError(f"No node makes {id!r}. Choose a node that reads it.")
    if iterations and len(iterations) != node.graph.loop_depth:
        raise NotFoundError(f"{name!r} must give one iteration for each loop around the node.")
    return node, iterations


def _outward(node: Node | None) -> list[Node]:
    """A node, and the nodes around it."""
    return [] if node is None else [node, *_outward(node.graph.owner)]


def _iterations(finding: Finding) -> Iterations:
    return tuple(frame.iteration for frame in finding.frames if frame.iteration is not None)
