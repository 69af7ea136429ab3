"""Small changes with which to probe a runtime: stored inputs, noise, and plain models."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from onnxscope.graph import Graph, ValueType, index_model
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names, rename_reads
from onnxscope.transforms.rewriting import reindexed, remove_where


def with_inputs_stored(graph: Graph, values: Mapping[str, NDArray[Any]]) -> Graph:
    """The model with these inputs, by name, as initializers."""
    if not values:
        return graph
    model = copy_proto(graph)
    remove_where(model.graph.input, lambda info: info.name in values)
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in values.items())
    return reindexed(graph, model)


def with_noise(graph: Graph, amplitudes: Mapping[str, float]) -> Graph:
    """The model in which nodes read each named tensor times about `1 + amplitude * u`.

    Each element's `u` is between -1 and 1, and is the same for any amplitude.
    """
    model, names = copy_proto(graph), Names.of(graph)
    nodes: list[onnx.NodeProto] = []
    noisy: dict[str, str] = {}
    for node in model.graph.node:
        for at, name in enumerate(node.input):
            if name in amplitudes and name not in noisy:
                factor, noisy[name] = (names.fresh(f"{name}_noise") for _ in range(2))
                size, seed = abs(amplitudes[name]), float(len(noisy))
                bounds = {"low": 1 - size, "high": 1 + size}
                nodes += [
                    helper.make_node("RandomUniformLike", [name], [factor], seed=seed, **bounds),  # type: ignore[arg-type]
                    helper.make_node(
                        "Mul" if amplitudes[name] > 0 else "Div", [name, factor], [noisy[name]]
                    ),
                ]
            node.input[at] = noisy.get(name, name)
        nodes.append(node)
    rewritten = onnx.GraphProto(node=nodes)
    del model.graph.node[:]
    model.graph.node.extend(rewritten.node)
    return reindexed(graph, model)


def nested_in(graph: Graph, op_type: str) -> Graph:
    """The same model with its nodes in a subgraph: of an If, or a Loop or Scan that runs once."""
    model, names = copy_proto(graph), Names.of(graph)
    results = [info.name for info in model.graph.output]
    inner = {name: names.fresh(f"{name}_inner") for name in results}
    body = helper.make_graph(model.graph.node, "body", [], model.graph.output)
    for node in body.node:
        rename_reads(node, inner)
        node.output[:] = [inner.get(name, name) for name in node.output]
    for info in body.output:
        info.name = inner[info.name]
    del model.graph.node[:], model.graph.value_info[:]

    def constant(name: str, value: object) -> str:
        stored = numpy_helper.from_array(np.array(value), names.fresh(name))
        model.graph.initializer.append(stored)
        return stored.name

    add = model.graph.node.append
    if op_type == "If":
        add(
            helper.make_node(
                "If", [constant("true", True)], results, then_branch=body, else_branch=body
            )
        )
        return reindexed(graph, model)
    step, before, after = map(names.fresh, ("iteration", "condition_in", "condition_out"))
    stacks, first = [names.fresh(f"{name}_stack") for name in results], constant("first", 0)
    if op_type == "Scan":
        body.input.add(name=step, type=ValueType("float32", (1,)).to_proto())
        rows = constant("rows", np.zeros((1, 1), np.float32))
        add(helper.make_node("Scan", [rows], stacks, body=body, num_scan_inputs=1))
    else:
        body.input.add(name=step, type=ValueType("int64", ()).to_proto())
        body.input.add(name=before, type=ValueType("bool", ()).to_proto())
        body.output.insert(0, onnx.ValueInfoProto(name=after, type=body.input[1].type))
        body.node.append(helper.make_node("Identity", [before], [after]))
        controls = [constant("trips", 1), constant("true", True)]
        add(helper.make_node("Loop", controls, stacks, body=body))
    for stack, result in zip(stacks, results, strict=True):
        add(helper.make_node("Gather", [stack, first], [result]))
    return reindexed(graph, model)


def identity_model(like: Graph, types: Mapping[str, ValueType]) -> Graph:
    """A model with the versions of `like`, which only passes on inputs of these names and types."""
    model = onnx.ModelProto(ir_version=like.ir_version, graph={"name": "probe"})
    model.opset_import.append(helper.make_opsetid("", like.opsets.get("", 1)))
    for name, type in types.items():
        model.graph.input.add(name=name, type=type.to_proto())
        model.graph.output.add(name=f"{name}.out", type=type.to_proto())
        model.graph.node.append(helper.make_node("Identity", [name], [f"{name}.out"]))
    return index_model(model, like.weights, None, "model.onnx")


def one_node_model(like: Graph, op_type: str, ir_version: int, opset: int) -> Graph:
    """The plainest model that there is: `y = op(x)` or `y = op(x, x)`, on four floats."""
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 4]) for name in "xy")
    operands = ["x"] * onnx.defs.get_schema(op_type).min_input
    graph = helper.make_graph([helper.make_node(op_type, operands, ["y"], "probe")], "g", [x], [y])
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, ir_version=ir_version, opset_imports=opsets)
    return index_model(model, like.weights, None, "model.onnx")
