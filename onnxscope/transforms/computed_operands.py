"""Replaces a node's fixed operand with one that is computed from the sizes of other tensors.

A size is written as a formula: a number, `["dim", tensor id, axis]`, `["count", tensor id]` for
the tensor's largest element plus one, or `[op, formula, formula]` with Add, Mul, Div, Min or Max.
"""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxscope.findings import Edit
from onnxscope.graph import Graph, all_graphs
from onnxscope.graph.analysis import downstream
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import find_graph, find_node, reindexed, remove_where

Formula = Any
# The edits that let a size follow the inputs.
SIZE_ACTIONS = ("set_reshape_target", "compute_operand", "free_axis")
# Range came with opset 11, and Min and Max of integers with 12.
LEAST_COMPUTING_OPSET = 11


class NodeWriter:
    """Collects new nodes. Each method returns the name of the tensor that it made."""

    def __init__(self, graph: Graph, stem: str, names: Names) -> None:
        self.graph, self._stem, self._names = graph, stem, names
        self.nodes: list[onnx.NodeProto] = []

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = self._names.fresh(self._stem)
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, values: Any) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def size(self, formula: Formula) -> str:
        """A vector of one element."""
        if isinstance(formula, int):
            return self.constant([formula])
        op, *arguments = formula
        if op == "dim":
            shape = self.add("Shape", self.graph.tensor(arguments[0]).name)
            return self.add("Gather", shape, self.constant([arguments[1]]))
        if op == "count":
            flat = self.add("Reshape", self.graph.tensor(arguments[0]).name, self.constant([-1]))
            largest = self.add("Cast", self.add("ReduceMax", flat), to=onnx.TensorProto.INT64)
            return self.add("Add", largest, self.constant([1]))
        return self.add(op, *map(self.size, arguments))

    def sizes(self, formulas: Sequence[Formula]) -> str:
        if all(isinstance(formula, int) for formula in formulas):
            return self.constant(formulas)
        return self.add("Concat", *map(self.size, formulas), axis=0)

    def cut(self, name: str, starts: Sequence[int], axes: Sequence[int], length: int = 1) -> str:
        ends = [start + length for start in starts]
        return self.add("Slice", name, *map(self.constant, (starts, ends, axes)))

    def positions(self, length: Formula, axis: int, rank: int) -> str:
        """0, 1, 2, ... along one axis of a tensor of this rank."""
        limit = self.add("Reshape", self.size(length), self.constant([]))
        counted = self.add("Range", self.constant(0), limit, self.constant(1))
        shape = [-1 if at == axis else 1 for at in range(rank)]
        return self.add("Reshape", counted, self.constant(shape))


def with_computed_operands(graph: Graph, edits: Sequence[Edit]) -> Graph:
    """Each edit's target is the first output of a node, and `position` is the operand to replace.

    `form` names one of the functions below, which takes the other arguments. Declarations
    downstream are dropped, since they hold the old sizes.
    """
    model, names = copy_proto(graph), Names.of(graph)
    made: dict[object, str] = {}
    for edit in edits:
        node, arguments = graph.producer(edit.target), dict(edit.arguments)
        assert node is not None
        position, holder = arguments.pop("position"), find_graph(model, node.graph)
        proto = find_node(model, node)
        key = node.graph, proto.input[position], json.dumps(arguments)
        if key not in made:  # The layers that share a mask go on sharing it.
            writer = NodeWriter(graph, f"{proto.input[position]}_computed", names)
            made[key] = _FORMS[arguments.pop("form")](writer, proto.input[position], **arguments)
            place = next(at for at, other in enumerate(holder.node) if other is proto)
            for new in reversed(writer.nodes):
                holder.node.insert(place, new)
        proto.input[position] = made[key]
    nodes = filter(None, (graph.producer(edit.target) for edit in edits))
    drop_declarations_after(model, graph, [id for node in nodes for id in node.outputs])
    return reindexed(graph, model)


def drop_declarations_after(model: onnx.ModelProto, graph: Graph, ids: Sequence[str]) -> None:
    """In a copy of the model, drop the inner declarations of these tensors and all after them."""
    stale = {graph.tensor(id).name for id in downstream(graph, ids)}
    holders: list[Any] = [*all_graphs(model), *model.functions]
    for holder in holders:
        remove_where(holder.value_info, lambda info: info.name in stale)


def _sizes(writer: NodeWriter, old: str, sizes: Sequence[Formula], scalar: bool = False) -> str:
    """An operand that holds sizes. None keeps the old element."""
    if scalar:
        return writer.add("Reshape", writer.size(sizes[0]), writer.constant([]))
    parts = (
        writer.add("Gather", old, writer.constant([at])) if size is None else writer.size(size)
        for at, size in enumerate(sizes)
    )
    return writer.add("Concat", *parts, axis=0)


def _repeat(writer: NodeWriter, old: str, sizes: Sequence[Formula]) -> str:
    """The first slice along each axis that has a size, repeated to that size."""
    axes = [axis for axis, size in enumerate(sizes) if size is not None]
    first = writer.cut(old, [0] * len(axes), axes)
    return writer.add("Expand", first, writer.sizes([size or 1 for size in sizes]))


def _ramp(writer: NodeWriter, old: str, sizes: Sequence[Formula], dtype: int) -> str:
    """Each axis that has a size goes on with the step between its first two slices."""
    axes = [axis for axis, size in enumerate(sizes) if size is not None]
    total = first = writer.cut(old, [0] * len(axes), axes)
    for axis in axes:
        step = writer.add("Sub", writer.cut(old, [int(at == axis) for at in axes], axes), first)
        positions = writer.add("Cast", writer.positions(sizes[axis], axis, len(sizes)), to=dtype)
        total = writer.add("Add", total, writer.add("Mul", positions, step))
    return total


def _grids(
    writer: NodeWriter, old: str, shape: Sequence[int], axis: int, levels: Sequence[Any], dtype: int
) -> str:
    """Flattened ramps, end to end along `axis`. Each level is its old shape and its new sizes."""
    before, after, start, parts = shape[:axis], shape[axis + 1 :], 0, []
    for old_shape, sizes in levels:
        length = int(np.prod(old_shape))
        level = writer.cut(old, [start], [axis], length)
        level = writer.add("Reshape", level, writer.constant([*before, *old_shape, *after]))
        level = _ramp(writer, level, [*[None] * len(before), *sizes, *[None] * len(after)], dtype)
        parts.append(writer.add("Reshape", level, writer.constant([*before, -1, *after])))
        start += length
    return writer.add("Concat", *parts, axis=axis)


def _triangle(writer: NodeWriter, old: str, shape: Sequence[int], size: Formula) -> str:
    """Each diagonal of the last two axes keeps its value, and the outermost ones fill the rest."""
    rows, columns = (writer.positions(size, axis, 2) for axis in (0, 1))
    last = shape[-1] - 1

    def clamped(offset: str) -> str:
        for op, bound in (("Less", 0), ("Greater", last)):
            limit = writer.constant(bound)
            offset = writer.add("Where", writer.add(op, offset, limit), limit, offset)
        return offset

    row = clamped(writer.add("Sub", rows, columns))
    column = clamped(writer.add("Sub", columns, rows))
    index = writer.add("Add", writer.add("Mul", row, writer.constant(last + 1)), column)
    flat = writer.add("Reshape", old, writer.constant([*shape[:-2], -1]))
    return writer.add("Gather", flat, index, axis=len(shape) - 2)


def _rows(writer: NodeWriter, old: str, rows: Formula, rank: int, steps: Sequence[Formula]) -> str:
    """The indices of one row for each of `rows`. Each adds `steps` to those of the row before."""
    offsets = writer.add("Mul", writer.positions(rows, 0, rank), writer.sizes(steps))
    return writer.add("Add", writer.add("Cast", old, to=onnx.TensorProto.INT64), offsets)


_FORMS: dict[str, Callable[..., str]] = {
    "rows": _rows,
    "sizes": _sizes,
    "repeat": _repeat,
    "ramp": _ramp,
    "grids": _grids,
    "triangle": _triangle,
}
