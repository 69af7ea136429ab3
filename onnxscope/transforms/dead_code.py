"""Drops what an edit left unread."""

import onnx

from onnxscope.graph import Graph
from onnxscope.transforms.rewriting import edited


def without_leftovers(graph: Graph, before: Graph) -> Graph:
    """Without the top-level nodes and initializers that the outputs needed `before`, and no longer do."""
    unused = _needed(before) - _needed(graph) - {t.name for t in (*graph.inputs, *graph.defaults)}

    def change(model: onnx.ModelProto) -> None:
        main = model.graph
        for at in reversed(range(len(main.node))):
            made = [name for name in main.node[at].output if name]
            if made and unused.issuperset(made):
                del main.node[at]
        for items in (main.initializer, main.value_info):
            for at in reversed(range(len(items))):
                if items[at].name in unused:
                    del items[at]

    # What was dead all along may still read them, and is not ours to remove.
    for node in reversed(graph.nodes):
        if not unused.issuperset(graph.tensor(id).name for id in node.outputs if id):
            unused.difference_update(
                graph.tensor(id).name for id in (*node.reads, *node.outputs) if id
            )
    return edited(graph, change) if unused else graph


def _needed(graph: Graph) -> set[str]:
    ids = {tensor.id for tensor in graph.outputs}
    for node in reversed(graph.nodes):
        if not ids.isdisjoint(node.outputs):
            ids.update(filter(None, (*node.reads, *node.outputs)))
    return {graph.tensor(id).name for id in ids}
