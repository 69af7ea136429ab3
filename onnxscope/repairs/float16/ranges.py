"""The float32 values of a run that float16 cannot hold."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from onnxscope.display import ProgressBar, jsonable
from onnxscope.graph import Address, Graph, Tensor
from onnxscope.graph.analysis import CAST_OPS, MOVE_OPS, op_set, upstream
from onnxscope.inputs import Value
from onnxscope.runtime import Run

LARGEST = float(np.finfo(np.float16).max)
_ROUNDS_TO_ZERO = float(np.finfo(np.float16).smallest_subnormal) / 2
# The operand of each op at which zero gives an infinity.
_POLES = {"Div": 1, "Log": 0, "Reciprocal": 0}
_KEEPS_ZERO = MOVE_OPS | CAST_OPS | op_set("Abs Neg Sqrt")


@dataclass(frozen=True, slots=True, kw_only=True)
class OutOfRange:
    """A tensor with `elements` finite values outside float16's range. `value` is the furthest."""

    tensor: str
    kind: Literal["input", "constant", "computed"]
    node: str | None
    value: float
    elements: int

    def to_dict(self) -> dict[str, Any]:
        return jsonable({name: getattr(self, name) for name in self.__slots__})


@dataclass(slots=True)
class Range:
    """One tensor's values, over all iterations."""

    tensor: Tensor
    peak: float = 0.0
    least: float = _ROUNDS_TO_ZERO
    too_large: int = 0
    too_small: int = 0
    is_finite: bool = True

    def add(self, array: NDArray[Any]) -> None:
        finite, sizes = np.isfinite(array), np.abs(array)
        self.is_finite &= bool(finite.all())
        ends = array.min(where=finite, initial=0), array.max(where=finite, initial=0)
        self.peak = max(self.peak, *map(float, ends), key=abs)
        self.too_large += int(np.count_nonzero(finite & (sizes > LARGEST)))
        tiny = (sizes > 0) & (sizes <= _ROUNDS_TO_ZERO)
        self.too_small += int(np.count_nonzero(tiny))
        self.least = float(sizes.min(where=tiny, initial=self.least))

    def report(self, value: float, elements: int) -> OutOfRange:
        tensor = self.tensor
        is_fed = tensor in tensor.graph.root.inputs
        return OutOfRange(
            tensor=tensor.id,
            kind="constant" if tensor.stored is not None else "input" if is_fed else "computed",
            node=tensor.producer.label if tensor.producer else None,
            value=value,
            elements=elements,
        )


@dataclass(slots=True)
class Ranges:
    """Of every float32 tensor, by id: the stored ones first, and then in running order."""

    graph: Graph
    by_id: dict[str, Range] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run) -> "Ranges":
        graph, ranges = run.graph, cls(run.graph)
        read = (graph.tensor(id) for node in graph.walk() for id in node.reads)
        stored = (Address(tensor.id) for tensor in read if tensor.stored is not None)
        addresses = dict.fromkeys([*stored, *run.slots])
        with ProgressBar("Ranges", len(addresses), enabled=run.options.progress) as bar:
            for address in addresses:
                tensor, kind = graph.tensor(address.id), run.type(address)
                if (kind.element or kind).dtype == "float32" and not tensor.bound_to:
                    for array in _arrays(run[address]):
                        ranges.by_id.setdefault(tensor.id, Range(tensor)).add(array)
                bar.done += 1
        return ranges

    def overflows(self) -> Iterator[OutOfRange]:
        return (r.report(r.peak, r.too_large) for r in self.by_id.values() if r.too_large)

    def underflows(self) -> Iterator[OutOfRange]:
        """Only those that would become a zero to divide by, or to take the logarithm of.

        Constants are left out: the converters keep them from reaching zero.
        """
        poles = (n for n in self.graph.walk() if n.standard_op in _POLES)
        small = {id: r for id, r in self.by_id.items() if r.too_small and r.tensor.stored is None}
        reached = set(
            upstream(
                self.graph,
                [node.input(_POLES[node.op_type]) for node in poles],
                lambda node, at: (
                    self.graph.tensor(node.inputs[at]).origin.id in self.by_id
                    and (node in _KEEPS_ZERO or not small.keys().isdisjoint(node.outputs))
                ),
            )
        )
        return (r.report(r.least, r.too_small) for id, r in small.items() if id in reached)

    def near_misses(self) -> list[Range]:
        """The values that other inputs may take out of range."""
        varying = (r for r in self.by_id.values() if r.tensor.stored is None)
        return [r for r in varying if LARGEST / 2 < abs(r.peak) <= LARGEST]


def _arrays(value: Value) -> list[NDArray[Any]]:
    items = value if isinstance(value, list | tuple) else [value]
    return [item for item in items if isinstance(item, np.ndarray)]
