"""Tidies the casts that a float16 converter leaves."""

import onnx

from onnxscope.graph.editing import edited
from onnxscope.graph.graph import Graph
from onnxscope.graph.naming import rename_reads
from onnxscope.graph.pruning import without_leftovers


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

    def change(model: onnx.ModelProto) -> None:
        del model.graph.node[:]
        model.graph.node.extend(node.proto for node in graph.nodes)
        for proto in model.graph.node:
            rename_reads(proto, wide)
            if proto.op_type == "Cast" and proto.output[0] in wide:  # It may make an output.
                proto.input[0] = wide[proto.output[0]]

    return without_leftovers(edited(graph, change), graph)
