"""The index of one graph: the model's own, a body, or a function at one call site."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import onnx

from onnxscope.display import Block, Displayable, Fields, Heading, Span, Text, count, join_words
from onnxscope.errors import NotFoundError, did_you_mean
from onnxscope.findings import SCHEMA
from onnxscope.graph.address import Address
from onnxscope.graph.elements import Fault, Node, Tensor
from onnxscope.graph.io.weights import Weights
from onnxscope.graph.value_types import ValueType

if TYPE_CHECKING:
    import networkx

FunctionKey = tuple[str, str, str]
_MOST_SHOWN = 12


@dataclass(eq=False)
class ModelIndex:
    """What all the graphs of one model share. Only the indexer writes to it."""

    proto: onnx.ModelProto  # Its large tensors are references: see wire.py.
    weights: Weights
    path: Path | None
    name: str
    functions: dict[FunctionKey, onnx.FunctionProto]
    nodes: dict[str, Node] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)
    producers: dict[str, Node] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)

    @cached_property
    def consumers(self) -> dict[str, tuple[Node, ...]]:
        found: dict[str, dict[Node, None]] = {}
        for node in self.nodes.values():
            for id in node.inputs:
                found.setdefault(id, {})[node] = None
        return {id: tuple(nodes) for id, nodes in found.items()}

    @cached_property
    def stored_bytes(self) -> int:
        return sum(t.stored_bytes for t in self.tensors.values() if t.stored is not None)


class Graph(Displayable):
    """An ONNX graph, indexed once and immutable. Get one from `onnxscope.load`.

    `nodes` are this graph's own, in an order in which they can run; `walk()` also enters bodies
    and functions. `node(id)` and `tensor(id)` find any of the model's, at any depth.

    `inputs` must be fed. `defaults` are the initializers that a feed may replace. A body has a
    `parent`, the node that is its `owner`, and the outer tensors that it `captures`.

    >>> graph = onnxscope.load("model.onnx")
    >>> [node.id for node in graph.consumers("input_ids")]
    """

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    defaults: tuple[Tensor, ...]
    initializers: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    captures: tuple[str, ...]
    tensors: Mapping[str, Tensor]
    opsets: Mapping[str, int]
    parent: "Graph | None"
    loop_depth: int
    index: ModelIndex
    proto: onnx.GraphProto | onnx.FunctionProto
    owner_id: str | None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A Graph is immutable: cannot set {name!r}.")

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {count(len(self.nodes), 'node')}>"

    @property
    def name(self) -> str:
        """The file's name; or for a body, its own."""
        return self.index.name if self.parent is None else self.proto.name

    @property
    def path(self) -> Path | None:
        return self.index.path

    @property
    def ir_version(self) -> int:
        return self.index.proto.ir_version

    @property
    def exporter(self) -> str:
        return f"{self.index.proto.producer_name} {self.index.proto.producer_version}".strip()

    @property
    def metadata(self) -> Mapping[str, str]:
        """The model's `metadata_props`, by key."""
        return MappingProxyType({e.key: e.value for e in self.index.proto.metadata_props})

    @property
    def weights(self) -> Weights:
        return self.index.weights

    @property
    def stored_bytes(self) -> int:
        """The size of all the model's initializers and constants, at any depth."""
        return self.index.stored_bytes

    @property
    def owner(self) -> Node | None:
        return None if self.owner_id is None else self.index.nodes[self.owner_id]

    @property
    def root(self) -> "Graph":
        return self if self.parent is None else self.parent.root

    @property
    def all_nodes(self) -> Mapping[str, Node]:
        """The whole model's nodes by id, those in subgraphs and functions too."""
        return MappingProxyType(self.index.nodes)

    @property
    def all_tensors(self) -> Mapping[str, Tensor]:
        """The whole model's tensors by id. `tensors` has only this graph's own."""
        return MappingProxyType(self.index.tensors)

    @property
    def producers(self) -> Mapping[str, Node]:
        """For each tensor of the whole model that a node makes, that node."""
        return MappingProxyType(self.index.producers)

    @property
    def faults(self) -> tuple[Fault, ...]:
        """The breaks in the whole model's structure."""
        return tuple(self.index.faults)

    @cached_property
    def declarations(self) -> Mapping[str, ValueType]:
        """The types that this graph declares, by name. They are claims, and may be wrong."""
        infos = list(self.proto.value_info)
        if isinstance(self.proto, onnx.GraphProto):
            infos += [*self.proto.output, *self.proto.input]
        typed = ((info.name, ValueType.from_proto(info.type)) for info in infos)
        return MappingProxyType({name: declared for name, declared in typed if declared})

    def node(self, id: str) -> Node:
        try:
            return self.index.nodes[id]
        except KeyError:
            raise _not_found("node", id, self.index.nodes) from None

    def tensor(self, id: str) -> Tensor:
        try:
            return self.index.tensors[id]
        except KeyError:
            raise _not_found("tensor", id, self.index.tensors) from None

    def has_node(self, id: str) -> bool:
        return id in self.index.nodes

    def has_tensor(self, id: str) -> bool:
        return id in self.index.tensors

    def address(self, key: str | Address) -> Address:
        """Read an address's string form. An id that merely looks like one stays whole."""
        if isinstance(key, Address):
            return key
        return Address(key) if self.has_tensor(key) or self.has_node(key) else Address.parse(key)

    def is_local_function(self, node: onnx.NodeProto) -> bool:
        return (node.domain, node.op_type, node.overload) in self.index.functions

    def producer(self, tensor: str) -> Node | None:
        """The node that makes a tensor; None for an input or an initializer."""
        return self.index.producers.get(self.tensor(tensor).id)

    def consumers(self, tensor: str) -> tuple[Node, ...]:
        """The nodes that take a tensor as an input, inside bodies too."""
        return self.index.consumers.get(self.tensor(tensor).id, ())

    def walk(self) -> Iterator[Node]:
        """Every node, each followed by those of its bodies."""
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.walk()

    @cached_property
    def nx(self) -> "networkx.DiGraph[str]":
        """A frozen networkx view, keyed by node id. An edge lists its `tensors`. It may have cycles."""
        import networkx

        view: networkx.DiGraph[str] = networkx.DiGraph()
        view.add_nodes_from((n.id, {"node": n, "op_type": n.op_type}) for n in self.nodes)
        edges: dict[tuple[str, str], tuple[str, ...]] = {}
        for node in self.nodes:
            for id in dict.fromkeys(node.reads):
                producer = self.index.producers.get(id)
                if producer and producer.graph is self:
                    edges[producer.id, node.id] = (*edges.get((producer.id, node.id), ()), id)
        view.add_edges_from((*ends, {"tensors": ids}) for ends, ids in edges.items())
        return networkx.freeze(view)

    def ancestors(self, node: str | Node) -> tuple[Node, ...]:
        """The nodes of a node's own graph that it depends on, in running order."""
        import networkx

        return self._reached(node, networkx.ancestors)

    def descendants(self, node: str | Node) -> tuple[Node, ...]:
        """The nodes of a node's own graph that depend on it, in running order."""
        import networkx

        return self._reached(node, networkx.descendants)

    @cached_property
    def scopes(self) -> Mapping[tuple[str, ...], tuple[Node, ...]]:
        """Each module, and the nodes directly in it."""
        found: dict[tuple[str, ...], list[Node]] = {}
        for node in self.nodes:
            found.setdefault(node.scope, []).append(node)
        return MappingProxyType({scope: tuple(nodes) for scope, nodes in found.items()})

    @property
    def parameter_count(self) -> int:
        """The learned numbers in this graph and its subgraphs, however they are packed."""
        from onnxscope.graph.analysis.parameters import parameters_of  # It reads Graphs.

        return sum(parameters_of(self).values())

    def describe(self) -> Sequence[Block]:
        ops = Counter(node.op_type for node in self.nodes).most_common()
        opsets = [f"{domain or 'ai.onnx'} {version}" for domain, version in self.opsets.items()]
        rows: list[tuple[str, Text]] = []
        for label, tensors in (("inputs", self.inputs), ("outputs", self.outputs)):
            lines: list[Text] = [[Span(t.id, "name"), f"  {t.declared or ''}"] for t in tensors]
            if len(lines) > _MOST_SHOWN:
                lines[_MOST_SHOWN - 1 :] = [f"and {len(lines) - _MOST_SHOWN + 1} more"]
            rows += [("" if at else label, line) for at, line in enumerate(lines)]
        rows.append(("ops", join_words((f"{op} x{n:,}" for op, n in ops), most=8)))
        rows.append(("opsets", ", ".join(opsets)))
        rows += [("made by", self.exporter)] if self.exporter else []
        rows += [("broken", Span(fault.message, "error")) for fault in self.faults[:3]]
        size = f": {count(len(self.nodes), 'node')}, {count(self.parameter_count, 'parameter')}"
        return [Heading([Span(self.name, "name"), size]), Fields(rows)]

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "name": self.name,
            "opsets": dict(self.opsets),
            "inputs": [tensor.to_dict() for tensor in self.inputs],
            "outputs": [tensor.to_dict() for tensor in self.outputs],
            "nodes": [node.to_dict() for node in self.nodes],
        }

    def _reached(self, start: str | Node, search: Any) -> tuple[Node, ...]:
        node = self.node(start) if isinstance(start, str) else start
        reached = search(node.graph.nx, node.id)
        return tuple(other for other in node.graph.nodes if other.id in reached)


def _not_found(what: str, id: str, known: Mapping[str, Node | Tensor]) -> NotFoundError:
    if namesakes := [repr(item.id) for item in known.values() if item.name == id]:
        choices = join_words(namesakes, last="or")
        return NotFoundError(f"Several {what}s are named {id!r}. Choose {choices}.")
    return NotFoundError(f"The model has no {what} {id!r}.{did_you_mean(str(id), known)}")
