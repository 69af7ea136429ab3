"""The table of actions: every edit that a command emits. docs/reports.md lists them.

To add one, write a function with its name under `on_array`, `on_feeds`, `on_model` or `on_graph`,
and add it to that list. Its keyword parameters are the edit's arguments. An action on the feeds
also says in `losses.py` what it loses of the user's data.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import onnx
from numpy.typing import NDArray

from onnxscope.errors import OnnxscopeError, did_you_mean
from onnxscope.findings import Edit
from onnxscope.graph import Graph, ValueType
from onnxscope.graph.io import copy_proto
from onnxscope.inputs import Value
from onnxscope.transforms.computed_operands import drop_declarations_after, with_computed_operands
from onnxscope.transforms.definitions import expand_node
from onnxscope.transforms.duplicate_names import with_unique_names
from onnxscope.transforms.names import Names, rename_reads
from onnxscope.transforms.node_rewrites import with_nodes_rewritten
from onnxscope.transforms.opset_forms import convert_node, convert_opset
from onnxscope.transforms.reshape_targets import with_reshape_targets
from onnxscope.transforms.retyping import cast_around, set_dtype
from onnxscope.transforms.rewriting import find_graph, find_node, reindexed, remove_where
from onnxscope.transforms.widening import with_nodes_in_float32

Feeds = Mapping[str, Value]
Array = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Action:
    """One kind of edit. `apply` takes what it acts on and a run of such edits, and gives a copy."""

    acts_on: Literal["feeds", "graph"]
    apply: Callable[[Any, Sequence[Edit]], Any]


ACTIONS: dict[str, Action] = {}


def apply_edits(
    graph: Graph, feeds: Feeds, edits: Sequence[Edit]
) -> tuple[Graph, dict[str, Value]]:
    """The edited graph and feeds. Those given are not changed.

    Consecutive edits of one action are made together, so their ids all refer to the same graph.
    """
    state: dict[str, Any] = {"graph": graph, "feeds": dict(feeds)}
    for name, group in itertools.groupby(edits, lambda edit: edit.action):
        if (action := ACTIONS.get(name)) is None:
            raise OnnxscopeError(f"There is no edit named {name!r}.{did_you_mean(name, ACTIONS)}")
        state[action.acts_on] = action.apply(state[action.acts_on], list(group))
    return state["graph"], state["feeds"]


def on_feeds(change: Callable[..., None], name: str = "") -> None:
    """Register `change(feeds, target, **arguments)`, which edits the dict but never its arrays."""

    def apply(feeds: Feeds, edits: Sequence[Edit]) -> Feeds:
        copy = dict(feeds)
        for edit in edits:
            change(copy, edit.target, **edit.arguments)
        return copy

    ACTIONS[name or change.__name__] = Action("feeds", apply)


def on_array(compute: Callable[..., Array]) -> None:
    """Register `compute(array, **arguments)`, which gives the new value of one feed."""

    def change(feeds: dict[str, Value], target: str, /, **arguments: Any) -> None:
        feeds[target] = np.array(compute(feeds[target], **arguments), order="C")

    on_feeds(change, compute.__name__)


def on_model(change: Callable[..., None]) -> None:
    """Register `change(model, graph, target, **arguments)`, which edits a copy of the protobuf."""

    def apply(graph: Graph, edits: Sequence[Edit]) -> Graph:
        model = copy_proto(graph)
        for edit in edits:
            change(model, graph, edit.target, **edit.arguments)
        return reindexed(graph, model)

    ACTIONS[change.__name__] = Action("graph", apply)


def on_graph(apply: Callable[[Graph, Sequence[Edit]], Graph]) -> None:
    """Register `apply(graph, edits)`, for an action that must see all its edits at once."""
    ACTIONS[apply.__name__] = Action("graph", apply)


@on_array
def cast(array: Array, dtype: str) -> Array:
    return array.astype(dtype)


@on_array
def clip(array: Array, min: float, max: float) -> Array:
    return np.clip(array, min, max).astype(array.dtype)


@on_array
def extend_mask(array: Array, before: int = 0, after: int = 0) -> Array:
    """Lengthen the last axis with ones."""
    return np.pad(array, [*[(0, 0)] * (array.ndim - 1), (before, after)], constant_values=1)


@on_array
def reinterpret(array: Array, shape: Sequence[int], order: Sequence[int]) -> Array:
    """Undo a reshape from `shape`, and make the transposition that it stood for."""
    return array.reshape(shape).transpose(order)


@on_array
def rescale(array: Array, scale: Sequence[float], offset: Sequence[float], axis: int) -> Array:
    """Multiply and add, with one number for each position on the axis, or one for all."""
    along = (-1, *[1] * (array.ndim - axis - 1))
    return (array * np.reshape(scale, along) + np.reshape(offset, along)).astype(array.dtype)


@on_array
def replace_non_finite(array: Array, value: float) -> Array:
    return np.where(np.isfinite(array), array, array.dtype.type(value))


@on_array
def reshape(array: Array, shape: Sequence[int]) -> Array:
    return array.reshape(shape)


@on_array
def resize(array: Array, axis: int, size: int) -> Array:
    """Crop an axis, or lengthen it by repeating it."""
    if array.shape[axis] == 0:
        return np.ones((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    return array.take(np.arange(size), axis, mode="wrap")


@on_array
def set_elements(array: Array, indices: Sequence[Sequence[int]], value: Any) -> Array:
    changed = array.copy()
    for index in indices:
        changed[tuple(index)] = value
    return changed


@on_array
def transpose(array: Array, order: Sequence[int]) -> Array:
    return array.transpose(order)


@on_feeds
def drop_input(feeds: dict[str, Value], target: str) -> None:
    del feeds[target]


@on_feeds
def rename_input(feeds: dict[str, Value], target: str, name: str) -> None:
    feeds[name] = feeds.pop(target)


@on_feeds
def swap_inputs(feeds: dict[str, Value], target: str, other: str, evidence: str = "") -> None:
    feeds[target], feeds[other] = feeds[other], feeds[target]


@on_model
def add_output(model: onnx.ModelProto, graph: Graph, id: str, type: dict[str, Any]) -> None:
    """Make a tensor of the main graph an output too, after the others."""
    name = graph.tensor(id).name
    if all(info.name != name for info in model.graph.output):
        model.graph.output.add(name=name, type=ValueType.from_dict(type).to_proto())
        remove_where(model.graph.value_info, lambda info: info.name == name)


@on_model
def copy_output(model: onnx.ModelProto, graph: Graph, id: str, subgraph: str, name: str) -> None:
    """Make a node's subgraph return an Identity of an outer value, in place of that value."""
    holder = find_graph(model, graph.node(id).bodies[subgraph])
    assert isinstance(holder, onnx.GraphProto)
    names = Names.of(graph)
    for output in holder.output:
        if output.name == name:
            output.name = names.fresh(f"{name}_copy")
            holder.node.append(onnx.helper.make_node("Identity", [name], [output.name]))


@on_model
def declare(model: onnx.ModelProto, graph: Graph, id: str, type: dict[str, Any] | None) -> None:
    """Declare a tensor's type anew. None leaves it open."""
    tensor = graph.tensor(id)
    holder = find_graph(model, tensor.graph)
    interface = [*holder.input, *holder.output] if isinstance(holder, onnx.GraphProto) else []
    for info in (*interface, *holder.value_info):
        if info.name == tensor.name:
            info.ClearField("type")
            if type:
                info.type.CopyFrom(ValueType.from_dict(type).to_proto())
    remove_where(holder.value_info, lambda info: not info.HasField("type"))


@on_model
def exchange_input_names(model: onnx.ModelProto, graph: Graph, target: str, other: str) -> None:
    """Two inputs take each other's name. Each keeps its position, its type and its readers."""
    names, main = {target: other, other: target}, model.graph
    for info in (*main.input, *main.output, *main.value_info):
        info.name = names.get(info.name, info.name)
    for node in main.node:
        rename_reads(node, names)


@on_model
def import_opset(model: onnx.ModelProto, graph: Graph, domain: str, version: int) -> None:
    for imports in (model.opset_import, *(function.opset_import for function in model.functions)):
        if all((opset.domain or "ai.onnx") != (domain or "ai.onnx") for opset in imports):
            imports.append(onnx.helper.make_opsetid(domain, version))


@on_model
def sort_nodes(model: onnx.ModelProto, graph: Graph, target: str) -> None:
    """List each node after those that it reads, in subgraphs and functions too."""
    subgraphs = [inner for node in graph.walk() for inner in node.bodies.values()]
    for own in (graph, *subgraphs):
        order = {tuple(node.proto.output): at for at, node in enumerate(own.nodes)}
        nodes: Any = find_graph(model, own).node
        nodes.sort(key=lambda node, order=order: order[tuple(node.output)])


@on_model
def set_constant(model: onnx.ModelProto, graph: Graph, id: str, value: Any) -> None:
    """Give an initializer, or a Constant node's output, another value of the same dtype."""
    tensor = graph.tensor(id).origin
    replacement = onnx.numpy_helper.from_array(np.array(value, tensor.value().dtype), tensor.name)
    holder = find_graph(model, tensor.graph)
    if tensor.producer:
        attributes = find_node(model, tensor.producer).attribute
        attributes[0].CopyFrom(onnx.helper.make_attribute("value", replacement))
    elif isinstance(holder, onnx.GraphProto):
        remove_where(holder.initializer, lambda proto: proto.name == tensor.name)
        remove_where(holder.sparse_initializer, lambda proto: proto.values.name == tensor.name)
        holder.initializer.append(replacement)
    remove_where(holder.value_info, lambda info: info.name == tensor.name)


@on_model
def set_ir_version(model: onnx.ModelProto, graph: Graph, target: str, version: int) -> None:
    model.ir_version = version


@on_model
def set_opset(model: onnx.ModelProto, graph: Graph, domain: str, version: int) -> None:
    """Stamp another opset on the same nodes. It converts nothing."""
    for opset in (*model.opset_import, *(o for f in model.functions for o in f.opset_import)):
        if (opset.domain or "ai.onnx") == (domain or "ai.onnx"):
            opset.version = version


@on_model
def stop_dropout(model: onnx.ModelProto, graph: Graph, id: str) -> None:
    del find_node(model, graph.node(id)).input[2:]


@on_graph
def compute_in_float32(graph: Graph, edits: Sequence[Edit]) -> Graph:
    nodes, narrow = (
        {id for edit in edits for id in edit.arguments[key]} for key in ("nodes", "tensors")
    )
    return with_nodes_in_float32(graph, nodes, narrow)


@on_graph
def rewrite_node(graph: Graph, edits: Sequence[Edit]) -> Graph:
    return with_nodes_rewritten(graph, {edit.target: edit.arguments for edit in edits})


@on_graph
def set_reshape_target(graph: Graph, edits: Sequence[Edit]) -> Graph:
    return with_reshape_targets(graph, {edit.target: edit.arguments for edit in edits})


@on_graph
def rename_duplicates(graph: Graph, edits: Sequence[Edit]) -> Graph:
    return with_unique_names(graph)[0]


on_graph(cast_around)
on_graph(convert_node)
on_graph(convert_opset)
on_graph(expand_node)
on_graph(set_dtype)


@on_graph
def compute_operand(graph: Graph, edits: Sequence[Edit]) -> Graph:
    return with_computed_operands(graph, edits)


@on_model
def free_axis(model: onnx.ModelProto, graph: Graph, target: str, axis: int, name: str) -> None:
    """Declare an input's axis dynamic. What is declared after it held the old size, and goes."""
    info = next(info for info in model.graph.input if info.name == target)
    info.type.tensor_type.shape.dim[axis].dim_param = name
    drop_declarations_after(model, graph, [target])


INPUT_ACTIONS = frozenset(name for name, action in ACTIONS.items() if action.acts_on == "feeds")
