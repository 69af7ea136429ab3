"""Tidies the casts that a float16 converter leaves."""

from collections.abc import Collection

import onnx

from onnxscope.graph import Graph
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.dead_code import without_leftovers
from onnxscope.transforms.names import Names, rename_reads
from onnxscope.transforms.rewriting import find_node, reindexed


def with_float_captures(graph: Graph, owners: Collection[str], floats: Collection[str]) -> Graph:
    """The subgraphs of these nodes stayed in float, so what they read of `floats` is cast back."""
    if not owners:
        return graph
    names = Names.of(graph)
    model = copy_proto(graph)
    for node in (node for node in graph.nodes if node.name in owners):
        tensors = (graph.tensor(id) for id in node.captures)
        narrowed = [t.name for t in tensors if t.declared and t.declared.dtype == "float16"]
        wide = {name: names.fresh(f"{name}_as_float") for name in narrowed if name in floats}
        rename_reads(find_node(model, node), wide)
        model.graph.node.extend(
            onnx.helper.make_node("Cast", [name], [new], new, to=onnx.TensorProto.FLOAT)
            for name, new in wide.items()
        )
    return reindexed(graph, model)


def without_round_trips(graph: Graph, original: Graph) -> Graph:
    """Between two nodes that stay in float, the converter still casts to float16 and back.

    Only casts that the `original` lacks are bypassed. The nodes are also put in running order.
    """
    wide: dict[str, str] = {}
    added = [n for n in graph.nodes if n.op_type == "Cast" and not original.has_node(n.id)]
    narrowing = {n.outputs[0]: n for n in added if n.attribute("to") == onnx.TensorProto.FLOAT16}
    for node in added:
        if node.attribute("to") == onnx.TensorProto.FLOAT and node.inputs[0] in narrowing:
            wide[node.proto.output[0]] = narrowing[node.inputs[0]].proto.input[0]
    model = copy_proto(graph)
    del model.graph.node[:]
    model.graph.node.extend(node.proto for node in graph.nodes)
    for proto in model.graph.node:
        rename_reads(proto, wide)
        if proto.op_type == "Cast" and proto.output[0] in wide:  # It may make an output.
            proto.input[0] = wide[proto.output[0]]
    return without_leftovers(reindexed(graph, model), graph)
