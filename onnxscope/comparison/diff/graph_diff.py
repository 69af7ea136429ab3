"""The nodes that were added, removed, changed or fused between two graphs."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from onnxscope.comparison.diff.node_comparison import attribute_differences, is_same_value
from onnxscope.comparison.diff.node_pairing import Pairing
from onnxscope.comparison.matching.alignment import pair_ends
from onnxscope.graph import Graph, Node, Tensor
from onnxscope.graph.analysis import CAST_OPS, LAYOUT_OPS, Dependence, dependence_of, reachable
from onnxscope.graph.io import MissingWeightError

_MOST_LISTED = 8


@dataclass(frozen=True, slots=True)
class Replacement:
    """The `new` nodes do the work of the `old` ones. `lead` is the one that names the group."""

    lead: Node
    new: tuple[Node, ...]
    old: tuple[Node, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class GraphDiff:
    """`pairs` maps each node of `new` to its counterpart in `old`; `changed` says how some differ.

    `folded` are the removed nodes that only computed constants or sizes. `ends` says how the
    inputs and outputs differ. Constant nodes count as their readers' weights.
    """

    new: Graph
    old: Graph
    pairs: Mapping[Node, Node]
    added: tuple[Node, ...]
    removed: tuple[Node, ...]
    changed: Mapping[Node, tuple[str, ...]]
    replacements: tuple[Replacement, ...]
    folded: frozenset[Node]
    ends: tuple[str, ...]


def diff_graphs(
    new: Graph, old: Graph, *, optimized: bool = False, format_values: bool = True
) -> GraphDiff:
    """With `optimized`, onnxruntime made `new` from `old`, and so kept its tensors' names."""
    pairing = Pairing(new, old, share_names=optimized)
    paired = set(pairing.nodes.values())
    added = [n for n in new.walk() if not n.is_constant and n not in pairing.nodes]
    removed = [n for n in old.walk() if not n.is_constant and n not in paired]
    writer = _ChangeWriter(pairing, optimized, format_values)
    changes = (
        (n, tuple(writer.changes(n, pairing.nodes[n]))) for n in new.walk() if n in pairing.nodes
    )
    levels = dependence_of(old)
    folded = {n for n in removed if all(levels[id] < Dependence.VALUES for id in n.outputs if id)}
    matches = _matches(new, old, pairing, optimized)
    return GraphDiff(
        new=new,
        old=old,
        pairs=pairing.nodes,
        added=tuple(added),
        removed=tuple(removed),
        changed={node: texts for node, texts in changes if texts},
        replacements=tuple(_replacements(added, set(removed) - folded, matches, old)),
        folded=frozenset(folded),
        ends=tuple(_interface_changes(new, old)),
    )


class _ChangeWriter:
    def __init__(self, pairing: Pairing, optimized: bool, format_values: bool) -> None:
        self._pairing, self._tensors = pairing, pairing.tensors
        self._optimized, self._format_values = optimized, format_values
        self._kept = set(pairing.tensors.values())
        self._weights: dict[tuple[Tensor, Tensor], str | None] = {}

    def changes(self, node: Node, other: Node) -> Iterator[str]:
        if (node.domain, node.op_type) != (other.domain, other.op_type):
            yield f"the op is {node.op_type}, and was {other.op_type}"
            return
        for difference in attribute_differences(node, other):
            yield self._differs(*difference)
        roles = max(node.input_names, other.input_names, key=len)
        for role, (id, other_id) in zip(roles, self._pairing.operands(node, other), strict=True):
            if id and other_id:
                if text := self._operand(role, node.graph.tensor(id), other.graph.tensor(other_id)):
                    yield text
            elif id or other_id:
                yield f"{role} is {'new' if id else 'gone'}"

    def _operand(self, role: str, ours: Tensor, theirs: Tensor) -> str | None:
        match ours.stored is not None, theirs.stored is not None:
            case True, True:
                if (ours, theirs) not in self._weights:
                    self._weights[ours, theirs] = self._weight(ours, theirs)
                return self._weights[ours, theirs]
            case True, False:
                return f"{role} is a constant, and was computed"
            case False, True:
                return f"{role} is computed, and was a constant"
        # A new or removed node above it is a change of that node. Merged duplicates are none.
        is_rewired = ours.id in self._tensors and theirs.id in self._kept and not self._optimized
        if is_rewired and self._tensors[ours.id] != theirs.id:
            return f"{role} is {ours.name}, and was {theirs.name}"
        return None

    def _weight(self, ours: Tensor, theirs: Tensor) -> str | None:
        if ours.declared != theirs.declared and not _is_small(ours, theirs):
            return f"{ours.name} is {ours.declared}, and was {theirs.declared}"
        try:
            values = ours.value(), theirs.value()
        except MissingWeightError:
            return None
        if is_same_value(*values):
            return None
        if values[0].dtype != values[1].dtype:
            return f"{ours.name} is {ours.declared}, and was {theirs.declared}"
        return self._differs(ours.name, *values)

    def _differs(self, name: str, *values: object) -> str:
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        if (arrays and not self._format_values) or any(np.size(v) > _MOST_LISTED for v in values):  # type: ignore[arg-type]
            return f"{name} has other values"
        ours, theirs = ("unset" if v is None else np.asarray(v).tolist() for v in values)
        return f"{name} is {ours}, and was {theirs}"


def _is_small(*tensors: Tensor) -> bool:
    return all(np.prod(t.stored_shape or ()) <= _MOST_LISTED for t in tensors)


def _matches(new: Graph, old: Graph, pairing: Pairing, optimized: bool) -> dict[str, str]:
    """For the tensors of `new`, those of `old` that stand in the same place."""
    matches = {id: matched.name for id, matched in pair_ends(new.outputs, old.outputs).items()}
    for node, other in pairing.nodes.items():
        matches |= {a: b for a, b in pairing.operands(node, other) if a and b}
    shared = new.producers.keys() & old.producers.keys()
    if optimized or all(matches.get(id, id) == id for id in shared & pairing.tensors.keys()):
        matches |= {id: id for id in shared}
    for node in new.walk() if optimized else ():
        # The layout optimizer renames tensors, but names each node after the one that it makes.
        if (made := node.name.removesuffix("_nchwc")) != node.name and old.has_tensor(made):
            matches[node.outputs[0]] = made
    return pairing.tensors | matches


def _replacements(
    added: Sequence[Node], removed: set[Node], matches: Mapping[str, str], old: Graph
) -> Iterator[Replacement]:
    """From each tensor that both graphs have, upwards on both sides to the next such tensors."""
    unclaimed, kept = set(added), set(matches.values())
    order = {node: at for nodes in (added, old.walk()) for at, node in enumerate(nodes)}

    def above(starts: Iterable[Node | None], free: set[Node], stops: Container[str]) -> list[Node]:
        def makers(node: Node) -> list[Node]:
            found = (node.graph.producer(id) for id in node.reads if id not in stops)
            return [maker for maker in found if maker in free]

        found = list(reachable([node for node in starts if node in free], makers))
        free.difference_update(found)
        return sorted(found, key=order.__getitem__)

    for node in added:
        counterparts = (old.producer(matches[id]) for id in node.outputs if id in matches)
        if was := above(counterparts, removed, kept):
            now = above([node], unclaimed, matches) or [node]
            workers = [n for n in now if n not in LAYOUT_OPS | CAST_OPS] or now
            lead = max(workers, key=lambda n: (bool(n.domain), len(n.inputs)))
            yield Replacement(lead, tuple(now), tuple(was))


def _interface_changes(new: Graph, old: Graph) -> Iterator[str]:
    for word, ours, theirs in (
        ("input", new.inputs, old.inputs),
        ("output", new.outputs, old.outputs),
    ):
        before = {tensor.name: tensor.declared for tensor in theirs}
        for tensor in ours:
            if tensor.name not in before:
                yield f"the {word} {tensor.name} is new"
            elif tensor.declared != before[tensor.name]:
                yield f"{tensor.name} is {tensor.declared}, and was {before[tensor.name]}"
        names = [tensor.name for tensor in ours]
        yield from (f"the {word} {name} is gone" for name in before if name not in names)
        if names != list(before) and set(names) == set(before):
            yield f"the {word}s are in the order {', '.join(names)}"
