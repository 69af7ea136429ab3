"""What an input's name promises, and what the graph does with it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from onnxscope.graph import Graph, Node, Tensor
from onnxscope.graph.analysis.ops import CAST_OPS, CONVERSION_OPS, MOVE_OPS, operand_role
from onnxscope.graph.analysis.traversal import final_uses

_KEEP_VALUES = MOVE_OPS | CAST_OPS
_MOST_CONVERSIONS = 3
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# Words that stand for the same thing in the names of inputs and of tables.
_ROLES = {
    "mask": {"mask", "masks"},
    "type": {"type", "types", "segment", "segments", "seg"},
    "position": {"position", "positions", "pos", "wpe"},
    "length": {"length", "lengths", "len", "lens", "seqlens"},
    "speaker": {"speaker", "sid", "spk"},
    "token": {"word", "words", "wte", "vocab", "tokens", "tok"},
}


@dataclass(frozen=True, slots=True)
class Lookup:
    """A Gather that indexes a stored table of this many rows."""

    node: Node
    table: Tensor
    rows: int

    @property
    def role(self) -> str | None:
        return role_of(self.table.name) or role_of(self.node.name)


def words_of(name: str) -> list[str]:
    """A name's words and numbers, in lower case, whether it is in snake case or camel case."""
    return [word.lower() for word in _WORDS.findall(name)]


def role_of(name: str) -> str | None:
    """One of mask, type, position, length, speaker and token; or None if the name does not say."""
    words = set(words_of(name))
    named = next((role for role, signs in _ROLES.items() if words & signs), None)
    return named or ("token" if {"input", "ids"} <= words or {"token", "ids"} <= words else None)


def lookup_of(node: Node, index_shape: Sequence[object] | None = None) -> Lookup | None:
    """A GatherND is one too, if the shape of its indices shows that it picks whole rows."""
    picks_rows = node.standard_op == "GatherND" and not node.attribute("batch_dims", 0)
    picks_rows &= tuple(index_shape or ())[-1:] == (1,)
    if not (node.standard_op == "Gather" or picks_rows) or not node.input(0):
        return None
    table = node.graph.tensor(node.inputs[0]).origin
    for _ in range(_MOST_CONVERSIONS):
        maker = table.producer
        if maker and maker in CONVERSION_OPS and maker.input(0):
            table = node.graph.tensor(maker.inputs[0]).origin
    dims, axis = table.stored.dims if table.stored is not None else (), node.attribute("axis", 0)
    return Lookup(node, table, dims[axis]) if -len(dims) <= axis < len(dims) else None


def lookups_by(graph: Graph, id: str) -> list[Lookup]:
    """The tables that a tensor's own values index, unchanged."""

    def keeps_values(node: Node, position: int) -> bool:
        return node in _KEEP_VALUES and operand_role(node, position) == "data"

    indexed = (node for node, position in final_uses(graph, id, keeps_values) if position == 1)
    return list(filter(None, map(lookup_of, indexed)))


def belongs_to(lookup: Lookup, name: str) -> bool | None:
    """Whether an input of this name is meant for that table; None if the names do not say."""
    role = role_of(name)
    if role == "mask":
        return False if lookup.role not in (None, "mask") else None
    return role == lookup.role if role and lookup.role else None
