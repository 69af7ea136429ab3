"""What a model is compared with, whatever kind of reference it came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from onnxscope.comparison.matching.canonical_graph import Structure
from onnxscope.graph import Address
from onnxscope.runtime import Slot
from onnxscope.verification import Array

How = Literal["name", "position", "structure", "value", "scope", "map"]


@dataclass(frozen=True, slots=True)
class Match:
    """A tensor's counterpart in the reference. One that is not `sure` is a guess.

    `clamp` holds the bounds of a Relu or Clip that the model applies only in its next node.
    """

    name: str
    how: How
    sure: bool = True
    clamp: tuple[float, float] | None = None


@dataclass(frozen=True, slots=True)
class Alignment:
    """The reference's value, dequantized, for each of the model's that has a counterpart.

    Where the reference is a graph, `matches` pairs the ids and `theirs` is its structure.
    `unused` names the reference's values that nothing was paired with, and `missing` those of
    them that the model should have had, such as an output.
    """

    pairs: Mapping[Address, tuple[Match, Slot]]
    unused: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    matches: Mapping[str, Match] = field(default_factory=dict)
    theirs: Structure | None = None


class PartialSlot(Slot):
    """A reference that has only some of a tensor's elements. The others repeat the model's."""

    __slots__ = ()

    def covered(self) -> Array:
        raise NotImplementedError


def covered(slot: Slot) -> Array | None:
    return slot.covered() if isinstance(slot, PartialSlot) else None
