"""Where a narrowed model and its float reference hold the same value, so that they can be joined.

A splice point is a tensor of the reference that the model has too. To restore it is to compute it with
the reference's nodes, from the nearest splice points above.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache

from onnxscope.comparison import Comparison
from onnxscope.comparison.matching import Structure, pair_ends
from onnxscope.graph import Graph, Node, is_float
from onnxscope.graph.analysis import SHAPE_OPS, needed_nodes, reachable
from onnxscope.transforms import Link, grafted, is_same_op_at, with_reads_renamed

Restored = Collection[str]


@dataclass(slots=True)
class SplicePoint:
    """`copies` are the model's tensors that hold the value. `rounded` hold it after a Q and DQ pair.

    `nodes` are the reference's that make it, from the splice points that it `reads` and from `weights`.
    """

    copies: list[str] = field(default_factory=list)
    rounded: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)
    weights: dict[str, int] = field(default_factory=dict)
    readers: set[str] = field(default_factory=set)


class SplicePoints:
    """`splice_points` are keyed by the reference's tensor id."""

    def __init__(self, comparison: Comparison) -> None:
        assert comparison.reference_run is not None
        self._ours, self._theirs = Structure(comparison.run), Structure(comparison.reference_run)
        self.graph, self.reference = self._ours.graph, self._theirs.graph
        self._matches = {id: found.reference for id, found in comparison.tensors.items()}
        for side in ("inputs", "outputs"):
            pairs = pair_ends(getattr(self.graph, side), getattr(self.reference, side))
            self._matches |= {id: matched.name for id, matched in pairs.items()}
        self.splice_points: dict[str, SplicePoint] = {}
        self._splice_point_of: dict[str, str] = {}
        self._find()
        self._places = {node: at for at, node in enumerate(self.reference.nodes)}
        for id, point in self.splice_points.items():
            self._trace(id, point)
        self.restorable = {
            id
            for id, point in self.splice_points.items()
            if point.nodes and all(map(self._means_the_same, point.nodes))
        }
        self._donor = self._without_idle_casts()
        self._sharing_a_scale = cache(self._group_by_scale)

    def to_mend(self, tensor: str) -> frozenset[str]:
        """The splice points to restore, so that the error made at one of the model's tensors is gone."""
        found = self.graph.tensor(self.graph.address(tensor).id)
        owner = found.graph.owner
        while owner and owner.graph.owner:
            owner = owner.graph.owner
        wanted: set[str] = set()
        for id in self._first_splice_points_from(owner.outputs if owner else [found.id]):
            point = self._splice_point_of[id]
            if id in self.splice_points[point].rounded:
                for other in self._sharing_a_scale().get(self._scale(id), [point]):
                    wanted |= {other, *self.splice_points[other].readers}
            elif self._is_narrowing(id):
                wanted |= {point, *self.splice_points[point].readers}
            else:
                wanted.add(point)
        return frozenset(wanted & self.restorable)

    def mixed(self, restored: Restored) -> Graph:
        """The model with these splice points restored.

        As in onnxruntime's quantizer, a Q and DQ pair stays while a node on either side needs it.
        """
        replaced: dict[str, Link] = {}
        read: dict[str, Link] = {}
        for id, point in self.splice_points.items():
            is_input = not point.nodes
            sides = point.readers if is_input else {id, *point.readers}
            is_rounded = bool(point.rounded) and not (sides and all(s in restored for s in sides))
            if id in restored:
                owns = point.copies if is_rounded else point.copies + point.rounded
                replaced |= {
                    own: Link(id, self._cast(own, id, self._ours.dtype(own))) for own in owns
                }
            if is_rounded or id not in restored:
                held = point.rounded if is_rounded else point.copies
                source = min(held, key=lambda own: self._cast(own, id, "other") is not None)
                read[id] = Link(source, self._cast(source, id, self._theirs.dtype(id)))
        return grafted(self.graph, self._donor, replaced, read)

    def nodes(self, restored: Iterable[str]) -> list[Node]:
        """The reference's nodes for these splice points, in running order."""
        found = {node for id in restored for node in self.splice_points[id].nodes}
        return sorted(found, key=self._places.__getitem__)

    def weight_bytes(self, restored: Iterable[str]) -> int:
        """The size of the float weights that these splice points bring in."""
        weights = (self.splice_points[id].weights for id in restored)
        return sum({id: size for found in weights for id, size in found.items()}.values())

    def is_constant(self, node: Node) -> bool:
        return self._theirs.constant.issuperset(filter(None, node.outputs))

    def _cast(self, own: str, theirs: str, to: str | None) -> str | None:
        return to if self._ours.dtype(own) != self._theirs.dtype(theirs) else None

    def _without_idle_casts(self) -> Graph:
        """The reference, with nothing reading a Cast to the dtype that its input has already.

        Beside a Cast to float16, onnxruntime's optimizer breaks the graph as it removes one.
        """
        reference, dtype = self.reference, self._theirs.dtype
        sources: dict[str, str] = {}
        for node in (node for node in reference.nodes if node.standard_op == "Cast"):
            data, result = node.inputs[0], node.outputs[0]
            is_idle = dtype(data) is not None and dtype(data) == dtype(result)
            if is_idle and (data in self.splice_points or result not in self.splice_points):
                sources[result] = sources.get(data, data)
        names = {reference.tensor(a).name: reference.tensor(b).name for a, b in sources.items()}
        return with_reads_renamed(reference, names) if names else reference

    def _find(self) -> None:
        made = (id for node in self.graph.nodes for id in node.outputs if id)
        for id in (*(tensor.id for tensor in self.graph.inputs), *made):
            source = self._before_rounding(id)
            matched = self._matches.get(id) or self._splice_point_of.get(
                source or self._ours.carried.get(id, "")
            )
            if matched is None or not self._can_join(id, matched):
                continue
            point = self.splice_points.setdefault(matched, SplicePoint())
            if source and self._splice_point_of.get(source) != matched:
                # The quantizer folds a Relu into the range. Its input then stands for its output.
                self._leave(source)
                point.copies.append(source)
                self._splice_point_of[source] = matched
            is_rounded = source or self._ours.carried.get(id) in point.rounded
            (point.rounded if is_rounded else point.copies).append(id)
            self._splice_point_of[id] = matched

    def _leave(self, id: str) -> None:
        if (matched := self._splice_point_of.pop(id, None)) is not None:
            point = self.splice_points[matched]
            point.copies[:], point.rounded[:] = (
                [other for other in held if other != id] for held in (point.copies, point.rounded)
            )
            if not point.copies:
                del self.splice_points[matched]

    def _can_join(self, id: str, matched: str) -> bool:
        reference, ours, theirs = self.reference, self._ours, self._theirs
        if not reference.has_tensor(matched) or reference.tensor(matched).graph is not reference:
            return False
        dtypes = ours.dtype(id), theirs.dtype(matched)
        alike = dtypes[0] == dtypes[1] or all(
            is_float(d) and "float8" not in str(d) for d in dtypes
        )
        varies = id not in ours.constant and matched not in theirs.constant
        return alike and varies and ours.shape(id) == theirs.shape(matched)

    def _before_rounding(self, id: str) -> str | None:
        """For the output of a Q and DQ pair, its input."""
        for op_type in ("DequantizeLinear", "QuantizeLinear"):
            node = self.graph.producer(id)
            if node is None or node.op_type != op_type:
                return None
            id = node.inputs[0]
        return id

    def _trace(self, id: str, point: SplicePoint) -> None:
        """Find the nodes and weights that make a splice point from the nearest ones above it."""
        point.nodes += needed_nodes(self.reference, [id], self.splice_points)
        for node in point.nodes:
            for tensor in map(self.reference.tensor, node.reads):
                if tensor.id in self.splice_points:
                    point.reads.add(tensor.id)
                    if node not in SHAPE_OPS:
                        self.splice_points[tensor.id].readers.add(id)
                elif tensor.stored is not None:
                    point.weights[tensor.id] = tensor.stored_bytes
            for inner in {n.graph for subgraph in node.bodies.values() for n in subgraph.walk()}:
                point.weights |= {t.id: t.stored_bytes for t in inner.initializers}

    def _means_the_same(self, node: Node) -> bool:
        """A converter may have raised the opset, and an op may have changed since."""
        return is_same_op_at(node, self.graph.opsets.get(node.domain) or node.opset or 0)

    def _first_splice_points_from(self, ids: Iterable[str]) -> Iterator[str]:
        def results(id: str) -> list[str]:
            readers = () if id in self._splice_point_of else self.graph.consumers(id)
            return [output for node in readers for output in node.outputs if output]

        return (id for id in reachable(filter(None, ids), results) if id in self._splice_point_of)

    def _is_narrowing(self, id: str) -> bool:
        """A Cast that a converter added: only its readers can do without it."""
        return (
            id in self._ours.carried
            and id != self.splice_points[self._splice_point_of[id]].copies[0]
        )

    def _scale(self, id: str) -> object:
        """Ops that only move values pass a scale on, and rounding twice to it is rounding once."""
        node = self.graph.producer(id)
        scale = self.graph.tensor(node.inputs[1]) if node and node.input(1) else None
        return scale.value().tobytes() if scale and scale.stored is not None else id

    def _group_by_scale(self) -> dict[object, list[str]]:
        groups: dict[object, list[str]] = {}
        for id, point in self.splice_points.items():
            for scale in dict.fromkeys(map(self._scale, point.rounded)):
                groups.setdefault(scale, []).append(id)
        return groups
