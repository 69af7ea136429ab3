"""Makes some nodes of a float16 model compute in float32."""

from collections.abc import Collection

from onnx import TensorProto, helper

from onnxscope.graph import Graph
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import find_node, reindexed


def with_nodes_in_float32(graph: Graph, nodes: Collection[str], narrow: Collection[str]) -> Graph:
    """A copy in which these nodes of the main graph pass float32 among themselves.

    `narrow` has the ids of the float16 tensors that they read and write. Every other node still
    reads float16, under the old names.
    """
    model, names = copy_proto(graph), Names.of(graph)
    wide: dict[str, str] = {}
    ordered = []
    for node in graph.nodes:
        proto = helper.make_node("Identity", [], [])
        proto.CopyFrom(find_node(model, node))
        after = []
        for at, id in enumerate(node.inputs if node.id in nodes else ()):
            if id in narrow and id not in wide:
                wide[id] = names.fresh(f"{id}_float32")
                ordered.append(helper.make_node("Cast", [id], [wide[id]], to=TensorProto.FLOAT))
            proto.input[at] = wide.get(id, id)
        for at, id in enumerate(node.outputs if node.id in nodes else ()):
            if id in narrow:
                proto.output[at] = wide[id] = names.fresh(f"{id}_float32")
                after.append(helper.make_node("Cast", [wide[id]], [id], to=TensorProto.FLOAT16))
        if after and node.standard_op == "Cast":
            next(a for a in proto.attribute if a.name == "to").i = TensorProto.FLOAT
        ordered += [proto, *after]
    del model.graph.node[:]
    model.graph.node.extend(ordered)
    return reindexed(graph, model)
