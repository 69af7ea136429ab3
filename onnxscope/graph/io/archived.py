"""A model inside an archive: each large stored tensor is an entry of its own, or is left out."""

from collections.abc import Callable, Collection, Mapping

import onnx
from google.protobuf.message import DecodeError

from onnxscope.errors import ModelError
from onnxscope.graph.elements import Tensor
from onnxscope.graph.graph import Graph
from onnxscope.graph.indexing import index_model
from onnxscope.graph.io.files import ByteSource
from onnxscope.graph.io.text_fields import names_are_text
from onnxscope.graph.io.weights import (
    EXTERNAL,
    MissingWeightError,
    Weights,
    location_of,
    stored_bytes,
)
from onnxscope.graph.protos import tensors_of_model

LEFT_OUT = "left-out"
SMALLEST_ENTRY_BYTES = 1024
_MISSING = "missing/"


class ArchivedWeights(Weights):
    """Every location names an entry of the archive, so none can lead to a file."""

    def __init__(self, entries: Mapping[str, ByteSource]) -> None:
        super().__init__(None, None)
        self._entries = entries

    def check(self, proto: onnx.TensorProto) -> str | None:
        """Leaving a weight out is no fault of the model."""
        return None if is_emptied(proto) else super().check(proto)

    def _locate(self, proto: onnx.TensorProto) -> tuple[ByteSource, int, int]:
        location = location_of(proto)
        if location == LEFT_OUT:
            raise MissingWeightError("it was left out of the snapshot")
        if location not in self._entries:
            name = str(location).removeprefix(_MISSING)
            raise MissingWeightError(f"its external data file {name!r} is missing")
        return self._entries[location], 0, self._entries[location].size


def archive_model(
    graph: Graph, add_entry: Callable[[memoryview], str], only: Collection[Tensor] | None = None
) -> bytes:
    """Hand each large tensor to `add_entry`, which names it, and return the model without them.

    With `only`, the other large tensors are left out.
    """
    model = onnx.ModelProto()
    model.CopyFrom(graph.index.proto)
    kept = None if only is None else {id(tensor.stored) for tensor in only}
    pairs = zip(tensors_of_model(graph.index.proto), tensors_of_model(model), strict=True)
    for original, proto in pairs:
        is_external = proto.data_location == EXTERNAL
        if is_emptied(proto):
            continue
        if is_external and graph.weights.check(proto):
            _refer(proto, _MISSING + str(location_of(proto)).removeprefix(_MISSING))
        elif stored_bytes(proto) < SMALLEST_ENTRY_BYTES:
            graph.weights.inline(proto)
        elif kept is not None and id(original) not in kept:
            leave_out(proto)
        elif is_external:
            _refer(proto, add_entry(graph.weights.read_bytes(proto).data))
        elif proto.HasField("raw_data"):
            _refer(proto, add_entry(memoryview(proto.raw_data)))
    return model.SerializeToString()


def open_archived(data: bytes, entries: Mapping[str, ByteSource], name: str) -> Graph:
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise ModelError("its model is no ONNX model") from None
    if not model.HasField("graph") or not names_are_text(data):
        raise ModelError("its model has no graph, or a name that is not text")
    for proto in tensors_of_model(model):
        location = location_of(proto) if proto.data_location == EXTERNAL else LEFT_OUT
        if location != LEFT_OUT and location not in entries and location[:8] != _MISSING:
            raise ModelError(f"its model keeps a weight at {location!r}, which is no entry of it")
    return index_model(model, ArchivedWeights(entries), None, name)


def leave_out(proto: onnx.TensorProto) -> None:
    """Keep a tensor's name, dtype and shape, and nothing else."""
    proto.CopyFrom(onnx.TensorProto(name=proto.name, dims=proto.dims, data_type=proto.data_type))
    _refer(proto, LEFT_OUT)


def is_left_out(tensor: Tensor) -> bool:
    stored = tensor.origin.stored
    if stored is None:
        return False
    return is_emptied(stored if isinstance(stored, onnx.TensorProto) else stored.values)


def entry_bytes(tensor: Tensor) -> int:
    """What a stored tensor adds to an archive, beyond the model's own entry."""
    stored = tensor.stored
    if not isinstance(stored, onnx.TensorProto) or is_emptied(stored):
        return 0
    size = stored_bytes(stored)
    return size if size >= SMALLEST_ENTRY_BYTES else 0


def same_model(one: Graph, other: Graph) -> bool:
    """Whether two graphs have the same structure and weights, wherever they were loaded from."""
    if one.index is other.index:
        return True
    if one.index.proto != other.index.proto:
        return False
    # Equal protobufs may still refer to different weights.
    external = (p for p in tensors_of_model(one.index.proto) if p.data_location == EXTERNAL)
    return all(is_emptied(p) or one.weights.same_bytes(other.weights, p) for p in external)


def is_emptied(proto: onnx.TensorProto) -> bool:
    return proto.data_location == EXTERNAL and location_of(proto) == LEFT_OUT


def _refer(proto: onnx.TensorProto, location: str) -> None:
    proto.ClearField("raw_data")
    proto.ClearField("external_data")
    proto.data_location = EXTERNAL
    proto.external_data.add(key="location", value=location)
