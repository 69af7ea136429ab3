"""Carries out the edits of a Fix, on the inputs or on the graph. docs/reports.md lists them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from onnxscope.findings import Edit
from onnxscope.graph import Graph, ValueType
from onnxscope.inputs import Value
from onnxscope.transforms import rewriting
from onnxscope.transforms.reshape_targets import with_reshape_targets

Feeds = Mapping[str, Value]


def _set_elements(
    array: NDArray[Any], indices: Sequence[Sequence[int]], value: Any
) -> NDArray[Any]:
    changed = array.copy()
    for index in indices:
        changed[tuple(index)] = value
    return changed


def _replace_non_finite(array: NDArray[Any], value: float) -> NDArray[Any]:
    return np.where(np.isfinite(array), array, array.dtype.type(value))


def _resize(array: NDArray[Any], axis: int, size: int) -> NDArray[Any]:
    """Crop an axis, or lengthen it by repeating it."""
    if array.shape[axis] == 0:
        return np.ones((*array.shape[:axis], size, *array.shape[axis + 1 :]), array.dtype)
    return array.take(np.arange(size), axis, mode="wrap")


_ARRAY_EDITS: dict[str, Callable[..., NDArray[Any]]] = {
    "cast": lambda array, dtype: array.astype(dtype),
    "clip": lambda array, min, max: np.clip(array, min, max).astype(array.dtype),
    "replace_non_finite": _replace_non_finite,
    "reshape": lambda array, shape: array.reshape(shape),
    "resize": _resize,
    "set_elements": _set_elements,
    "transpose": lambda array, order: array.transpose(order),
}
INPUT_ACTIONS = frozenset({*_ARRAY_EDITS, "swap_inputs", "rename_input", "drop_input"})


def apply_edits(
    graph: Graph, feeds: Feeds, edits: Sequence[Edit]
) -> tuple[Graph, dict[str, Value]]:
    """The edited model and inputs. Those given are not changed."""
    edited = dict(feeds)
    for action, group in itertools.groupby(edits, lambda edit: edit.action):
        if action in INPUT_ACTIONS:
            for edit in group:
                _edit_inputs(edited, edit)
        else:
            graph = _edit_graph(graph, action, list(group))
    return graph, edited


def _edit_inputs(feeds: dict[str, Value], edit: Edit) -> None:
    name, arguments = edit.target, edit.arguments
    match edit.action:
        case "swap_inputs":
            feeds[name], feeds[arguments["other"]] = feeds[arguments["other"]], feeds[name]
        case "rename_input":
            feeds[arguments["name"]] = feeds.pop(name)
        case "drop_input":
            del feeds[name]
        case action:
            feeds[name] = np.array(_ARRAY_EDITS[action](feeds[name], **arguments), order="C")


def _edit_graph(graph: Graph, action: str, edits: Sequence[Edit]) -> Graph:
    if action == "stop_dropout":
        return rewriting.without_training_flags(graph, [edit.target for edit in edits])
    if action == "set_reshape_target":
        return with_reshape_targets(graph, {edit.target: edit.arguments for edit in edits})
    if action == "declare":
        types = {
            e.target: e.arguments["type"] and ValueType.from_dict(e.arguments["type"])
            for e in edits
        }
        return rewriting.with_declarations(graph, types)
    for edit in edits:
        match action:
            case "set_constant":
                dtype = graph.tensor(edit.target).value().dtype
                graph = rewriting.with_constant(
                    graph, edit.target, np.array(edit.arguments["value"], dtype)
                )
            case "set_opset":
                graph = rewriting.with_opset(graph, edit.target, edit.arguments["version"])
            case "set_ir_version":
                graph = rewriting.with_ir_version(graph, edit.arguments["version"])
            case _:
                raise ValueError(f"unknown edit {action!r}")
    return graph
