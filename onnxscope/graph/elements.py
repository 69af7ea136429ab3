"""Nodes and tensors: immutable views of a model's protobuf."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxscope.display import Block, Displayable, Fields, Heading, Span, Text, jsonable
from onnxscope.errors import NotFoundError
from onnxscope.findings import Frame, Location, Source
from onnxscope.graph import scopes
from onnxscope.graph.address import Address, Iterations
from onnxscope.graph.io.weights import MissingWeightError, densify, stored_bytes
from onnxscope.graph.value_types import ValueType, dtype_name, numpy_dtype

if TYPE_CHECKING:
    from onnxscope.graph.graph import Graph

FUNCTION_BODY = "function"
Op = tuple[str | None, str]
Stored = onnx.TensorProto | onnx.SparseTensorProto
FaultKind = Literal["dangling", "cycle", "two_producers", "missing_weight", "recursive_function"]


@dataclass(frozen=True, slots=True)
class Fault:
    """A break in the graph's structure. It keeps `node` from running; None means no node reads it."""

    kind: FaultKind
    message: str
    node: str | None
    tensor: str | None = None
    file: str | None = None  # Of a missing weight.


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node(Displayable):
    """One node of a graph. Get one from `Graph.node` or `Graph.nodes`.

    Attributes:
        id: Its name if that is unique, or else one made from its op type or position.
        inputs: The ids of its input tensors. "" is an optional input that was left out.
        outputs: The ids of its output tensors.
        bodies: Its subgraphs, by attribute name. A call of a local function has one, "function".
        captures: The ids of the outer tensors that its subgraphs read.
        graph: The graph that it is in.

    >>> from onnxscope import example
    >>> node = onnxscope.load(example("cnn.onnx")).node("node_max_pool2d")
    >>> node.op_type, node.inputs
    ('MaxPool', ('pad',))
    """

    id: str
    name: str
    op_type: str
    domain: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    captures: tuple[str, ...]
    bodies: Mapping[str, Graph]
    graph: Graph
    proto: onnx.NodeProto

    def __repr__(self) -> str:
        return f"<Node {self.op_type} {self.id!r}>"

    @property
    def label(self) -> str:
        """The name in the file, or the id if it has none."""
        return self.name or self.id

    @property
    def reads(self) -> tuple[str, ...]:
        """Every tensor that it needs."""
        return tuple(filter(None, self.inputs)) + self.captures

    @property
    def op(self) -> Op:
        """Its domain and op type: the key of every table of ops.

        A call has None for its domain, since a local function may have any op's name.
        """
        return None if self.bodies and self.is_call else self.domain, self.op_type

    @property
    def standard_op(self) -> str:
        """Its op type if ONNX's default domain defines it; "" for any other op, and for a call."""
        return "" if self.domain or (self.bodies and self.is_call) else self.op_type

    @property
    def opset(self) -> int | None:
        """The opset version of its domain. None if the model does not import that domain."""
        return self.graph.opsets.get(self.domain)

    @property
    def is_call(self) -> bool:
        """Whether it calls a function that the model defines."""
        return self.graph.is_local_function(self.proto) and FUNCTION_BODY in self.bodies

    @property
    def is_constant(self) -> bool:
        """Whether it is a Constant node whose value can be read from the file."""
        if self.standard_op != "Constant" or len(self.outputs) != 1:
            return False
        return bool(self.outputs[0]) and self.graph.tensor(self.outputs[0]).stored is not None

    @property
    def attributes(self) -> dict[str, Any]:
        """Its attributes as Python values, except subgraphs. Text is `str`; tensors are arrays."""
        return {
            attribute.name: self._attribute_value(attribute)
            for attribute in self.proto.attribute
            if attribute.type not in (attribute.GRAPH, attribute.GRAPHS, attribute.UNDEFINED)
        }

    @property
    def attribute_names(self) -> list[str]:
        """The names of the attributes in the file. No value is read."""
        return [attribute.name for attribute in self.proto.attribute]

    def has_attributes_of(self, other: Node) -> bool:
        """Internal: whether the file gives both nodes the very same attributes."""
        return self.proto.attribute == other.proto.attribute

    def attribute(self, name: str, default: Any = None) -> Any:
        """Read one attribute.

        Args:
            name: The attribute's name.
            default: What to return if the file does not set it.

        Returns:
            Its value, as in `attributes`.

        >>> node.attribute("ceil_mode", 0)
        """
        found = next((a for a in self.proto.attribute if a.name == name and a.type), None)
        return default if found is None else self._attribute_value(found)

    def input(self, position: int) -> str:
        """Look up an input that may be optional.

        Args:
            position: Its position among the op's inputs, from 0.

        Returns:
            The tensor's id, or "" if the node has no such input.

        >>> node.input(0), node.input(1)
        ('pad', '')
        """
        return self.inputs[position] if position < len(self.inputs) else ""

    @property
    def schema(self) -> onnx.defs.OpSchema | None:
        """ONNX's definition of its op, at the model's opset. None for an op that onnx lacks."""
        return schema_of(self.op_type, self.opset, self.domain)

    @property
    def input_names(self) -> tuple[str, ...]:
        """What the operator calls each input, such as `data` and `indices`."""
        if self.is_call:
            formal = [tensor.name for tensor in self.bodies[FUNCTION_BODY].inputs]
            return _operand_names(formal, len(self.inputs), "input")
        formal = [parameter.name for parameter in self.schema.inputs] if self.schema else []
        return _operand_names(formal, len(self.inputs), "input")

    @property
    def output_names(self) -> tuple[str, ...]:
        """What the operator calls each output, such as `Y` and `Indices`."""
        formal = [parameter.name for parameter in self.schema.outputs] if self.schema else []
        return _operand_names(formal, len(self.outputs), "output")

    @property
    def scope(self) -> tuple[str, ...]:
        """The modules around it, outermost first, from its name or dynamo's metadata."""
        return scopes.scope_of(self.proto)

    @property
    def stack_trace(self) -> tuple[scopes.SourceLine, ...]:
        """The Python stack that made it, where the export recorded one."""
        return scopes.stack_trace_of(self.proto)

    @property
    def source_line(self) -> scopes.SourceLine | None:
        """The line of the model's own code that made it, where the export recorded one."""
        return scopes.own_line(self.stack_trace)

    @property
    def source_excerpt(self) -> scopes.Excerpt | None:
        """Internal: the lines around that line, where TorchScript recorded them."""
        return scopes.recorded_excerpt(self.proto)

    @property
    def doc_entries(self) -> list[tuple[str, str]]:
        """Internal: its doc string, under the name "", and its metadata."""
        return scopes.notes_of(self.proto)

    @property
    def outputs_in_file(self) -> tuple[str, ...]:
        """Internal: its outputs' names in the file, which a cut keeps although ids may change."""
        return tuple(self.proto.output)

    def frames(self, iterations: Iterations = ()) -> tuple[Frame, ...]:
        """Internal: the nodes around it, outermost first, with the iteration of each loop."""
        owner, depth = self.graph.owner, self.graph.loop_depth
        if owner is None:
            return ()
        repeats = depth > owner.graph.loop_depth and depth <= len(iterations)
        frame = Frame(owner.label, iterations[depth - 1] if repeats else None, owner.id)
        return (*owner.frames(iterations), frame)

    def place(self, iterations: Iterations = ()) -> dict[str, Any]:
        """Internal: the fields of a Finding that say where it shows."""
        return {
            "node": self.label,
            "op_type": self.op_type,
            "node_id": self.id,
            "frames": self.frames(iterations),
            "module": ".".join(self.scope) or None,
            "location": self._location(),
        }

    def _location(self) -> Location | None:
        """A node in a function or a subgraph may have no line of its own, but its owner has."""
        owner = self.graph.owner
        return scopes.location_of(self.stack_trace) or (owner._location() if owner else None)

    def as_source(self, note: str | None = None) -> Source:
        """Internal: the node as the source of a finding."""
        return Source("node", self.label, note=note, id=None if self.id == self.label else self.id)

    def describe(self) -> Sequence[Block]:
        operands = zip(
            self.input_names + self.output_names, self.inputs + self.outputs, strict=True
        )
        rows: list[tuple[str, Text]] = [
            (role, [Span(id, "name"), f"  {self.graph.tensor(id).declared or ''}"])
            for role, id in operands
            if id
        ]
        rows += [(name, f"{value}"[:200]) for name, value in self.attributes.items()]
        rows += [("line", str(self.source_line))] if self.source_line else []
        return [Heading([f"{self.op_type} ", Span(self.id, "name")]), Fields(rows)]

    def to_dict(self) -> dict[str, Any]:
        fields = ("id", "name", "op_type", "domain", "inputs", "outputs", "captures", "scope")
        return jsonable({field: getattr(self, field) for field in fields})

    def _attribute_value(self, attribute: onnx.AttributeProto) -> Any:
        def plain(value: Any) -> Any:
            if isinstance(value, bytes):
                return value.decode(errors="backslashreplace")
            if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
                return _read_stored(self.graph, value, f"{self.id}.{attribute.name}")
            return ValueType.from_proto(value) if isinstance(value, onnx.TypeProto) else value

        if attribute.ref_attr_name:
            return None
        value = onnx.helper.get_attribute_value(attribute)
        return tuple(map(plain, value)) if isinstance(value, list) else plain(value)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Tensor:
    """One named value of a graph. Get one from `Graph.tensor`. Its `kind` says where it comes from.

    input        fed by the user, or in a subgraph by the node that owns it
    initializer  stored in the file; `graph.defaults` lists those that a feed may replace
    constant     the output of a Constant node
    computed     the output of any other node
    missing      read, but never made

    A function's input is `bound_to` the id of its argument at this call site.

    >>> from onnxscope import example
    >>> tensor = onnxscope.load(example("cnn.onnx")).tensor("0.0.weight")
    >>> tensor.kind, tensor.declared.dtype
    ('initializer', 'float32')
    """

    id: str
    name: str
    kind: Literal["input", "initializer", "constant", "computed", "missing"]
    graph: Graph
    stored: Stored | None = None
    bound_to: str | None = None

    def __repr__(self) -> str:
        return f"<Tensor {self.id!r} {self.kind}{f' {self.declared}' if self.declared else ''}>"

    @property
    def producer(self) -> Node | None:
        """The node that makes it. None for an input or an initializer."""
        return self.graph.producer(self.id)

    @property
    def consumers(self) -> tuple[Node, ...]:
        """The nodes that take it as an input."""
        return self.graph.consumers(self.id)

    @property
    def declared(self) -> ValueType | None:
        """Its type as the file gives it. Only that of a stored tensor is sure to be true."""
        stored = self.stored
        if stored is None:
            return self.graph.declarations.get(self.name)
        element = (
            stored.data_type if isinstance(stored, onnx.TensorProto) else stored.values.data_type
        )
        return ValueType(dtype_name(numpy_dtype(element)), tuple(stored.dims))

    @property
    def stored_shape(self) -> tuple[int, ...] | None:
        """The shape of its value in the file; None if the file holds none."""
        return None if self.stored is None else tuple(self.stored.dims)

    @property
    def stored_bytes(self) -> int:
        """The size of its value in the file, without a sparse tensor's indices."""
        stored = (
            self.stored.values if isinstance(self.stored, onnx.SparseTensorProto) else self.stored
        )
        return 0 if stored is None else stored_bytes(stored)

    @property
    def is_sparse(self) -> bool:
        """Whether the file stores it as a sparse tensor."""
        return isinstance(self.stored, onnx.SparseTensorProto)

    @property
    def origin(self) -> Tensor:
        """Itself; or for a function's input, the tensor that was passed in."""
        return self.graph.tensor(self.bound_to).origin if self.bound_to else self

    def value(self) -> NDArray[Any]:
        """Read an initializer or a constant from the file. Other tensors need a run.

        Returns:
            A read-only array, which is read anew on each call.

        >>> tensor.value().ndim
        4
        """
        origin = self.origin
        if origin.stored is None:
            raise NotFoundError(f"{self.id!r} is not stored in the model: run it to get a value.")
        return _read_stored(self.graph, origin.stored, origin.id)

    def at(self, iterations: Iterations) -> Address:
        """Internal: its address, as seen from a node that runs in these iterations."""
        return Address(self.id, iterations[: self.graph.loop_depth])

    def to_dict(self) -> dict[str, Any]:
        """Convert it to plain data.

        Returns:
            Its id, name, role and declared type, ready for JSON.

        >>> tensor.to_dict()["role"]
        'initializer'
        """
        declared = self.declared or ValueType()
        return {"id": self.id, "name": self.name, "role": self.kind, **declared.to_dict()}


def _read_stored(graph: Graph, stored: Stored, id: str) -> NDArray[np.generic]:
    try:
        if isinstance(stored, onnx.TensorProto):
            return graph.weights.read(stored)
        return densify(graph.weights, stored)
    except MissingWeightError as error:
        raise MissingWeightError(f"{id!r} cannot be read: {error}", id) from None


@cache
def schema_of(op_type: str, opset: int | None, domain: str) -> onnx.defs.OpSchema | None:
    try:
        return onnx.defs.get_schema(op_type, min(opset or 0, 2**31 - 1), domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def _operand_names(formal: list[str], number: int, word: str) -> tuple[str, ...]:
    if number <= len(formal):
        return tuple(formal[:number])
    *fixed, variadic = formal or [word]
    return (*fixed, *(f"{variadic}[{i}]" for i in range(number - len(fixed))))
