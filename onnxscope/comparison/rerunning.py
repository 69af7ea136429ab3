"""Runs the nodes that make a tensor again, on the reference's inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from onnxscope.comparison.quantization import Dequantized, real_slot
from onnxscope.graph import Address, Node, element_type, is_float, numpy_dtype
from onnxscope.graph.analysis import SHAPE_OPS, reachable
from onnxscope.inputs import Value
from onnxscope.runtime import ExecutionError, Run, Slot, may_be_random, run_nodes
from onnxscope.transforms import boundary
from onnxscope.verification import HUGE_FILL


@dataclass(frozen=True, slots=True)
class Anchor:
    """The reference's value for one of the model's tensors, and whether the two differ."""

    slot: Slot
    differs: bool


@dataclass(frozen=True, slots=True)
class Group:
    """The nodes between a tensor and the nearest ones above it that the reference has too.

    `stale` are those of them that read, at any remove, a value that differs in the reference.
    """

    address: Address
    nodes: tuple[Node, ...]
    stale: tuple[Node, ...]
    anchors: dict[str, Anchor]


class Rerunner:
    def __init__(self, run: Run, anchor: Callable[[Address], Anchor | None]) -> None:
        self._run, self._anchor = run, anchor
        self._order = {node: at for at, node in enumerate(run.graph.walk())}

    def can_feed(self, address: Address, slot: Slot) -> bool:
        """A quantizer's output cannot be made from real numbers without repeating its work."""
        if not isinstance(real_slot(self._run, address), Dequantized):
            return True
        if isinstance(slot, Dequantized) and slot.raw.type.dtype == self._run.type(address).dtype:
            return True
        node = self._run.graph.producer(address.id)
        return bool(node and node.op_type.startswith(("QLinear", "QGemm")))

    def group(self, address: Address, most: int | None = None) -> Group | None:
        """None if no node makes the tensor, or if it takes more than `most`."""
        graph = self._run.graph
        last = graph.producer(address.id)
        if last is None:
            return None
        anchors = {}

        def makers(node: Node) -> Iterator[Node]:
            for id in node.reads:
                tensor = graph.tensor(id)
                if tensor.stored is not None or id in anchors:
                    continue
                at = tensor.at(address.iterations)
                anchor, passed = self._anchor(at), tensor
                while anchor is None and passed.bound_to:  # The reference may have no such call.
                    passed = graph.tensor(passed.bound_to)
                    anchor = self._anchor(passed.at(address.iterations))
                if anchor and self.can_feed(at, anchor.slot):
                    anchors[id] = anchor
                    continue
                maker = tensor.producer
                if maker is None or maker.graph is not last.graph:
                    continue
                if at in self._run and (maker in SHAPE_OPS or may_be_random(maker)):
                    continue
                yield maker

        nodes = list(islice(reachable([last], makers), None if most is None else most + 1))
        if most is not None and len(nodes) > most:
            return None
        ordered = sorted(nodes, key=self._order.__getitem__)
        changed, stale = {id for id, anchor in anchors.items() if anchor.differs}, []
        for node in ordered if changed else ():
            left_out = any(Address(id, address.iterations) not in self._run for id in node.outputs)
            if left_out or not changed.isdisjoint(node.reads):
                stale.append(node)
                changed.update(id for id in node.outputs if id not in anchors)
        return Group(address, tuple(ordered), tuple(stale), anchors)

    def value(self, group: Group) -> Value:
        """The tensor as the group makes it from the reference's values. Raises ExecutionError."""
        run, address = self._run, group.address
        slot = real_slot(run, address)
        if not group.stale:
            return slot.read()
        if any(map(may_be_random, group.stale)):
            raise ExecutionError("run", "a random op cannot be run again")
        values = {}
        for tensor in boundary(group.stale, fed=run.given.keys())[0]:
            at, anchor = tensor.at(address.iterations), group.anchors.get(tensor.id)
            if anchor and anchor.differs:
                values[tensor.id] = self._as_the_model_has_it(at, anchor.slot)
            elif at in run:
                values[tensor.id] = run[at]
            else:
                raise ExecutionError("run", f"{tensor.id!r} has no value")
        made = run_nodes(group.stale, values, replace(run.options, optimization="none"))[address.id]
        return slot.decode(made) if isinstance(slot, Dequantized) else made

    def _as_the_model_has_it(self, address: Address, slot: Slot) -> Value:
        own = real_slot(self._run, address)
        if isinstance(own, Dequantized):
            return slot.raw.read() if isinstance(slot, Dequantized) else own.encode(slot.read())
        return converted(slot.read(), own.type.dtype)


def converted(value: Value, dtype: str | None) -> Value:
    """A reference's value in the model's dtype. A mask's huge fill stays finite."""
    wanted = numpy_dtype(element_type(dtype)) if dtype else None
    if not isinstance(value, np.ndarray) or wanted is None or value.dtype.kind in "OUS":
        return value
    if value.dtype == wanted or wanted.hasobject:
        return value
    if dtype == "float16" and is_float(value.dtype.name):
        value = np.where(value <= HUGE_FILL, np.finfo(np.float16).min, value)
    with np.errstate(all="ignore"):
        return value.astype(wanted)
