"""Counts the work and the activations of each node, and the memory that is live as it runs."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from onnxscope.costs.amounts import UNKNOWN, Amount
from onnxscope.costs.multiply_adds import multiply_adds
from onnxscope.costs.peaks import Moment
from onnxscope.costs.sizes import TensorSizes, UnknownSizeError
from onnxscope.graph import Graph, Node
from onnxscope.graph.analysis import MOVE_OPS, SHAPE_OPS, Dependence, dependence_of, wiring_of
from onnxscope.shapes.algebra import Dim, Symbol, maximum, of_atom

# Exporters write the largest integer for a loop that only its condition ends.
_ENDLESS = 2**31 - 1
# Where dims are not bound, amounts are ranked at this size. It is past any kernel and stride.
_TYPICAL_SIZE = 64
_COMPUTES_NOTHING = MOVE_OPS | SHAPE_OPS


class NodeCost(NamedTuple):
    """Over all iterations. `other_elements` are those that an op without multiply-adds computes."""

    macs: Dim
    other_elements: Dim
    activation_bytes: Dim


@dataclass
class Tally:
    """The costs of one graph. `guessed_branches` are those counted for Ifs that values decide."""

    nodes: dict[Node, NodeCost] = field(default_factory=dict)
    moments: list[Moment] = field(default_factory=list)
    guessed_branches: dict[str, str] = field(default_factory=dict)
    branch_notes: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def include(self, inner: "Tally", held: Amount) -> None:
        """Add a subgraph, which runs while the bytes in `held` stay live."""
        self.nodes |= inner.nodes
        self.moments += [Moment(node, live.plus(held)) for node, live in inner.moments]
        self.guessed_branches |= inner.guessed_branches
        self.branch_notes += inner.branch_notes
        self.notes += inner.notes


class CostCounter:
    """Walks a graph in the file's order. A tensor is live from its node to its last reader."""

    def __init__(self, sizes: TensorSizes) -> None:
        self._sizes, self._graph = sizes, sizes.analysis.graph
        self._dependence = dependence_of(self._graph)
        self.typical = dict.fromkeys(sizes.analysis.symbols, _TYPICAL_SIZE)

    def count(self, graph: Graph, repeats: Dim = 1) -> Tally:
        """The costs of a graph that runs `repeats` times."""
        tally = Tally()
        last_reader = {id: node for node in graph.nodes for id in node.reads}
        returned = {tensor.id for tensor in graph.outputs}
        # A subgraph's inputs are the operands of its owner, which are live already.
        held = {t.id: self._sizes.bytes(t.id) for t in graph.inputs if graph.parent is None}
        live = Amount(held.values())
        for node in graph.nodes:
            made = {id: self._sizes.bytes(id) for id in node.outputs if self._is_activation(id)}
            if node.bodies:
                for inner in self._count_subgraphs(node, repeats):
                    tally.include(inner, live)
            elif made:
                tally.nodes[node] = self._cost(node, list(made.values()), repeats)
            held |= made
            live = live.plus(Amount(made.values()))
            if made:
                tally.moments.append(Moment(node, live))
            freed = Amount()
            for id in {*node.reads, *made}:
                if id in held and last_reader.get(id, node) is node and id not in returned:
                    freed.add(held.pop(id), -1)
            live = live.plus(freed)
        return tally

    def _is_activation(self, id: str) -> bool:
        """What no feed can change is a weight, or is folded into one as the model loads."""
        return bool(id) and self._dependence[id] != Dependence.CONSTANT

    def _cost(self, node: Node, made: list[Dim], repeats: Dim) -> NodeCost:
        macs = multiply_adds(node, self._sizes)
        other: Dim = 0
        if macs is None and node not in _COMPUTES_NOTHING:
            try:
                is_tensor = self._sizes.facts(node.outputs[0]).kind == "tensor"
                other = (
                    self._sizes.elements(node.outputs[0]) if is_tensor and node.outputs[0] else 0
                )
            except (UnknownSizeError, ArithmeticError):
                other = UNKNOWN
        try:
            written = sum(made)
        except ArithmeticError:
            written = UNKNOWN
        return NodeCost(*(_times(dim, repeats) for dim in (macs or 0, other, written)))

    def _count_subgraphs(self, node: Node, repeats: Dim) -> Iterator[Tally]:
        if node.standard_op == "If":
            yield self._count_branch(node, repeats)
            return
        for body in node.bodies.values():
            iterations, assumption = self._iterations(node, body)
            inner = self.count(body, _times(repeats, iterations))
            inner.notes[:0] = filter(None, [assumption])
            yield inner

    def _count_branch(self, node: Node, repeats: Dim) -> Tally:
        if taken := self._sizes.analysis.inference.branches.get(node.id):
            return self.count(node.bodies[taken], repeats)
        tallies = {name: self.count(body, repeats) for name, body in node.bodies.items()}

        def work(name: str) -> list[tuple[bool, int]]:
            # What is unknown may be any size, so it must not lose to what is known.
            sums = map(Amount, zip(*tallies[name].nodes.values(), strict=True))
            return [(not total.is_known, total.at(self.typical)) for total in sums]

        costlier = max(tallies, key=work)
        chosen = tallies[costlier]
        on_values = self._dependence.get(node.input(0)) == Dependence.VALUES
        if on_values:
            chosen.guessed_branches[node.id] = costlier
        # Exporters wrap a Squeeze in an If on its axis's size, which is not worth a note.
        if on_values or any(cost.macs for cost in chosen.nodes.values()):
            chosen.branch_notes.append(
                f"{node.label!r} is counted by its costlier branch, {costlier}."
            )
        return chosen

    def _iterations(self, node: Node, body: Graph) -> tuple[Dim, str | None]:
        """How often a subgraph runs, and what is assumed to say so."""
        sizes, wiring = self._sizes, wiring_of(body)
        if node.is_call:
            return 1, None
        most = sizes.scalar(node.input(0)) if node.standard_op == "Loop" else None
        if most is not None and not (isinstance(most, int) and most >= _ENDLESS):
            conditions = [id for id, at in wiring.controls if at == 1]
            may_stop = any(sizes.scalar(id) != 1 for id in conditions)
            assumption = f"{node.label!r} may stop early. It is counted with all {most} iterations."
            return maximum(most, 0), assumption if may_stop else None
        if node.standard_op == "Scan" and (node.opset or 0) >= 9:
            try:
                axis = wiring.scan_axes("input")[0][0]
                return sizes.shape(wiring.passed[len(wiring.initial)])[axis], None
            except (UnknownSizeError, IndexError, ValueError):
                pass
        length = sizes.facts(node.input(0)).length
        if node.standard_op == "SequenceMap" and length is not None:
            return length, None
        name = next(name for name in _iteration_names() if name not in self.typical)
        self.typical[name] = _TYPICAL_SIZE
        times = sizes.pinned.get(name, of_atom(Symbol(name)))
        return times, f"{name} is how often {node.label!r} runs its subgraph."


def _times(dim: Dim, repeats: Dim) -> Dim:
    try:
        return dim if repeats == 1 else dim * repeats
    except ArithmeticError:
        return UNKNOWN


def _iteration_names() -> Iterator[str]:
    yield "iterations"
    yield from (f"iterations_{number}" for number in range(2, _ENDLESS))
