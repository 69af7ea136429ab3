"""Local functions: the nodes of one call, and how large a model is once every call is expanded."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import onnx

from onnxscope.errors import ModelError
from onnxscope.graph.graph import FunctionKey
from onnxscope.graph.protos import all_nodes, subgraphs

MOST_NODES = 1_000_000
MOST_DEPTH = 64


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def nodes_at_call(function: onnx.FunctionProto, call: onnx.NodeProto) -> list[onnx.NodeProto]:
    """The function's nodes, with this call's attributes filled in and omitted inputs blanked."""
    given = {a.name: a for a in (*function.attribute_proto, *call.attribute)}
    passed = {formal for formal, actual in zip(function.input, call.input, strict=False) if actual}
    omitted = set(function.input) - passed
    return [_filled_in(node, given, omitted) for node in function.node]


def _filled_in(
    node: onnx.NodeProto, given: Mapping[str, onnx.AttributeProto], omitted: set[str]
) -> onnx.NodeProto:
    def is_open(inner: onnx.NodeProto) -> bool:
        return any(a.ref_attr_name for a in inner.attribute) or not omitted.isdisjoint(inner.input)

    if not any(map(is_open, all_nodes([node]))):
        return node
    copy = onnx.NodeProto()
    copy.CopyFrom(node)
    for inner in list(all_nodes([copy])):
        inner.input[:] = ["" if name in omitted else name for name in inner.input]
        for attribute in [a for a in inner.attribute if a.ref_attr_name]:
            name = attribute.name
            if attribute.ref_attr_name in given:
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                inner.attribute.remove(attribute)
    return copy


@dataclass
class Census:
    """How often each name occurs, counting a function once for each call."""

    nodes: Counter[str] = field(default_factory=Counter)
    tensors: Counter[str] = field(default_factory=Counter)
    size: int = 0
    depth: int = 0


def take_census(
    model: onnx.ModelProto, functions: Mapping[FunctionKey, onnx.FunctionProto]
) -> Census:
    """Count names without expanding anything, and refuse a model past the limits."""
    finished: dict[FunctionKey, Census] = {}

    def of_graph(graph: onnx.GraphProto, calling: tuple[FunctionKey, ...], depth: int) -> Census:
        names = {info.name for info in graph.input} | {t.name for t in graph.initializer}
        return of_nodes(graph.node, names, calling, depth)

    def of_nodes(
        nodes: Iterable[onnx.NodeProto],
        names: Iterable[str],
        calling: tuple[FunctionKey, ...],
        depth: int,
    ) -> Census:
        _require_within_limits(0, depth)
        census = Census()
        node_names, tensor_names, parts = [], list(names), []
        for node in nodes:
            node_names.append(node.name)
            tensor_names += node.output[:]
            if node.op_type != "Constant" and node.attribute:
                parts += [of_graph(body, calling, depth + 1) for _, body in subgraphs(node)]
            if functions and (key := function_key(node)) in functions and key not in calling:
                if key not in finished:
                    inner = functions[key]
                    finished[key] = of_nodes(inner.node, inner.input, (*calling, key), depth + 1)
                parts.append(finished[key])
        census.size = len(node_names) + sum(part.size for part in parts)
        census.depth = max((part.depth + 1 for part in parts), default=0)
        _require_within_limits(census.size, census.depth)
        census.nodes.update(node_names)
        census.tensors.update(tensor_names)
        for part in parts:
            census.nodes.update(part.nodes)
            census.tensors.update(part.tensors)
        return census

    return of_graph(model.graph, (), 0)


def _require_within_limits(size: int, depth: int) -> None:
    if size > MOST_NODES:
        raise ModelError(
            f"The model has more than {MOST_NODES:,} nodes once its functions are expanded, "
            "which is the limit."
        )
    if depth > MOST_DEPTH:
        raise ModelError(
            f"Bodies and functions nest more than {MOST_DEPTH} deep, which is the limit."
        )
