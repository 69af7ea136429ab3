"""Decides where to cut, so that a segment's outputs stay near a size, without inferring shapes.

A tensor is rarely much larger than recent ones, except where an op of a few kinds makes it so. A
segment therefore ends just after the first such op of each sort, to see what size it makes.
"""

import re
from collections.abc import Hashable, Iterable, Sequence

from onnxscope.graph import Node

MOST_SEGMENT_BYTES = 64_000_000
_FIRST_NODES = 8
_MOST_NODES = 1024
_DIGITS = re.compile(r"\d+")
_MAY_GROW = frozenset(
    """Col2Im ConstantOfShape Conv ConvInteger ConvTranspose Einsum Expand Gather GatherND Gemm
    GridSample MatMul MatMulInteger MatMulNBits OneHot Pad QLinearConv QLinearMatMul Range
    RandomNormal RandomUniform Resize STFT Tile Upsample""".split()
)

_BROADCASTING = frozenset(
    """Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Min Mod Mul Or Pow Sub Sum Where
    Xor""".split()
)


class Planner:
    def __init__(self, budget: int) -> None:
        self._target = min(budget // 4, MOST_SEGMENT_BYTES)
        self._room = _FIRST_NODES
        self._recent_size = 1.0
        self._seen: set[Hashable] = set()

    def observe(self, sizes: Iterable[int], *, nodes: int = 0) -> None:
        """Take note of what a segment of this many nodes made, or of the inputs."""
        # The estimate fades, but slowly: shape arithmetic comes between the large tensors.
        self._recent_size = max(self._recent_size * 0.985**nodes, *sizes, 1.0)
        self._room = min(max(self._room, 2 * nodes), _MOST_NODES)

    def end_of_segment(self, nodes: Sequence[Node], start: int, stop: int) -> int:
        """Where the segment that begins at `start` should end, at `stop` at the latest."""
        room = max(1, min(self._room, int(self._target / self._recent_size)))
        for position in range(start, stop):
            node = nodes[position]
            if node.op_type == "Constant":
                continue
            room -= 1
            if node.op_type == "Concat" and "Concat" in _makers(node):  # It may double each time.
                room //= 2
            if room == 0 or self._may_grow_anew(node):
                return position + 1
        return stop

    def _may_grow_anew(self, node: Node) -> bool:
        if node.op_type not in _MAY_GROW and node.op_type not in _BROADCASTING:
            return False
        stored = (node.graph.tensor(id).stored for id in node.inputs if id)
        shapes = tuple([tuple(proto.dims) for proto in stored if proto is not None])
        sort: Hashable = node.op_type, _DIGITS.sub("", node.name), shapes
        if node.op_type in _BROADCASTING:
            if shapes in ((), ((1,),), ((),)) and len(set(node.inputs)) - len(shapes) < 2:
                return False  # One tensor, and at most a scalar.
            sort = sort, _makers(node)
        is_new = sort not in self._seen
        self._seen.add(sort)
        return is_new


def _makers(node: Node) -> tuple[str | None, ...]:
    producers = node.graph.index.producers
    return tuple([producers[id].op_type if id in producers else None for id in node.inputs])
