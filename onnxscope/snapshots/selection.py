"""Chooses the values of a snapshot: by name, around the findings, or to fit a size."""

from collections.abc import Iterable, Iterator, Sequence

from onnxscope.errors import OnnxscopeError
from onnxscope.graph import Address, Graph, Iterations, Tensor
from onnxscope.graph.io import entry_bytes
from onnxscope.runtime import Slot
from onnxscope.runtime.store import StoredSlot, size_of
from onnxscope.snapshots.runs import LeftOutSlot
from onnxscope.snapshots.snapshot import Snapshot, runs_of, slots_of, with_changed_slots
from onnxscope.snapshots.values import known_bytes

Tensors = str | Address | Sequence[str | Address]
_ENTRY_BYTES = 280  # An .npy header, and the zip's two records.
_MOST_BLAMED = 3


def selected(snapshot: Snapshot, tensors: Tensors) -> Snapshot:
    """Keep "all", or those around the "findings", or the named ones. Inputs and outputs stay."""
    if tensors == "all":
        return snapshot
    if not isinstance(tensors, Iterable):
        raise OnnxscopeError(f"tensors takes names, 'all' or 'findings', not {tensors!r}.")
    graph, wanted, whole = snapshot.graph, set(_ends(snapshot)), set[str]()
    for key in [tensors] if isinstance(tensors, str | Address) else tensors:
        if key == "findings" and (isinstance(tensors, str) or not graph.has_tensor("findings")):
            wanted.update(around_findings(snapshot))
        elif isinstance(key, str | Address):
            address = graph.address(key)
            graph.tensor(address.id)  # It explains a wrong name.
            wanted.add(address)
            whole.update(() if address.iterations else [address.id])
        else:
            raise OnnxscopeError(f"tensors takes names, 'all' or 'findings', not {key!r}.")

    def choose(address: Address, slot: Slot) -> Slot:
        if address in wanted or address.id in whole or _is_free(slot, graph):
            return slot
        return LeftOutSlot(str(address), slot.type, "selection")

    return with_changed_slots(snapshot, choose)


def full_bytes(snapshot: Snapshot) -> int:
    """The size of all weights and values, before compression."""
    slots = {id(slot): slot for _, _, slot in slots_of(snapshot)}.values()
    weights = sum(map(entry_bytes, snapshot.graph.all_tensors.values()))
    return weights + sum(_cost(slot, snapshot.graph) for slot in slots)


def fitted(snapshot: Snapshot, room: int) -> tuple[Snapshot, set[Tensor]]:
    """The values and weights that fit `room` bytes.

    First come the values around the findings, the inputs and the outputs; then the findings'
    weights; then the other weights if all of them fit, since only then can the model run.
    """
    graph = snapshot.graph
    at_address: dict[Address, list[Slot]] = {}
    for _, address, slot in slots_of(snapshot):
        at_address.setdefault(address, []).append(slot)
    kept: set[int] = set()
    weights: set[Tensor] = set()

    def take_values(addresses: Iterable[Address]) -> None:
        nonlocal room
        for address in addresses:  # A value and its reference are of use only together.
            slots = {id(slot): slot for slot in at_address.get(address, ()) if id(slot) not in kept}
            if room and (cost := sum(_cost(slot, graph) for slot in slots.values())) <= room:
                room -= cost
                kept.update(slots)

    def take_weights(tensors: Iterable[Tensor]) -> None:
        nonlocal room
        new = {tensor for tensor in tensors if entry_bytes(tensor)} - weights
        if (cost := sum(entry_bytes(tensor) + _ENTRY_BYTES for tensor in new)) <= room:
            room -= cost
            weights.update(new)

    first = [*around_findings(snapshot), *_ends(snapshot)]
    take_values(first)
    for address in first:
        take_weights([graph.tensor(address.id).origin] if graph.has_tensor(address.id) else [])
    take_weights(graph.all_tensors.values())
    take_values(at_address)

    def choose(address: Address, slot: Slot) -> Slot:
        if isinstance(slot, StoredSlot) and _is_free(slot, graph):
            fits = slot.tensor.origin in weights or not entry_bytes(slot.tensor.origin)
        else:
            fits = id(slot) in kept or not slot.available
        return slot if fits else LeftOutSlot(str(address), slot.type, "size")

    return with_changed_slots(snapshot, choose), weights


def around_findings(snapshot: Snapshot) -> Iterator[Address]:
    """The operands of each node at fault, and then the paths that lead to them."""
    graph = snapshot.graph
    for run in runs_of(snapshot):
        for failure in run.failures:
            yield from _operands(
                graph, failure.node.id if failure.node else None, failure.iterations
            )
    for finding in snapshot.findings:
        iterations = tuple(f.iteration for f in finding.frames if f.iteration is not None)
        yield from _operands(graph, finding.node_id, iterations)
        for key in (*(source.id or source.name for source in finding.sources), *finding.path):
            address = graph.address(key)
            if graph.has_tensor(address.id):
                yield graph.tensor(address.id).at(address.iterations or iterations)
    if comparison := snapshot.comparison:
        keys = [found.tensor for found in (comparison.first_divergence, comparison.worst) if found]
        for key in keys + [blame.tensor for blame in comparison.blame[:_MOST_BLAMED]]:
            address = graph.address(key)
            maker = graph.producer(address.id)
            yield address
            yield from _operands(graph, maker.id if maker else None, address.iterations)


def _operands(graph: Graph, id: str | None, iterations: Iterations) -> Iterator[Address]:
    if id is not None and graph.has_node(id):
        node = graph.node(id)
        yield from (graph.tensor(t).at(iterations) for t in (*node.reads, *node.outputs) if t)


def _ends(snapshot: Snapshot) -> Iterator[Address]:
    yield from (Address(name) for run in runs_of(snapshot) for name in run.given)
    yield from (Address(t.id) for t in (*snapshot.graph.inputs, *snapshot.graph.outputs))


def _is_free(slot: Slot, graph: Graph) -> bool:
    """Whether it is left out already, or is part of the model."""
    is_stored = isinstance(slot, StoredSlot) and slot.tensor.graph.index is graph.index
    return is_stored or not slot.available


def _cost(slot: Slot, graph: Graph) -> int:
    if _is_free(slot, graph):
        return 0
    size = known_bytes(slot.type)
    return _ENTRY_BYTES + (size_of(slot.read()) if size is None else size)
