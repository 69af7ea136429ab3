"""Names for what an edit adds, and edits of names."""

from collections import Counter
from collections.abc import Iterable, Mapping

import onnx

from onnxscope.graph import Graph, subgraphs
from onnxscope.transforms.rewriting import edited, find_node


class Names:
    """Gives out names that are not yet taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._numbers: Counter[str] = Counter()

    @classmethod
    def of(cls, graph: Graph) -> "Names":
        tensors, nodes = graph.index.tensors.values(), graph.index.nodes.values()
        return cls([*(tensor.name for tensor in tensors), *(node.name for node in nodes)])

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self._taken:
            self._numbers[wanted] += 1
            name = f"{wanted}_{self._numbers[wanted]}"
        self._taken.add(name)
        return name


def rename_reads(node: onnx.NodeProto, names: Mapping[str, str]) -> None:
    """Rename what a node reads, also from inside its bodies."""
    node.input[:] = [names.get(name, name) for name in node.input]
    for _, body in subgraphs(node):
        own = {item.name for item in (*body.input, *body.initializer)}  # type: ignore[attr-defined]
        own.update(name for inner in body.node for name in inner.output)
        outer = {old: new for old, new in names.items() if old not in own}
        for inner in body.node:
            rename_reads(inner, outer)
        for output in body.output:
            output.name = outer.get(output.name, output.name)


def with_inputs_exchanged(graph: Graph, one: str, other: str) -> Graph:
    """Two inputs take each other's name. Each keeps its position, its type and its readers."""
    names = {one: other, other: one}

    def change(model: onnx.ModelProto) -> None:
        main = model.graph
        for info in (*main.input, *main.output, *main.value_info):
            info.name = names.get(info.name, info.name)
        for node in main.node:
            rename_reads(node, names)

    return edited(graph, change)


def with_ids_as_names(graph: Graph, nodes: Iterable[str]) -> Graph:
    """Name these nodes by their ids, so that a tool which picks nodes by name can find them."""

    def change(model: onnx.ModelProto) -> None:
        for id in nodes:
            find_node(model, graph.node(id)).name = id

    return edited(graph, change)
