"""Follows an element across the edge of an If, Loop, Scan or function."""

from onnxscope.graph import FUNCTION_BODY, Address, Graph, Iterations, Node, Tensor
from onnxscope.graph.analysis import wiring_of
from onnxscope.provenance.steps import Element, Index, Step, Values, replaced


def into_subgraph(step: Step, index: Index) -> list[Element]:
    """From an element of a node's output, to the element of its subgraph's output that it is."""
    node, position, iterations = step.node, step.position, step.iterations
    if node.is_call:
        subgraph = node.bodies[FUNCTION_BODY]
    elif node.standard_op == "If":
        subgraph = node.bodies["then_branch" if step.data.array.item() else "else_branch"]
    elif node.standard_op in ("Loop", "Scan"):
        subgraph = node.bodies["body"]
    else:
        return []
    wiring = wiring_of(subgraph)
    if subgraph.loop_depth > node.graph.loop_depth:
        count, carried = _iteration_count(step.values, subgraph, iterations), len(wiring.initial)
        if not count:
            unchanged = (
                wiring.initial[position : position + 1] if node.standard_op == "Loop" else ()
            )
            return [Element(subgraph.tensor(id).at(iterations), index) for id in unchanged]
        iteration = count - 1
        if position >= carried:
            axis, backward = wiring.scan_axes("output")[position - carried]
            axis %= len(index)
            iteration = iteration - index[axis] if backward else index[axis]
            index = replaced(index, axis)
        iterations = (*iterations, iteration)
    return [Element(subgraph.tensor(wiring.returned[position]).at(iterations), index)]


def out_of_subgraph(
    values: Values, tensor: Tensor, iterations: Iterations, index: Index
) -> list[Element]:
    """From an element of a subgraph's input, to the element that was passed in."""
    subgraph = tensor.graph
    wiring, position = wiring_of(subgraph), subgraph.inputs.index(tensor)
    source = wiring.passed[position]
    if tensor.id == wiring.counter:  # As with Range, it goes as far as the limit lets it.
        return trip_count(values, wiring.node, iterations)
    if not wiring.node.is_call:
        *outer, iteration = iterations
        if not wiring.fed_back[position]:
            scanned = Step(wiring.node, tuple(outer), 0, values).input(position)
            axis, backward = wiring.scan_axes("input")[position - len(wiring.initial)]
            axis %= len(scanned.shape)
            row = scanned.shape[axis] - 1 - iteration if backward else iteration
            return [scanned.at((*index[:axis], row, *index[axis:]))]
        if iteration:
            source, iterations = wiring.fed_back[position], (*outer, iteration - 1)
    return [Element(subgraph.tensor(source).at(iterations), index)] if source else []


def trip_count(values: Values, loop: Node, iterations: Iterations) -> list[Element]:
    if loop.standard_op != "Loop" or not loop.input(0):
        return []
    return [Step(loop, iterations, 0, values).data.at_flat(0)]


def _iteration_count(values: Values, subgraph: Graph, outer: Iterations) -> int:
    count = 0
    while subgraph.inputs and Address(subgraph.inputs[0].id, (*outer, count)) in values.run.slots:
        count += 1
    return count
