"""Where the size of an axis came from."""

from onnxscope.findings import Source
from onnxscope.provenance.result import Hop
from onnxscope.provenance.steps import Extent, Values


def follow_extent(values: Values, extent: Extent) -> tuple[list[Hop], list[Source]]:
    graph = values.run.graph
    tensor = graph.tensor(extent.address.id)
    size = values.of(extent)
    hop = Hop(extent.address, None, size, tensor.producer, extent.axis)
    if tensor.producer:
        return [hop], [tensor.producer.as_source()]
    return [hop], [Source("input_dim", tensor.name, axis=extent.axis, value=size)]
