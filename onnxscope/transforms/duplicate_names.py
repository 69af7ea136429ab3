"""Finds the names that a graph defines twice, and gives each definition a name of its own."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import onnx

from onnxscope.graph import Graph, all_graphs, all_nodes, subgraphs
from onnxscope.graph.io import MissingWeightError, copy_proto
from onnxscope.transforms.dead_code import live_names
from onnxscope.transforms.names import Names
from onnxscope.transforms.rewriting import Holder, reindexed, remove_where


@dataclass(slots=True)
class Duplicates:
    """The repeated names of a model, by what they name.

    `initializers` have copies that differ, and `copies` have equal ones. `shadowed` are made in a
    subgraph although a graph around it has them.
    """

    nodes: list[str] = field(default_factory=list)
    tensors: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    initializers: list[str] = field(default_factory=list)
    copies: list[str] = field(default_factory=list)
    shadowed: list[str] = field(default_factory=list)


def find_duplicates(graph: Graph) -> Duplicates:
    """Every name that one graph of the model defines more than once."""
    found, model = Duplicates(), graph.index.proto
    holders: list[Holder] = [*all_graphs(model), *model.functions]
    for holder in holders:
        made = [name for node in holder.node for name in node.output]
        # onnxruntime turns Constant nodes into initializers first, so their names do not count.
        found.nodes += _repeated(node.name for node in holder.node if node.op_type != "Constant")
        found.tensors += _repeated([*_sources(holder), *made])
        if isinstance(holder, onnx.GraphProto):
            found.inputs += _repeated(info.name for info in holder.input)
            for name in _repeated(tensor.name for tensor in holder.initializer):
                (found.copies if _are_equal(graph, holder, name) else found.initializers).append(
                    name
                )
    found.shadowed = _shadowed(model.graph, set()) if len(holders) > 1 else []
    return found


def with_unique_names(graph: Graph) -> tuple[Graph, list[str]]:
    """Rename every later definition of a name. Each reader takes the last one before it.

    That is what concatenating two graphs' nodes means. Initializers and outputs of one name are
    paired in order with their readers and makers.

    Returns:
        The model, and the names for which the file's order leaves the meaning in doubt.
    """
    model = copy_proto(graph)
    renamer = _Renamer(graph)
    holders: list[Holder] = [model.graph, *model.functions]
    for holder in holders:
        renamer.rename(holder, {})
    return reindexed(graph, model), renamer.doubtful


class _Renamer:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._names = graph, Names.of(graph)
        self.doubtful: list[str] = []

    def rename(self, holder: Holder, outer: Mapping[str, str]) -> None:
        queues = self._split_initializers(holder) if isinstance(holder, onnx.GraphProto) else {}
        versions = {name: [name] for name in _sources(holder)}
        current = {**outer, **{name: name for name in versions}}
        labels: set[str] = set()
        for node in holder.node:
            current |= {name: queues[name].pop(0) for name in set(node.input) if queues.get(name)}
            node.input[:] = [current.get(name, name) for name in node.input]
            for _, subgraph in subgraphs(node):
                self.rename(subgraph, current)
            for at, name in enumerate(node.output):
                if name:
                    node.output[at] = self._names.fresh(name) if name in current else name
                    current[name] = node.output[at]
                    versions.setdefault(name, []).append(node.output[at])
            if node.name and node.name in labels:
                node.name = self._names.fresh(node.name)
            labels.add(node.name)
        repeated = {name: own for name, own in versions.items() if len(own) > 1}
        if isinstance(holder, onnx.FunctionProto):
            outputs = holder.output[:] = [current.get(name, name) for name in holder.output]
        else:
            outputs = _rename_outputs(holder, current, repeated)
        remove_where(holder.value_info, lambda info: info.name in repeated or info.name in queues)
        # Under a right reading every definition has a use. One that has none was misread.
        live = live_names(holder.node, outputs)
        self.doubtful += [name for name, own in repeated.items() if not live.issuperset(own)]

    def _split_initializers(self, holder: onnx.GraphProto) -> dict[str, list[str]]:
        """Drop equal copies and rename the others. Each name's versions come back in order."""
        queues: dict[str, list[str]] = {}
        for name in _repeated(tensor.name for tensor in holder.initializer):
            places = [at for at, tensor in enumerate(holder.initializer) if tensor.name == name]
            if _are_equal(self._graph, holder, name):
                for at in reversed(places[1:]):
                    del holder.initializer[at]
                continue
            if sum(name in node.input for node in holder.node) != len(places):
                self.doubtful.append(name)
            queues[name] = [name, *(self._names.fresh(name) for _ in places[1:])]
            for at, new in zip(places, queues[name], strict=True):
                holder.initializer[at].name = new
        first = {info.name: at for at, info in reversed(list(enumerate(holder.input)))}
        for at in reversed(range(len(holder.input))):
            if first[holder.input[at].name] != at:
                del holder.input[at]
        return queues


def _rename_outputs(
    holder: onnx.GraphProto, current: Mapping[str, str], repeated: Mapping[str, list[str]]
) -> list[str]:
    listed = Counter(info.name for info in holder.output)
    paired = {name: list(own) for name, own in repeated.items() if listed[name] == len(own)}
    inputs = {info.name for info in holder.input}
    exchanged: dict[str, str] = {}
    for info in holder.output:
        name = info.name
        if name in paired:
            info.name = paired[name].pop(0)
        elif name in repeated and name not in inputs and repeated[name][0] == name:
            # Callers ask for an output by name, so the last definition keeps it.
            exchanged |= {name: current[name], current[name]: name}
        else:
            info.name = current.get(name, name)
    for node in all_nodes(holder.node) if exchanged else ():
        node.input[:] = [exchanged.get(name, name) for name in node.input]
        node.output[:] = [exchanged.get(name, name) for name in node.output]
        for _, subgraph in subgraphs(node):
            for info in subgraph.output:
                info.name = exchanged.get(info.name, info.name)
    for tensor in holder.initializer:
        tensor.name = exchanged.get(tensor.name, tensor.name)
    return [info.name for info in holder.output]


def _sources(holder: Holder) -> list[str]:
    if isinstance(holder, onnx.FunctionProto):
        return list(holder.input)
    return list(dict.fromkeys(item.name for item in (*holder.input, *holder.initializer)))  # type: ignore[attr-defined]


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, times in Counter(names).items() if name and times > 1]


def _shadowed(holder: onnx.GraphProto, outer: set[str]) -> list[str]:
    found, visible = [], outer.union(_sources(holder))
    for node in holder.node:
        for _, subgraph in subgraphs(node):
            found += _shadowed(subgraph, visible)
        found += [name for name in node.output if name and name in outer]
        visible.update(node.output)
    return found


def _are_equal(graph: Graph, holder: onnx.GraphProto, name: str) -> bool:
    try:
        first, *rest = (graph.weights.read(t) for t in holder.initializer if t.name == name)
    except MissingWeightError:
        return False
    return all(
        (other.dtype, other.shape, other.tobytes()) == (first.dtype, first.shape, first.tobytes())
        for other in rest
    )
