"""Drives If, Loop, Scan and function calls from Python, to see the values inside them.

Whatever is unusual (no iteration, operands that do not fit) raises `Unusual` before anything has
run, and onnxruntime then runs the node whole: it alone decides what that means.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import shape_text
from onnxscope.graph import FUNCTION_BODY, Address, Graph, Node, Tensor
from onnxscope.graph.analysis import ScanAxis, wiring_of
from onnxscope.runtime.capture.frames import Events, Frame
from onnxscope.runtime.failure import ExecutionError
from onnxscope.runtime.store.slots import Slot

if TYPE_CHECKING:
    from onnxscope.runtime.capture.walk import Walk

# The slots of a node's outputs; None where a failure inside kept one from being computed.
Outputs = Sequence[Slot | None]
Driver = Callable[["Walk", Node, Frame], Events[Outputs]]


class Unusual(Exception):
    """The node is left to onnxruntime."""


def driver_for(node: Node) -> Driver | None:
    if not node.bodies:
        return None
    if node.is_call:
        return _call
    return None if node.domain else {"If": _if, "Loop": _loop, "Scan": _scan}.get(node.op_type)


def _call(walk: "Walk", node: Node, frame: Frame) -> Events[Outputs]:
    body = node.bodies[FUNCTION_BODY]
    _require(len(node.inputs) <= len(body.inputs) and len(node.outputs) <= len(body.outputs))
    arguments = [walk.slot(frame, id) if id else None for id in node.inputs]
    inner = yield from walk.enter(body, frame, frame.iterations, arguments)
    return walk.results(inner)[: len(node.outputs)]


def _if(walk: "Walk", node: Node, frame: Frame) -> Events[Outputs]:
    condition = _scalar(walk, frame, node.input(0), "bool")
    body = _subgraph(node, "then_branch" if condition else "else_branch", 0, len(node.outputs))
    inner = yield from walk.enter(body, frame, frame.iterations, [])
    return walk.results(inner)


def _loop(walk: "Walk", node: Node, frame: Frame) -> Events[Outputs]:
    _require(2 <= len(node.inputs) <= len(node.outputs) + 2 and all(node.inputs[2:]))
    body = _subgraph(node, "body", len(node.inputs), len(node.outputs) + 1)
    most = _scalar(walk, frame, node.inputs[0], "int64") if node.inputs[0] else None
    starts = _scalar(walk, frame, node.inputs[1], "bool") if node.inputs[1] else True
    _require(starts and (most is None or most > 0))

    def operand(tensor: Tensor, iteration: int, value: Any) -> Slot:
        shape = (1,) if tensor.declared and tensor.declared.shape else ()
        address = Address(tensor.id, (*frame.iterations, iteration))
        return walk.derive(address, (), lambda: np.full(shape, value))

    going = operand(body.inputs[1], 0, True)
    wiring = wiring_of(body)
    carried = [walk.slot(frame, id) for id in wiring.initial]
    rows = []
    for iteration in itertools.count() if most is None else range(most):
        arguments = [operand(body.inputs[0], iteration, np.int64(iteration)), going, *carried]
        left = None if most is None else most - iteration
        inner = yield from walk.enter(body, frame, (*frame.iterations, iteration), arguments, left)
        if (results := _complete(walk, inner)) is None:
            return [None] * len(node.outputs)
        going, carried = results[0], results[1 : 1 + len(carried)]
        rows.append(results[1 + len(carried) :])
        if going.type.dtype != "bool" or (condition := going.read()).size != 1:
            raise ExecutionError("run", f"the subgraph's condition is {going.type}, not one bool")
        if not condition.item():  # onnxruntime heeds it even when the Loop has no condition.
            break
    layout = wiring.scan_axes("output")
    return [*carried, *_stacks(walk, frame, node.outputs[len(carried) :], rows, layout)]


def _scan(walk: "Walk", node: Node, frame: Frame) -> Events[Outputs]:
    _require((node.opset or 0) >= 9 and all(node.inputs))  # Opset 8's Scan has a batch axis.
    body = _subgraph(node, "body", len(node.inputs), len(node.outputs))
    wiring = wiring_of(body)
    states = len(wiring.initial)
    _require(states + node.attribute("num_scan_inputs", 0) == len(node.inputs))
    try:
        input_layout, output_layout = wiring.scan_axes("input"), wiring.scan_axes("output")
    except ValueError:
        raise Unusual from None
    given = [walk.slot(frame, id) for id in node.inputs]
    carried, scanned = given[:states], given[states:]
    arrays = [_along(slot.read(), *how) for slot, how in zip(scanned, input_layout, strict=True)]
    _require(len({len(array) for array in arrays}) == 1 and len(arrays[0]) > 0)
    rows = []
    for iteration in range(len(arrays[0])):
        iterations = (*frame.iterations, iteration)
        slices = [
            walk.derive(Address(tensor.id, iterations), (slot,), partial(_row, array, iteration))
            for tensor, slot, array in zip(body.inputs[states:], scanned, arrays, strict=True)
        ]
        inner = yield from walk.enter(body, frame, iterations, [*carried, *slices])
        if (results := _complete(walk, inner)) is None:
            return [None] * len(node.outputs)
        for before, after in zip(carried, results, strict=False):
            if before.type != after.type:
                raise ExecutionError("run", f"a state changes from {before.type} to {after.type}")
        carried = results[:states]
        rows.append(results[states:])
    return [*carried, *_stacks(walk, frame, node.outputs[states:], rows, output_layout)]


def _complete(walk: "Walk", inner: Frame) -> list[Slot] | None:
    results = walk.results(inner)
    return None if inner.failed or None in results else [slot for slot in results if slot]


def _stacks(
    walk: "Walk",
    frame: Frame,
    outputs: Sequence[str],
    rows: Sequence[Sequence[Slot]],
    layout: Sequence[ScanAxis],
) -> list[Slot]:
    return [
        walk.derive(Address(id, frame.iterations), column, partial(_stack, column, *how))
        for id, column, how in zip(outputs, zip(*rows, strict=True), layout, strict=True)
    ]


def _stack(column: Sequence[Slot], axis: int, reverse: bool) -> NDArray[Any]:
    first = column[0].type
    if first.kind != "tensor" or not -len(first.shape or ()) - 1 <= axis <= len(first.shape or ()):
        raise ExecutionError("run", f"{first} cannot be stacked on axis {axis}")
    for iteration, slot in enumerate(column):
        if slot.type.shape != first.shape:
            raise ExecutionError(
                "run",
                f"Inconsistent shape in a scan output: {shape_text(first.shape)} in iteration 0, "
                f"and {shape_text(slot.type.shape)} in iteration {iteration}",
            )
    arrays = [slot.read() for slot in column]
    return np.stack(arrays[::-1] if reverse else arrays, axis)


def _along(array: Any, axis: int, reverse: bool) -> NDArray[Any]:
    _require(isinstance(array, np.ndarray) and -array.ndim <= axis < array.ndim)
    return np.moveaxis(array, axis, 0)[:: -1 if reverse else 1]


def _row(array: NDArray[Any], position: int) -> NDArray[Any]:
    return array[position, ...].copy()


def _scalar(walk: "Walk", frame: Frame, id: str, dtype: str) -> Any:
    _require(id)
    value = walk.slot(frame, id).read()
    _require(isinstance(value, np.ndarray) and value.dtype == dtype and value.size == 1)
    return value.item()


def _subgraph(node: Node, name: str, inputs: int, outputs: int) -> Graph:
    body = node.bodies.get(name)
    if body is None or (len(body.inputs), len(body.outputs)) != (inputs, outputs):
        raise Unusual
    return body


def _require(usual: object) -> None:
    if not usual:
        raise Unusual
