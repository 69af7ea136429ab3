"""Writes a model anew, with some tensors as constants and every tensor declared."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from onnxscope.graph import (
    FUNCTION_BODY,
    Graph,
    Node,
    Tensor,
    ValueType,
    all_nodes,
    function_key,
    subgraphs,
)
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.dead_code import live_names
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import reindexed
from onnxscope.transforms.validity import is_same_op_at

_INITIALIZERS_NEED_NOT_BE_INPUTS = 4


def rebuilt(
    graph: Graph,
    types: Mapping[str, ValueType],
    constants: Mapping[str, NDArray[Any]],
    branches: Mapping[str, str],
) -> Graph:
    """The model with these `types` declared and these tensors stored, all by id.

    Function calls are inlined, and so is the subgraph that `branches` names for an If. What no output
    needs is dropped. Tensors are named by their ids, which are unique across subgraphs.
    """
    model = copy_proto(graph)
    writer = _Writer(graph, types, constants, branches)
    model.graph.CopyFrom(writer.write(graph))
    model.ir_version = max(model.ir_version, _INITIALIZERS_NEED_NOT_BE_INPUTS)
    added = writer.opsets.keys() - graph.opsets.keys()
    model.opset_import.extend(helper.make_opsetid(d, writer.opsets[d]) for d in sorted(added))
    if not any(function_key(n) in graph.index.functions for n in all_nodes(model.graph.node)):
        del model.functions[:]
    return reindexed(graph, model)


class _Writer:
    def __init__(
        self,
        root: Graph,
        types: Mapping[str, ValueType],
        constants: Mapping[str, NDArray[Any]],
        branches: Mapping[str, str],
    ) -> None:
        self.root, self.constants, self.branches = root, constants, branches
        self.types = dict(types)
        self.opsets = dict(root.opsets)
        self.renamed: dict[str, str] = {}
        self.names = Names([*root.index.tensors, *root.index.nodes])

    def name(self, id: str) -> str:
        id = id and self.root.tensor(id).origin.id
        return self.renamed.get(id, id)

    def write(self, graph: Graph) -> onnx.GraphProto:
        source: Any = graph.proto
        target = onnx.GraphProto(name=source.name or "graph", doc_string=source.doc_string)
        target.metadata_props.extend(source.metadata_props)
        outputs = [self.name(tensor.id) for tensor in graph.outputs]
        nodes: list[onnx.NodeProto] = []
        initializers: dict[str, Any] = {}
        self._emit(graph, nodes, initializers, set(outputs))

        needed = live_names(nodes, outputs)
        target.node.extend(node for node in nodes if not needed.isdisjoint(node.output))
        for name, value in initializers.items():
            if name in needed:
                _add_initializer(target, name, value)
        # Shapes may rest on a default that was followed, so only the others can still be fed.
        defaults = [t for t in graph.defaults if t.id in needed and not _may_hold_sizes(t)]
        target.input.extend(self._declare(t.id, t.declared) for t in (*graph.inputs, *defaults))
        target.output.extend(self._declare(self.name(t.id), t.declared) for t in graph.outputs)
        made = [name for node in target.node for name in node.output if name]
        listed = {info.name for info in (*target.input, *target.output)}
        target.value_info.extend(
            self._declare(name, None)
            for name in (*filter(needed.__contains__, initializers), *made)
            if name not in listed and _is_known(self.types.get(name))
        )
        return target

    def _emit(
        self,
        graph: Graph,
        nodes: list[onnx.NodeProto],
        initializers: dict[str, Any],
        outputs: set[str],
    ) -> None:
        initializers.update((tensor.id, tensor.stored) for tensor in graph.initializers)
        for node in graph.nodes:
            made = [id for id in node.outputs if id]
            if all(id in self.constants for id in made):
                for id in made:
                    name, value = self.name(id), numpy_helper.from_array(self.constants[id])
                    if name in outputs:  # A graph's output must come from a node.
                        nodes.append(helper.make_node("Constant", [], [name], value=value))
                    else:
                        initializers[name] = value
            elif subgraph := self._inlined_subgraph(node):
                copies = self._take_outputs(node, subgraph)
                self._emit(subgraph, nodes, initializers, outputs)
                nodes += [helper.make_node("Identity", [self.name(a)], [b]) for a, b in copies]
            else:
                nodes += self._conforming(node, self._copy(node), initializers)

    def _inlined_subgraph(self, node: Node) -> Graph | None:
        if not node.is_call:
            return node.bodies[self.branches[node.id]] if node.id in self.branches else None
        subgraph = node.bodies[FUNCTION_BODY]
        for inner in subgraph.walk():
            version = self.opsets.setdefault(inner.domain, inner.opset or 1)
            if not is_same_op_at(inner, version):
                return None
        return subgraph

    def _take_outputs(self, node: Node, subgraph: Graph) -> list[tuple[str, str]]:
        """Give a subgraph's outputs its owner's names. Returns those that need a copy instead."""
        copies = []
        for inner, outer in zip(subgraph.outputs, node.outputs, strict=False):
            if (
                outer
                and inner.graph is subgraph
                and inner.producer
                and inner.id not in self.renamed
            ):
                self.renamed[inner.id] = self.name(outer)
            elif outer:
                copies.append((inner.id, self.name(outer)))
        return copies

    def _copy(self, node: Node) -> onnx.NodeProto:
        copy = onnx.NodeProto()
        copy.CopyFrom(node.proto)
        copy.name = node.id
        copy.input[:], copy.output[:] = map(self.name, node.inputs), map(self.name, node.outputs)
        for attribute, subgraph in () if node.is_call else list(subgraphs(copy)):
            subgraph.CopyFrom(self.write(node.bodies[attribute]))
        return copy

    def _conforming(
        self, node: Node, copy: onnx.NodeProto, initializers: dict[str, Any]
    ) -> list[onnx.NodeProto]:
        """PyTorch gives STFT a signal of rank 2. onnxruntime takes that, but onnx's check wants 3."""
        signal = (
            self.types.get(node.input(0)) if (node.domain, node.op_type) == ("", "STFT") else None
        )
        if signal is None or signal.shape is None or len(signal.shape) != 2:
            return [copy]
        axes, widened = (self.names.fresh(f"{node.id}/{word}") for word in ("axes", "signal"))
        initializers[axes] = helper.make_tensor(axes, onnx.TensorProto.INT64, [1], [2])
        self.types[axes] = ValueType("int64", (1,))
        self.types[widened] = ValueType(signal.dtype, (*signal.shape, 1))
        unsqueeze = helper.make_node("Unsqueeze", [copy.input[0], axes], [widened], widened)
        copy.input[0] = widened
        return [unsqueeze, copy]

    def _declare(self, name: str, declared: ValueType | None) -> onnx.ValueInfoProto:
        """What the file declared stands where inference has nothing better."""
        found = self.types.get(name)
        is_complete = _is_known(found) and found and found.shape is not None
        chosen = found if is_complete or (declared is None and _is_known(found)) else declared
        return onnx.ValueInfoProto(name=name, type=chosen.to_proto() if chosen else None)


def _is_known(found: ValueType | None) -> bool:
    if found is None or found.kind == "tensor":
        return found is not None and found.dtype is not None
    return _is_known(found.element)


def _may_hold_sizes(tensor: Tensor) -> bool:
    return not tensor.is_sparse and tensor.stored_bytes <= 512


def _add_initializer(graph: onnx.GraphProto, name: str, value: Any) -> None:
    is_dense = isinstance(value, onnx.TensorProto)
    holder: Sequence[Any] = graph.initializer if is_dense else graph.sparse_initializer
    holder.append(value)  # type: ignore[attr-defined]
    (holder[-1] if is_dense else holder[-1].values).name = name
