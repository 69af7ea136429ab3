"""Writes a model anew, with some tensors as constants and every tensor declared."""

from collections.abc import Iterable, Mapping, Sequence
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
    all_graphs,
    all_nodes,
    function_key,
    subgraphs,
    tensors_of_model,
)
from onnxscope.graph.analysis import RANDOM_OPS
from onnxscope.graph.io import stored_bytes
from onnxscope.transforms.rewriting import edited

_INITIALIZERS_NEED_NOT_BE_INPUTS = 4
_MOST_CHECKED_BYTES = 1 << 16


def rebuilt(
    graph: Graph,
    types: Mapping[str, ValueType],
    constants: Mapping[str, NDArray[Any]],
    branches: Mapping[str, str],
) -> Graph:
    """The model with these `types` declared and these tensors stored, all by id.

    Function calls are inlined, and so is the body that `branches` names for an If. What no output
    needs is dropped. Tensors are named by their ids, which are unique across bodies.
    """

    def change(model: onnx.ModelProto) -> None:
        writer = _Writer(graph, types, constants, branches)
        model.graph.CopyFrom(writer.write(graph))
        model.ir_version = max(model.ir_version, _INITIALIZERS_NEED_NOT_BE_INPUTS)
        added = writer.opsets.keys() - graph.opsets.keys()
        model.opset_import.extend(helper.make_opsetid(d, writer.opsets[d]) for d in sorted(added))
        if not any(function_key(n) in graph.index.functions for n in all_nodes(model.graph.node)):
            del model.functions[:]

    return edited(graph, change)


def without_declarations(graph: Graph) -> Graph:
    """The model with no claim about any tensor but its inputs."""

    def change(model: onnx.ModelProto) -> None:
        for body in all_graphs(model):
            del body.value_info[:]
        for output in model.graph.output:
            output.ClearField("type")

    return edited(graph, change)


def with_seeds(graph: Graph) -> Graph:
    """The model with each random node seeded, so that two versions draw alike."""
    random = {*RANDOM_OPS, "Dropout"}

    def is_unseeded(node: onnx.NodeProto, opset: int) -> bool:
        takes_seed = node.op_type in random and (node.op_type != "Dropout" or opset >= 12)
        return takes_seed and not node.domain and all(a.name != "seed" for a in node.attribute)

    def change(model: onnx.ModelProto) -> None:
        owners: list[Any] = [model.graph, *model.functions]
        for node in all_nodes(node for owner in owners for node in owner.node):
            if is_unseeded(node, graph.opsets.get("", 0)):
                seed = 1 if node.op_type == "Dropout" else 1.0
                node.attribute.append(helper.make_attribute("seed", seed))

    return edited(graph, change) if any(node.op_type in random for node in graph.walk()) else graph


def full_check(graph: Graph) -> str | None:
    """Why onnx's full check refuses the model, if it does. Large weights are not read for it."""
    model = onnx.ModelProto()
    model.CopyFrom(graph.index.proto)
    main = model.graph
    listed = {info.name for info in main.input}
    for position in reversed(range(len(main.initializer))):
        weight = main.initializer[position]
        if stored_bytes(weight) > _MOST_CHECKED_BYTES:
            if weight.name not in listed:
                main.input.append(
                    helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
                )
            del main.initializer[position]
    for stored in tensors_of_model(model):
        graph.weights.inline(stored)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return " ".join(str(error).split())[:400]
    return None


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

    def name(self, id: str) -> str:
        id = id and self.root.tensor(id).origin.id
        return self.renamed.get(id, id)

    def write(self, graph: Graph) -> onnx.GraphProto:
        source: Any = graph.proto
        target = onnx.GraphProto(name=source.name or "graph", doc_string=source.doc_string)
        target.metadata_props.extend(source.metadata_props)
        outputs = [self.name(tensor.id) for tensor in graph.outputs]
        nodes: list[onnx.NodeProto] = []
        stored: dict[str, Any] = {}
        self._emit(graph, nodes, stored, set(outputs))

        needed, kept = set(outputs), []
        for node in reversed(nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(filter(None, _reads(node)))
        target.node.extend(reversed(kept))
        for name, value in stored.items():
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
            for name in (*filter(needed.__contains__, stored), *made)
            if name not in listed and _is_known(self.types.get(name))
        )
        return target

    def _emit(
        self, graph: Graph, nodes: list[onnx.NodeProto], stored: dict[str, Any], outputs: set[str]
    ) -> None:
        stored.update((tensor.id, tensor.stored) for tensor in graph.initializers)
        for node in graph.nodes:
            made = [id for id in node.outputs if id]
            if all(id in self.constants for id in made):
                for id in made:
                    name, value = self.name(id), numpy_helper.from_array(self.constants[id])
                    if name in outputs:  # A graph's output must come from a node.
                        nodes.append(helper.make_node("Constant", [], [name], value=value))
                    else:
                        stored[name] = value
            elif body := self._inlined_body(node):
                copies = self._take_outputs(node, body)
                self._emit(body, nodes, stored, outputs)
                nodes += [helper.make_node("Identity", [self.name(a)], [b]) for a, b in copies]
            else:
                nodes += self._conforming(node, self._copy(node), stored)

    def _inlined_body(self, node: Node) -> Graph | None:
        if not node.is_call:
            return node.bodies[self.branches[node.id]] if node.id in self.branches else None
        body = node.bodies[FUNCTION_BODY]
        for inner in body.walk():
            version = self.opsets.setdefault(inner.domain, inner.opset or 1)
            if version != inner.opset and not _means_the_same(inner, version):
                return None
        return body

    def _take_outputs(self, node: Node, body: Graph) -> list[tuple[str, str]]:
        """Give a body's outputs its owner's names. Returns those that need a copy instead."""
        copies = []
        for inner, outer in zip(body.outputs, node.outputs, strict=False):
            if outer and inner.graph is body and inner.producer and inner.id not in self.renamed:
                self.renamed[inner.id] = self.name(outer)
            elif outer:
                copies.append((inner.id, self.name(outer)))
        return copies

    def _copy(self, node: Node) -> onnx.NodeProto:
        copy = onnx.NodeProto()
        copy.CopyFrom(node.proto)
        copy.name = node.id
        copy.input[:], copy.output[:] = map(self.name, node.inputs), map(self.name, node.outputs)
        for attribute, body in () if node.is_call else list(subgraphs(copy)):
            body.CopyFrom(self.write(node.bodies[attribute]))
        return copy

    def _conforming(
        self, node: Node, copy: onnx.NodeProto, stored: dict[str, Any]
    ) -> list[onnx.NodeProto]:
        """PyTorch gives STFT a signal of rank 2. onnxruntime takes that, but onnx's check wants 3."""
        signal = (
            self.types.get(node.input(0)) if (node.domain, node.op_type) == ("", "STFT") else None
        )
        if signal is None or signal.shape is None or len(signal.shape) != 2:
            return [copy]
        axes, widened = (self._unused(f"{node.id}/{word}") for word in ("axes", "signal"))
        stored[axes] = helper.make_tensor(axes, onnx.TensorProto.INT64, [1], [2])
        self.types[axes] = ValueType("int64", (1,))
        self.types[widened] = ValueType(signal.dtype, (*signal.shape, 1))
        unsqueeze = helper.make_node("Unsqueeze", [copy.input[0], axes], [widened], widened)
        copy.input[0] = widened
        return [unsqueeze, copy]

    def _unused(self, name: str) -> str:
        is_taken = self.root.has_tensor(name) or self.root.has_node(name)
        return self._unused(f"{name}_") if is_taken else name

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
    return isinstance(tensor.stored, onnx.TensorProto) and stored_bytes(tensor.stored) <= 512


def _means_the_same(node: Node, version: int) -> bool:
    if node.schema is None or not onnx.defs.has(node.op_type, version, node.domain):
        return node.is_call
    return (
        onnx.defs.get_schema(node.op_type, version, node.domain).since_version
        == node.schema.since_version
    )


def _reads(node: onnx.NodeProto) -> Iterable[str]:
    yield from node.input
    for _, body in subgraphs(node):
        yield from (output.name for output in body.output)
        for inner in body.node:
            yield from _reads(inner)


def _add_initializer(graph: onnx.GraphProto, name: str, value: Any) -> None:
    is_dense = isinstance(value, onnx.TensorProto)
    holder: Sequence[Any] = graph.initializer if is_dense else graph.sparse_initializer
    holder.append(value)  # type: ignore[attr-defined]
    (holder[-1] if is_dense else holder[-1].values).name = name
