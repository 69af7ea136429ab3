"""What a provenance rule sees, and what it answers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from onnxscope.graph import Address, Iterations, Node, Op
from onnxscope.graph.analysis import OpSet, op_set
from onnxscope.runtime import Run

Index = tuple[int, ...]
_CACHED_VALUES = 16


class Element(NamedTuple):
    address: Address
    index: Index  # type: ignore[assignment]


class Extent(NamedTuple):
    """The size of one axis of a tensor."""

    address: Address
    axis: int


Lead = Element | Extent


class Values:
    """A Run's arrays. A trace reads each several times, and a read may be a replay."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.array: Callable[[Address], Any] = lru_cache(_CACHED_VALUES)(run.__getitem__)

    def shape(self, address: Address) -> Index:
        type = self.run.type(address)
        shape = (type.element or type).shape if type.kind == "optional" else type.shape
        return tuple(size for size in shape or () if isinstance(size, int))

    def of(self, lead: Lead) -> Any:
        """The element, or the size, as a Python value."""
        if isinstance(lead, Extent):
            return self.shape(lead.address)[lead.axis]
        value = self.array(lead.address)
        if isinstance(value, list):
            return value[lead.index[0]].item(*lead.index[1:])
        return value.item(*lead.index)


@dataclass(frozen=True, slots=True)
class Operand:
    address: Address
    values: Values

    @property
    def shape(self) -> Index:
        return self.values.shape(self.address)

    @property
    def array(self) -> NDArray[Any]:
        return self.values.array(self.address)

    def at(self, index: Sequence[Any]) -> Element:
        return Element(self.address, tuple(map(int, index)))

    def at_flat(self, position: Any) -> Element:
        return self.at(np.unravel_index(position, self.shape))

    def broadcast_to(self, index: Index) -> Element:
        """The element that broadcasting puts at this index of a result."""
        shape = self.shape
        trailing = index[len(index) - len(shape) :]
        return self.at([0 if size == 1 else i for size, i in zip(shape, trailing, strict=True)])

    def extent(self, axis: int) -> Extent:
        return Extent(self.address, axis % len(self.shape))


@dataclass(frozen=True, slots=True)
class Step:
    """One execution of a node, seen from the output at `position`."""

    node: Node
    iterations: Iterations
    position: int
    values: Values

    @property
    def result(self) -> Operand:
        return self.operand(self.node.outputs[self.position])

    @property
    def data(self) -> Operand:
        return self.operand(self.node.inputs[0])

    @property
    def inputs(self) -> list[Operand]:
        return [self.operand(id) for id in self.node.inputs if id]

    def input(self, position: int) -> Operand:
        return self.operand(self.node.inputs[position])

    def operand(self, id: str) -> Operand:
        return Operand(self.node.graph.tensor(id).at(self.iterations), self.values)

    def axis(self, default: int, rank: int | None = None) -> int:
        return self.node.attribute("axis", default) % (rank or len(self.data.shape))

    def integers(self, position: int, attribute: str) -> list[int] | None:
        """An operand that older opsets had as an attribute."""
        if self.node.input(position):
            return self.input(position).array.ravel().tolist()
        given = self.node.attribute(attribute)
        return None if given is None else list(given)


# A rule lists what made one output element, the likeliest first. None at all ends the trail.
Rule = Callable[[Step, Index], Sequence[Lead]]


class RuleTable(dict[Op, Rule]):
    def register(self, *families: OpSet | str) -> Callable[[Rule], Rule]:
        """Register a rule for sets of ops. A string names ops of the default domain."""

        def add(rule: Rule) -> Rule:
            for family in families:
                ops = (op_set(family) if isinstance(family, str) else family).ops
                self.update(dict.fromkeys(ops, rule))
            return rule

        return add


element_rules = RuleTable()


def replaced(index: Sequence[Any], axis: int, *values: Any) -> tuple[Any, ...]:
    return (*index[:axis], *values, *index[axis + 1 :])


def non_finite_among(step: Step, elements: Sequence[Element]) -> list[Element]:
    return [element for element in elements if not math.isfinite(step.values.of(element))]


def magnitudes(array: NDArray[Any]) -> NDArray[np.float64]:
    """Absolute values, in which NaN is larger than infinity."""
    size = np.abs(array.astype(np.float64))
    largest = np.finfo(np.float64).max
    return np.nan_to_num(size, nan=np.inf, posinf=largest)
