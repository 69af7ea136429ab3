"""Where the size of an axis came from: dim provenance, on the sizes that a run observed."""

from collections.abc import Iterable, Sequence

from onnxscope.findings import Source
from onnxscope.graph import Iterations
from onnxscope.provenance.result import Hop
from onnxscope.provenance.steps import Extent, Values
from onnxscope.runtime import Run
from onnxscope.shapes import DimOrigin, DimTrace, source_of, trace_dims


class Extents:
    """The history of every dim of one run, worked out when first asked for."""

    def __init__(self, values: Values) -> None:
        self._values, self._run = values, values.run
        self._traces: dict[Iterations, DimTrace] = {}

    def at(self, iterations: Iterations) -> DimTrace:
        if iterations not in self._traces:
            run = self._run
            feeds = {name: slot.read() for name, slot in run.given.items() if slot.available}
            self._traces[iterations] = trace_dims(
                run.graph, feeds, observed=lambda id: self._shape(id, iterations)
            )
        return self._traces[iterations]

    def follow(self, extent: Extent) -> tuple[list[Hop], list[Source]]:
        """The hops from where a size was born to this axis, and its sources, the likeliest first."""
        graph, (id, iterations) = self._run.graph, extent.address
        tensor, size = graph.tensor(id), self._values.of(extent)
        own = Hop(extent.address, None, size, tensor.producer, extent.axis)
        if tensor.stored is not None:  # No need to infer the whole model for a table's length.
            origins = [DimOrigin("weight", id, extent.axis, None, None, size, (id,))]
        else:
            origins = likeliest_first(self._run, self.at(iterations).origins(id, extent.axis))
        if not origins:
            node = tensor.producer or tensor.graph.owner
            return [own], [
                node.as_source() if node else Source("input_dim", id, axis=extent.axis, value=size)
            ]
        first, sources = origins[0], [source_of(graph, origin) for origin in origins]
        if first.tensor == id or not isinstance(first.value, int):
            return [own], sources
        born = graph.tensor(first.tensor)
        return [
            Hop(born.at(iterations), first.index, int(first.value), born.producer, first.axis),
            own,
        ], sources

    def _shape(self, id: str, iterations: Iterations) -> Sequence[int] | None:
        address = self._run.graph.tensor(id).at(iterations)
        slot = self._run.slots.get(address)
        return self._values.shape(address) if slot and slot.type.kind == "tensor" else None


def is_dynamic_input(run: Run, origin: DimOrigin) -> bool:
    declared = run.graph.tensor(origin.tensor).declared
    if origin.kind != "input" or origin.axis is None:
        return False
    return not (declared and declared.shape and isinstance(declared.shape[origin.axis], int))


def likeliest_first(run: Run, origins: Iterable[DimOrigin]) -> list[DimOrigin]:
    """What differs from run to run comes before what the model fixes. Each place is listed once."""
    first: dict[object, DimOrigin] = {}
    for origin in origins:
        first.setdefault((origin.tensor, origin.axis), origin)

    def rank(origin: DimOrigin) -> int:
        if origin.kind in ("data", "input_value"):
            return 0
        return 1 if is_dynamic_input(run, origin) else 3 if origin.kind == "attribute" else 2

    return sorted(first.values(), key=rank)
