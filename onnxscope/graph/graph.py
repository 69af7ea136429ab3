"""The index of one graph: the model's own, a body, or a function at one call site."""

from __future__ import annotations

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
from onnxscope.graph.scopes import notes_of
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

    Attributes:
        nodes: This graph's own nodes, in an order in which they can run. `walk` has all nodes.
        inputs: The tensors that must be fed.
        defaults: The initializers that a feed may replace.
        initializers: The tensors that the file stores.
        outputs: The tensors that the graph returns.
        tensors: This graph's own tensors, by id.
        opsets: The opset version of each domain.
        parent: For a subgraph, the graph around it.
        captures: For a subgraph, the ids of the outer tensors that it reads.

    >>> from onnxscope import example
    >>> graph = onnxscope.load(example("cnn.onnx"))
    >>> [tensor.id for tensor in graph.inputs]
    ['image']
    """

    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    defaults: tuple[Tensor, ...]
    initializers: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    captures: tuple[str, ...]
    tensors: Mapping[str, Tensor]
    opsets: Mapping[str, int]
    parent: Graph | None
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
        """The file's name; or for a subgraph, its own."""
        return self.index.name if self.parent is None else self.proto.name

    @property
    def path(self) -> Path | None:
        """The model's file. None if it was not read from one."""
        return self.index.path

    @property
    def ir_version(self) -> int:
        """The version of the ONNX file format that the model declares."""
        return self.index.proto.ir_version

    @property
    def exporter(self) -> str:
        """The name and version of the program that wrote the model."""
        return f"{self.index.proto.producer_name} {self.index.proto.producer_version}".strip()

    @property
    def metadata(self) -> Mapping[str, str]:
        """The model's `metadata_props`, by key."""
        return MappingProxyType({e.key: e.value for e in self.index.proto.metadata_props})

    @property
    def doc_entries(self) -> list[tuple[str, str]]:
        """Internal: the doc strings and the metadata of the model and of its main graph."""
        return [*notes_of(self.index.proto), *notes_of(self.index.proto.graph)]

    @property
    def weights(self) -> Weights:
        """Internal: the reader of the model's stored tensors."""
        return self.index.weights

    @property
    def stored_bytes(self) -> int:
        """The size of all the model's initializers and constants, at any depth."""
        return self.index.stored_bytes

    @property
    def owner(self) -> Node | None:
        """For a subgraph, the If, Loop, Scan or function call that holds it; otherwise None."""
        return None if self.owner_id is None else self.index.nodes[self.owner_id]

    @property
    def root(self) -> Graph:
        """The model's main graph."""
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
        """Find a node of the model, at any depth.

        Args:
            id: Its id, which is its name if that is unique.

        Returns:
            The node. An unknown id raises a KeyError that suggests similar ones.

        >>> graph.node("node_relu").op_type
        'Relu'
        """
        try:
            return self.index.nodes[id]
        except KeyError:
            raise _not_found("node", id, self.index.nodes) from None

    def tensor(self, id: str) -> Tensor:
        """Find a tensor of the model, at any depth.

        Args:
            id: Its id, which is its name if that is unique.

        Returns:
            The tensor. An unknown id raises a KeyError that suggests similar ones.

        >>> graph.tensor("0.0.weight").kind
        'initializer'
        """
        try:
            return self.index.tensors[id]
        except KeyError:
            raise _not_found("tensor", id, self.index.tensors) from None

    def has_node(self, id: str) -> bool:
        """Ask whether a node exists.

        Args:
            id: A node's id.

        Returns:
            True if the model has it, at any depth.

        >>> graph.has_node("node_relu")
        True
        """
        return id in self.index.nodes

    def has_tensor(self, id: str) -> bool:
        """Ask whether a tensor exists.

        Args:
            id: A tensor's id.

        Returns:
            True if the model has it, at any depth.

        >>> graph.has_tensor("relu")
        True
        """
        return id in self.index.tensors

    def address(self, key: str | Address) -> Address:
        """Internal: read an address's string form. An id that merely looks like one stays whole."""
        if isinstance(key, Address):
            return key
        return Address(key) if self.has_tensor(key) or self.has_node(key) else Address.parse(key)

    def is_local_function(self, node: onnx.NodeProto) -> bool:
        """Internal: whether the model itself defines this node's op."""
        return (node.domain, node.op_type, node.overload) in self.index.functions

    def producer(self, tensor: str) -> Node | None:
        """Find the node that makes a tensor.

        Args:
            tensor: The tensor's id.

        Returns:
            The node, or None for an input or an initializer.

        >>> graph.producer("relu")
        <Node Relu 'node_relu'>
        """
        return self.index.producers.get(self.tensor(tensor).id)

    def consumers(self, tensor: str) -> tuple[Node, ...]:
        """Find the nodes that take a tensor as an input.

        Args:
            tensor: The tensor's id.

        Returns:
            The nodes, including those in subgraphs.

        >>> graph.consumers("pad")
        (<Node MaxPool 'node_max_pool2d'>,)
        """
        return self.index.consumers.get(self.tensor(tensor).id, ())

    def walk(self) -> Iterator[Node]:
        """Visit every node, at every depth.

        Returns:
            An iterator in which each node is followed by those of its subgraphs.

        >>> sum(1 for node in graph.walk())
        16
        """
        for node in self.nodes:
            yield node
            for body in node.bodies.values():
                yield from body.walk()

    @cached_property
    def nx(self) -> networkx.DiGraph[str]:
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
        """Find the nodes that a node depends on, within its own graph.

        Args:
            node: The node or its id.

        Returns:
            The nodes, in running order.

        >>> [node.op_type for node in graph.ancestors("node_max_pool2d")]
        ['Conv', 'Pad']
        """
        import networkx

        return self._reached(node, networkx.ancestors)

    def descendants(self, node: str | Node) -> tuple[Node, ...]:
        """Find the nodes that depend on a node, within its own graph.

        Args:
            node: The node or its id.

        Returns:
            The nodes, in running order.

        >>> graph.descendants("node_pad")[0].op_type
        'MaxPool'
        """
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
