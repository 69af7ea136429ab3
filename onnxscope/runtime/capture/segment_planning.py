"""Decides where to cut, so that a segment's outputs stay near a size, without inferring shapes.

A tensor is rarely much larger than recent ones, except where an op of a few kinds makes it so. A
segment therefore ends just after the first such op of each sort, to see what size it makes.
Layers repeat, so a node of a known sort is expected to scale its largest input as its like did.
The sizes of weights are known, and have a limit of their own.
"""

import re
from collections import ChainMap
from collections.abc import Hashable, Mapping, Sequence

from onnxscope.graph import Node
from onnxscope.graph.analysis import (
    BROADCAST_OPS,
    CONV_OPS,
    GATHER_OPS,
    MATMUL_OPS,
    REPEAT_OPS,
    op_set,
)

MOST_SEGMENT_BYTES = 64_000_000
# A session holds a weight twice while it packs it. Below the least, sessions cost more than they save.
_MOST_WEIGHT_BYTES, _LEAST_WEIGHT_BYTES = 128_000_000, 4_000_000
_FIRST_NODES = 8
_MOST_NODES = 1024
_DIGITS = re.compile(r"\d+")
# Ops whose output may be far larger than any operand.
_MAY_GROW = (BROADCAST_OPS | REPEAT_OPS | GATHER_OPS | MATMUL_OPS | CONV_OPS) | op_set(
    """Col2Im ConstantOfShape ConvInteger GridSample MatMulInteger OneHot Pad QLinearConv
    QLinearMatMul Range RandomNormal RandomUniform Resize STFT Upsample""",
    microsoft="GatherBlockQuantized GridSample MatMulNBits Pad QLinearConv Range",
    nchwc="Upsample",
)


class Planner:
    def __init__(self, budget: int) -> None:
        self._target = min(budget // 4, MOST_SEGMENT_BYTES)
        self._most_weights = max(min(budget // 4, _MOST_WEIGHT_BYTES), _LEAST_WEIGHT_BYTES)
        self._room = _FIRST_NODES
        self._recent_size = 1.0
        self._seen: set[Hashable] = set()
        self._sizes: dict[str, float] = {}
        self._growth: dict[Hashable, float] = {}
        self._most_made: dict[Hashable, float] = {}

    def observe(self, sizes: Mapping[str, int], nodes: Sequence[Node] = ()) -> None:
        """Take note of the bytes of what a segment's nodes made, or of the inputs."""
        # The estimate fades, but slowly: shape arithmetic comes between the large tensors.
        self._recent_size = max(self._recent_size * 0.985 ** len(nodes), *sizes.values(), 1.0)
        self._room = min(max(self._room, 2 * len(nodes)), _MOST_NODES)
        self._sizes.update(sizes)
        if not self._is_tight:
            return
        for node in nodes:
            if node.graph.parent:  # A body is cut once, so its iterations need not pay for this.
                return
            made = sum(sizes[id] for id in node.outputs if id)
            growth, sort = made / _largest_input(node, self._sizes), _sort(node)
            self._growth[sort] = max(growth, self._growth.get(sort, 0))
            self._most_made[sort] = max(made, self._most_made.get(sort, 0))

    def end_of_segment(self, nodes: Sequence[Node], start: int, stop: int) -> int:
        """Where the segment that begins at `start` should end, at `stop` at the latest."""
        room, free, is_tight = self._room, float(self._target), self._is_tight
        sizes = ChainMap[str, float]({}, self._sizes)
        weights = 0 if nodes[start].graph.stored_bytes > self._most_weights else None
        counted: set[str] = set()
        for position in range(start, stop):
            node = nodes[position]
            if node.standard_op == "Constant":
                continue
            if weights is not None:
                new = {id for id in node.inputs if id} - counted
                added = sum(node.graph.tensor(id).origin.stored_bytes for id in new)
                if weights and added and weights + added > self._most_weights:
                    return position
                weights += added
                counted |= new
            if is_tight:
                size = self._expected_size(node, sizes)
                if size > free and free < self._target:
                    return position
                sizes.update(dict.fromkeys(node.outputs, size))
                free -= size
            room -= 1
            if node.standard_op == "Concat" and "Concat" in _makers(
                node
            ):  # It may double each time.
                room, free = room // 2, free / 2
            if room == 0 or self._may_grow_anew(node):
                return position + 1
        return stop

    @property
    def _is_tight(self) -> bool:
        """Whether bytes would end a segment before its number of nodes does."""
        return self._recent_size * self._room > self._target

    def _expected_size(self, node: Node, sizes: Mapping[str, float]) -> float:
        growth = self._growth.get(sort := _sort(node))
        if growth is None:
            return self._recent_size
        most = max(self._recent_size, self._most_made[sort])
        return min(growth * _largest_input(node, sizes), most)

    def _may_grow_anew(self, node: Node) -> bool:
        if node not in _MAY_GROW:
            return False
        shapes = _stored_shapes(node)
        if _keeps_its_size(node):
            return False
        sort: Hashable = node.op_type, _DIGITS.sub("", node.name), shapes
        if node in BROADCAST_OPS:
            if shapes in ((), ((1,),), ((),)) and len(set(node.inputs)) - len(shapes) < 2:
                return False  # One tensor, and at most a scalar.
            sort = sort, _makers(node)
        is_new = sort not in self._seen
        self._seen.add(sort)
        return is_new


def _keeps_its_size(node: Node) -> bool:
    """A product with a stored matrix that is no wider than it is tall, or the bias of a product."""
    if node.standard_op == "MatMul":
        shape = _matrix_shape(node)
        return shape is not None and shape[1] <= shape[0]
    if node.standard_op != "Add":
        return False
    makers = (node.graph.producers.get(id) for id in node.inputs)
    matrices = [_matrix_shape(maker) for maker in makers if maker]
    return any(shape and _stored_shapes(node) == (shape[1:],) for shape in matrices)


def _matrix_shape(node: Node) -> tuple[int, ...] | None:
    id = node.input(1) if node.standard_op == "MatMul" else None
    shape = node.graph.tensor(id).stored_shape if id else None
    return shape if shape and len(shape) == 2 else None


def _sort(node: Node) -> Hashable:
    """The same for a node and its like in the other layers."""
    return node.op_type, _DIGITS.sub("", node.name), _stored_shapes(node), _makers(node)


def _stored_shapes(node: Node) -> tuple[tuple[int, ...], ...]:
    shapes = (node.graph.tensor(id).stored_shape for id in node.inputs if id)
    return tuple([shape for shape in shapes if shape is not None])


def _makers(node: Node) -> tuple[str | None, ...]:
    producers = node.graph.producers
    return tuple([producers[id].op_type if id in producers else None for id in node.inputs])


def _largest_input(node: Node, sizes: Mapping[str, float]) -> float:
    return max([1.0, *(sizes.get(id, 0) for id in node.inputs if id)])
