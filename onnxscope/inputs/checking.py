"""Holds feeds against a model's declared inputs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from onnxscope.display import shape_text
from onnxscope.graph import Graph, ValueType
from onnxscope.inputs.values import Value, type_of


@dataclass(frozen=True, slots=True)
class FeedProblem:
    """One reason for which onnxruntime would refuse the feeds."""

    kind: Literal["missing", "unknown", "dtype", "rank", "size"]
    name: str
    message: str
    axis: int | None = None


def check_feeds(graph: Graph, feeds: Mapping[str, Value]) -> list[FeedProblem]:
    """Every such reason at once, in the order of the model's inputs."""
    problems: list[FeedProblem] = []
    for tensor in (*graph.inputs, *graph.defaults):
        declared = graph.declarations.get(tensor.name) or ValueType()
        if tensor.name in feeds:
            problems += _mismatches(tensor.name, feeds[tensor.name], declared)
        elif tensor.kind == "input" and declared.kind != "optional":
            problems.append(FeedProblem("missing", tensor.name, f"{tensor.name} is not fed"))
    known = {tensor.name for tensor in (*graph.inputs, *graph.defaults)}
    unknown = [name for name in feeds if name not in known]
    return problems + [FeedProblem("unknown", n, f"the model has no input {n}") for n in unknown]


def _mismatches(name: str, value: Value, declared: ValueType) -> Iterator[FeedProblem]:
    if declared.kind == "optional":
        if value is not None and declared.element:
            yield from _mismatches(name, value, declared.element)
        return
    fed = type_of(value)
    if fed.kind != declared.kind:
        yield FeedProblem("dtype", name, f"{name} is a {fed.kind}, but the model takes {declared}")
    elif fed.kind == "sequence" and declared.element and declared.element.kind == "tensor":
        for item in value:
            if problems := list(_mismatches(name, item, ValueType(declared.element.dtype))):
                yield from problems
                return
    elif isinstance(value, np.ndarray):
        if declared.dtype not in (None, fed.dtype):
            yield FeedProblem(
                "dtype", name, f"{name} is {fed.dtype}, but the model takes {declared.dtype}"
            )
        # onnxruntime takes any shape for an input that is declared as a scalar.
        if not declared.shape:
            return
        shapes = (
            f"{name} has shape {shape_text(value.shape)}, "
            f"but the model takes {shape_text(declared.shape)}"
        )
        if value.ndim != len(declared.shape):
            yield FeedProblem("rank", name, shapes)
            return
        pairs = enumerate(zip(value.shape, declared.shape, strict=True))
        wrong = [axis for axis, (size, dim) in pairs if isinstance(dim, int) and dim != size]
        if wrong:
            yield FeedProblem("size", name, shapes, wrong[0])
