"""Builds the Graph of a protobuf: ids, edges, bodies, running order and structural faults."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any

import onnx
from onnx import helper

from onnxscope.display import join_words
from onnxscope.graph.elements import FUNCTION_BODY, Fault, Node, Stored, Tensor
from onnxscope.graph.functions import function_key, nodes_at_call, take_census
from onnxscope.graph.graph import FunctionKey, Graph, ModelIndex
from onnxscope.graph.io.weights import EXTERNAL, Weights, location_of
from onnxscope.graph.ordering import sort_nodes
from onnxscope.graph.protos import subgraphs

_NO_BODIES: Mapping[str, Graph] = MappingProxyType({})
_LOOPS = ("Loop", "Scan")
_PLAIN_CONSTANTS = {
    "value_int": ("i", onnx.TensorProto.INT64),
    "value_ints": ("ints", onnx.TensorProto.INT64),
    "value_float": ("f", onnx.TensorProto.FLOAT),
    "value_floats": ("floats", onnx.TensorProto.FLOAT),
    "value_string": ("s", onnx.TensorProto.STRING),
    "value_strings": ("strings", onnx.TensorProto.STRING),
}


def index_model(model: onnx.ModelProto, weights: Weights, path: Path | None, name: str) -> Graph:
    """Index a protobuf that nobody will change from now on."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    index = ModelIndex(model, weights, path, name, functions)
    census = take_census(model, functions)
    ids = _Ids(census.nodes, index.nodes), _Ids(census.tensors, index.tensors)
    return _Indexer(index, *ids, model.graph, _opsets(model.opset_import)).build(model.graph.node)


class _Ids:
    """Gives out ids, which snapshots store: these rules must not change.

    A unique name is its own id, and so is the first of its name at top level.

    Any other is prefixed with the body that it is in, and then numbered: `If_1/else_branch/y`, `y#2`.
    """

    def __init__(self, names: Counter[str], assigned: Container[str]) -> None:
        self._names, self._assigned = names, assigned
        self._made: set[str] = set()
        self._numbers: Counter[str] = Counter()

    def claim(self, name: str, prefix: str, fallback: str = "") -> str:
        if name and self._names[name] == 1 and name not in self._assigned:
            return name
        wanted = prefix + (name.lstrip("/") if prefix else name) if name else prefix + fallback
        id, is_own = wanted, wanted == name
        while id in self._made or id in self._assigned or (id in self._names and not is_own):
            self._numbers[wanted] += 1
            id, is_own = f"{wanted}#{self._numbers[wanted] + 1}", False
        self._made.add(id)
        return id


class _Indexer:
    """Indexes one graph, and through further indexers its bodies."""

    def __init__(
        self,
        index: ModelIndex,
        node_ids: _Ids,
        tensor_ids: _Ids,
        proto: onnx.GraphProto | onnx.FunctionProto,
        opsets: Mapping[str, int],
        *,
        parent: "_Indexer | None" = None,
        owner_id: str | None = None,
        prefix: str = "",
        repeats: bool = False,
        calling: tuple[FunctionKey, ...] = (),
    ) -> None:
        self.index, self.node_ids, self.tensor_ids = index, node_ids, tensor_ids
        self.proto, self.prefix, self.calling = proto, prefix, calling
        # A function sees nothing of its caller but its arguments.
        self.outer = parent if isinstance(proto, onnx.GraphProto) else None
        self.visible: dict[str, str] = {"": ""}  # name: id
        self.tensors: dict[str, Tensor] = {}
        self.captures: dict[str, None] = {}
        self.unreadable: dict[str, str] = parent.unreadable if parent else {}
        self.graph = Graph()
        vars(self.graph).update(
            index=index,
            proto=proto,
            opsets=opsets,
            owner_id=owner_id,
            parent=parent and parent.graph,
            loop_depth=parent.graph.loop_depth + repeats if parent else 0,
        )

    def build(self, protos: Sequence[onnx.NodeProto], arguments: Sequence[str] = ()) -> Graph:
        inputs, defaults, initializers = self._add_sources(arguments)
        made = [self._add_outputs(proto) for proto in protos]
        nodes = [
            self._add_node(*pair, at) for at, pair in enumerate(zip(protos, made, strict=True))
        ]
        names = [out if isinstance(out, str) else out.name for out in self.proto.output]
        outputs = tuple(self.index.tensors[self._resolve(name)] for name in names if name)
        for tensor in outputs:
            self._check_readable(tensor.id, None)
        vars(self.graph).update(
            nodes=tuple(self._in_running_order(nodes)),
            inputs=inputs,
            defaults=defaults,
            initializers=initializers,
            outputs=outputs,
            captures=tuple(self.captures),
            tensors=MappingProxyType(self.tensors),
        )
        return self.graph

    def _add_tensor(
        self, name: str, kind: Any, stored: Stored | None = None, bound_to: str | None = None
    ) -> Tensor:
        id = self.tensor_ids.claim(name, self.prefix, "unnamed")
        tensor = Tensor(id, name, kind, self.graph, stored, bound_to)
        self.tensors[id] = self.index.tensors[id] = tensor
        self.visible.setdefault(name, id)
        is_external = isinstance(stored, onnx.TensorProto) and stored.data_location == EXTERNAL
        if is_external and (problem := self.index.weights.check(stored)):  # type: ignore[arg-type]
            self.unreadable[id] = f"{name!r} cannot be read: {problem}"
        return tensor

    def _add_sources(self, arguments: Sequence[str]) -> tuple[tuple[Tensor, ...], ...]:
        proto = self.proto
        if isinstance(proto, onnx.FunctionProto):
            passed = [*arguments, *[""] * len(proto.input)]
            formals = zip(proto.input, passed, strict=False)
            return tuple(self._add_tensor(n, "input", None, a or None) for n, a in formals), (), ()
        stored: dict[str, Stored] = {tensor.name: tensor for tensor in proto.initializer}
        stored |= {sparse.values.name: sparse for sparse in proto.sparse_initializer}
        listed = dict.fromkeys(info.name for info in proto.input)
        inputs = tuple(self._add_tensor(name, "input") for name in listed if name not in stored)
        initializers = tuple(self._add_tensor(name, "initializer", t) for name, t in stored.items())
        # Before IR 4, every initializer had to be listed as an input, and none could be fed.
        overridable = self.index.proto.ir_version >= 4
        return (
            inputs,
            tuple(t for t in initializers if overridable and t.name in listed),
            initializers,
        )

    def _add_outputs(self, proto: onnx.NodeProto) -> tuple[str, ...]:
        stored = constant_of(proto) if proto.op_type == "Constant" else None
        kind = "computed" if stored is None else "constant"
        return tuple([name and self._add_tensor(name, kind, stored).id for name in proto.output[:]])

    def _resolve(self, name: str) -> str:
        id = self._find(name)
        if id is None:
            id = self._add_tensor(name, "missing").id
            self.unreadable[id] = f"no input, initializer or node makes {name!r}"
        return id

    def _find(self, name: str) -> str | None:
        id = self.visible.get(name)
        if id is None and self.outer and (id := self.outer._find(name)) is not None:
            self.captures[id] = None
        return id

    def _add_node(self, proto: onnx.NodeProto, outputs: tuple[str, ...], position: int) -> Node:
        name, op_type, domain = proto.name, proto.op_type, proto.domain
        id = self.node_ids.claim(name, self.prefix, "" if name else f"{op_type}_{position}")
        inputs = tuple([self.visible.get(n) or self._resolve(n) for n in proto.input[:]])
        plain = op_type == "Constant" or not (self.index.functions or proto.attribute)
        bodies = _NO_BODIES if plain else self._bodies(proto, id, inputs)
        captures: tuple[str, ...] = ()
        if bodies:
            captures = tuple(dict.fromkeys(id for b in bodies.values() for id in b.captures))
        domain = "" if domain == "ai.onnx" else domain
        node = Node(id, name, op_type, domain, inputs, outputs, captures, bodies, self.graph, proto)
        self.index.nodes[id] = node
        for output in filter(None, outputs):
            self.index.producers[output] = node
            name = self.tensors[output].name
            if self.visible[name] != output:
                self.index.faults.append(
                    Fault("two_producers", f"{name!r} is made twice", id, output)
                )
        if self.unreadable:
            for read in dict.fromkeys(inputs):
                self._check_readable(read, id)
        return node

    def _check_readable(self, id: str, reader: str | None) -> None:
        if id in self.unreadable:
            stored = self.index.tensors[id].stored
            file = location_of(stored) if isinstance(stored, onnx.TensorProto) else None
            kind: Any = "dangling" if stored is None else "missing_weight"
            self.index.faults.append(Fault(kind, self.unreadable[id], reader, id, file))

    def _bodies(self, proto: onnx.NodeProto, id: str, inputs: Sequence[str]) -> Mapping[str, Graph]:
        def inner(body: Any, opsets: Mapping[str, int], **options: Any) -> _Indexer:
            shared = self.index, self.node_ids, self.tensor_ids
            return _Indexer(*shared, body, opsets, parent=self, owner_id=id, **options)

        key = function_key(proto)
        if function := self.index.functions.get(key):
            if key in self.calling:
                message = f"the function {function.name!r} calls itself"
                self.index.faults.append(Fault("recursive_function", message, id))
                return _NO_BODIES
            opsets = MappingProxyType({**self.graph.opsets, **_opsets(function.opset_import)})
            indexer = inner(function, opsets, prefix=f"{id}/", calling=(*self.calling, key))
            body = indexer.build(nodes_at_call(function, proto), inputs)
            return MappingProxyType({FUNCTION_BODY: body})
        repeats = proto.op_type in _LOOPS and proto.domain in ("", "ai.onnx")
        bodies = {
            name: inner(
                body,
                self.graph.opsets,
                prefix=f"{id}/{name}/",
                repeats=repeats,
                calling=self.calling,
            ).build(body.node)
            for name, body in subgraphs(proto)
        }
        return MappingProxyType(bodies) if bodies else _NO_BODIES

    def _in_running_order(self, nodes: list[Node]) -> list[Node]:
        unmade = {id for node in nodes for id in node.outputs if id}
        for node in nodes:
            if not (unmade.isdisjoint(node.inputs) and unmade.isdisjoint(node.captures)):
                break
            unmade.difference_update(node.outputs)
        else:
            return nodes
        ordered, cycles = sort_nodes(nodes, self.index.producers)
        for cycle in cycles:
            names = join_words(repr(node.label) for node in cycle)
            message = f"{names} form a cycle" if len(cycle) > 1 else f"{names} reads its own output"
            self.index.faults.append(Fault("cycle", message, cycle[0].id))
        return ordered


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> Mapping[str, int]:
    return MappingProxyType({"" if i.domain == "ai.onnx" else i.domain: i.version for i in imports})


def constant_of(node: onnx.NodeProto) -> Stored | None:
    if node.domain not in ("", "ai.onnx") or len(node.attribute) != 1 or len(node.output) != 1:
        return None
    attribute = node.attribute[0]
    if attribute.name == "value" and attribute.type == attribute.TENSOR:
        return attribute.t
    if attribute.name == "sparse_value" and attribute.type == attribute.SPARSE_TENSOR:
        return attribute.sparse_tensor
    if attribute.name not in _PLAIN_CONSTANTS:
        return None
    field, element = _PLAIN_CONSTANTS[attribute.name]
    value = getattr(attribute, field)
    if attribute.name.endswith("s"):
        return helper.make_tensor("", element, [len(value)], list(value))
    return helper.make_tensor("", element, [], [value])
