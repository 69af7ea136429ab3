"""A model whose inner tensors can be replaced by inputs, so that one session tries many changes."""

from collections.abc import Iterable
from typing import NamedTuple

from onnx import TensorProto, helper

from onnxscope.graph import Graph
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import reindexed


class Switch(NamedTuple):
    """Two new inputs: while the boolean `flag` is true, `value` stands in for a tensor."""

    flag: str
    value: str


def with_switches(graph: Graph, ids: Iterable[str]) -> tuple[Graph, dict[str, Switch]]:
    """Put a Where after each of these float32 tensors, which nodes of the main graph must make."""
    wanted, model = {graph.tensor(id).name: id for id in ids}, copy_proto(graph)
    names = Names.of(graph)
    nodes, switches = [], {}
    for node in model.graph.node:
        nodes.append(node)
        for at, name in enumerate(list(node.output)):
            if name not in wanted:
                continue
            flag, value, own = (names.fresh(f"{name}_{part}") for part in ("flag", "fed", "own"))
            node.output[at], switches[wanted[name]] = own, Switch(flag, value)
            nodes.append(helper.make_node("Where", [flag, value, own], [name]))
            model.graph.input.append(helper.make_tensor_value_info(flag, TensorProto.BOOL, []))
            model.graph.input.append(helper.make_tensor_value_info(value, TensorProto.FLOAT, None))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return reindexed(graph, model), switches
