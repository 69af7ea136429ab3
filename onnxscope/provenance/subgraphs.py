"""Follows an element across the edge of an If, Loop, Scan or function."""

from onnxscope.graph import FUNCTION_BODY, Address, Graph, Iterations, Node, Tensor
from onnxscope.provenance.steps import Element, Index, Step, Values, replaced
from onnxscope.runtime.capture import scan_layout


def into_body(step: Step, index: Index) -> list[Element]:
    """From an output of a node with a body, to the body's output that it is."""
    node, position, outer = step.node, step.position, step.iterations
    if node.is_call:
        return [Element(node.bodies[FUNCTION_BODY].outputs[position].at(outer), index)]
    if node.op_type == "If":
        body = node.bodies["then_branch" if step.data.array.item() else "else_branch"]
        return [Element(body.outputs[position].at(outer), index)]
    if node.op_type not in ("Loop", "Scan"):
        return []
    body, is_loop = node.bodies["body"], node.op_type == "Loop"
    count = _iteration_count(step.values, body, outer)
    carried = len(node.inputs) - 2 if is_loop else scan_layout(node)[0]
    if not count:
        unchanged = is_loop and position < carried
        return [step.input(position + 2).at(index)] if unchanged else []
    result = body.outputs[position + is_loop]
    if position < carried:
        return [Element(result.at((*outer, count - 1)), index)]
    axis, backwards = (0, False) if is_loop else scan_layout(node)[2][position - carried]
    axis %= len(index)
    iteration = count - 1 - index[axis] if backwards else index[axis]
    return [Element(result.at((*outer, iteration)), replaced(index, axis))]


def out_of_body(
    values: Values, tensor: Tensor, iterations: Iterations, index: Index
) -> list[Element]:
    """From a body's input, to what was passed in."""
    body, owner = tensor.graph, tensor.graph.owner
    assert owner is not None
    if tensor.bound_to:
        return [Element(body.tensor(tensor.bound_to).at(iterations), index)]
    position, (*outer, iteration) = body.inputs.index(tensor), iterations
    step, is_loop = Step(owner, tuple(outer), 0, values), owner.op_type == "Loop"
    if is_loop and position == 0:  # As with Range, the counter goes as far as the limit lets it.
        return trip_count(values, owner, iterations)
    if not is_loop and position >= (layout := scan_layout(owner))[0]:
        scanned, (axis, backwards) = step.input(position), layout[1][position - layout[0]]
        axis %= len(scanned.shape)
        row = scanned.shape[axis] - 1 - iteration if backwards else iteration
        return [scanned.at((*index[:axis], row, *index[axis:]))]
    if iteration:
        return [Element(body.outputs[position - is_loop].at((*outer, iteration - 1)), index)]
    return [step.input(position).at(index)] if owner.input(position) else []


def trip_count(values: Values, loop: Node, iterations: Iterations) -> list[Element]:
    if loop.op_type != "Loop" or not loop.input(0):
        return []
    return [Step(loop, iterations, 0, values).data.at_flat(0)]


def _iteration_count(values: Values, body: Graph, outer: Iterations) -> int:
    count = 0
    while body.inputs and Address(body.inputs[0].id, (*outer, count)) in values.run.slots:
        count += 1
    return count
