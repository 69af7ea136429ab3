"""Makes one model out of two: some tensors of the first are computed by nodes of the second."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnxscope.graph import Graph, Node, element_type, tensors_of_attributes, tensors_of_function
from onnxscope.graph.analysis import postorder
from onnxscope.graph.io import copy_proto
from onnxscope.transforms.names import Names, rename_reads
from onnxscope.transforms.rewriting import reindexed, remove_where

# A tensor of the result: whose it is ("own", "donor" or "read"), and its id there.
_Key = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Link:
    """Take the value of this tensor of the other model, cast to `dtype` if that is given."""

    tensor: str
    dtype: str | None = None


def grafted(
    graph: Graph, donor: Graph, replaced: Mapping[str, Link], read: Mapping[str, Link]
) -> Graph:
    """`replaced` links top-level tensors of `graph` to the donor's, by id.

    The donor computes those with its own nodes and weights, from the tensors that `read` links
    back to `graph`. What no output needs is left out.
    """
    model = copy_proto(graph)
    _Graft(graph, donor, replaced, read).write(model)
    return reindexed(graph, model)


class _Graft:
    def __init__(
        self, graph: Graph, donor: Graph, replaced: Mapping[str, Link], read: Mapping[str, Link]
    ) -> None:
        self._graphs = {"own": graph, "donor": donor}
        self._links = {("own", id): link for id, link in replaced.items()}
        self._links |= {("read", id): link for id, link in read.items()}
        self._order = self._in_running_order()
        self._names = self._assign_names()

    def write(self, model: onnx.ModelProto) -> None:
        own, main = self._graphs["own"], model.graph
        del main.node[:]
        kept = {tensor.name for tensor in own.inputs}
        kept.update(own.tensor(id).name for side, id in self._order if side == "own")
        # onnxruntime's quantizer leaves the weights that it replaced among the inputs.
        for items in (main.initializer, main.input, main.value_info):
            remove_where(items, lambda item: item.name not in kept)
        written: set[Node] = set()
        node_names = Names(n.name for n in map(self._maker, self._order) if n and n.graph is own)
        for key in self._order:
            node = self._maker(key)
            if key in self._links:
                self._write_link(main, key, node_names)
            elif node and node not in written:
                written.add(node)
                self._write_node(model, key[0], node, node_names)
            elif key[0] == "donor" and node is None:
                main.initializer.append(self._donated(key))
        model.ir_version = max(model.ir_version, self._graphs["donor"].ir_version, 4)

    def _key(self, side: str, id: str) -> _Key:
        """Where a value really comes from: a link that casts nothing is followed."""
        key = ("read", id) if side == "donor" and ("read", id) in self._links else (side, id)
        link = self._links.get(key)
        if link is None or link.dtype or (side == "own" and self._is_output(id)):
            return key
        if side == "own":
            return ("donor", link.tensor)
        return self._key("own", link.tensor)

    def _is_output(self, id: str) -> bool:
        return any(tensor.id == id for tensor in self._graphs["own"].outputs)

    def _maker(self, key: _Key) -> Node | None:
        return None if key in self._links else self._graphs[key[0]].producer(key[1])

    def _needs(self, key: _Key) -> Sequence[_Key]:
        if link := self._links.get(key):
            return [("donor", link.tensor) if key[0] == "own" else self._key("own", link.tensor)]
        node = self._maker(key)
        return [self._key(key[0], id) for id in node.reads] if node else []

    def _in_running_order(self) -> list[_Key]:
        roots = [("own", tensor.id) for tensor in self._graphs["own"].outputs]
        return postorder(roots, self._needs)

    def _assign_names(self) -> dict[_Key, str]:
        own, donor = self._graphs["own"], self._graphs["donor"]
        names = {key: own.tensor(key[1]).name for key in self._order if key[0] == "own"}
        inner = (t.name for t in own.index.tensors.values() if t.graph is not own)
        self._free = Names([*names.values(), *inner, *(tensor.name for tensor in own.inputs)])
        for key in self._order:
            if key[0] != "own":
                name = donor.tensor(key[1]).name
                names[key] = self._free.fresh(f"{name}_restored" if key[0] == "read" else name)
        return names

    def _write_link(self, main: onnx.GraphProto, key: _Key, node_names: Names) -> None:
        source, name, dtype = (
            self._names[self._needs(key)[0]],
            self._names[key],
            self._links[key].dtype,
        )
        op_type, to = ("Cast", {"to": element_type(dtype)}) if dtype else ("Identity", {})
        label = node_names.fresh(f"{name}_{op_type}")
        main.node.append(helper.make_node(op_type, [source], [name], label, **to))  # type: ignore[arg-type]

    def _write_node(self, model: onnx.ModelProto, side: str, node: Node, node_names: Names) -> None:
        graph, proto = self._graphs[side], model.graph.node.add()
        proto.CopyFrom(node.proto)
        rename_reads(
            proto, {graph.tensor(id).name: self._names[self._key(side, id)] for id in node.reads}
        )
        for at, id in enumerate(node.outputs):
            if (side, id) in self._names and (side, id) not in self._links:
                proto.output[at] = self._names[side, id]
            elif id:
                proto.output[at] = self._free.fresh(proto.output[at])
        if side == "own":
            return
        proto.name = proto.name and node_names.fresh(proto.name)
        for stored in tensors_of_attributes(proto.attribute):
            graph.weights.inline(stored)
        imported = {opset.domain for opset in model.opset_import}
        missing = (d for d in graph.opsets if d and d not in imported)
        model.opset_import.extend(helper.make_opsetid(d, graph.opsets[d]) for d in missing)
        if node.bodies:
            self._add_functions(model)

    def _add_functions(self, model: onnx.ModelProto) -> None:
        donor = self._graphs["donor"]
        present = {(f.domain, f.name, f.overload) for f in model.functions}
        for key, function in donor.index.functions.items():
            if key not in present:
                model.functions.append(function)
                for stored in tensors_of_function(model.functions[-1]):
                    donor.weights.inline(stored)

    def _donated(self, key: _Key) -> onnx.TensorProto:
        return numpy_helper.from_array(
            np.asarray(self._graphs["donor"].tensor(key[1]).value()), self._names[key]
        )
