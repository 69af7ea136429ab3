"""Holds inferred shapes against what onnxruntime really produces."""

import numpy as np
import onnx

import onnxscope
from tests.support.models import plain_run


def observe(model, feeds):
    """Every top-level tensor's array, from a run that ignores the file's declarations."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model if isinstance(model, onnx.ModelProto) else onnx.load(model))
    del proto.graph.value_info[:]
    for output in proto.graph.output:
        output.ClearField("type")
    values = {**feeds, **plain_run(proto, feeds, expose=True)}
    return {name: value for name, value in values.items() if isinstance(value, np.ndarray)}


def mistakes(shapes, arrays):
    """Where inference and a run disagree. Python evaluates the dims, as a user's script would."""
    sizes = {
        name: arrays[symbol.tensor].shape[symbol.axis]
        for name, symbol in shapes.symbols.items()
        if symbol.tensor in arrays
    }
    found = []
    for name, array in arrays.items():
        said = shapes[name]
        dtype = "string" if array.dtype.kind in "OU" else array.dtype.name
        shape = said.shape and tuple(eval(str(dim), {}, sizes) for dim in said.shape)
        if said.dtype not in (None, dtype) or shape not in (None, array.shape):
            found.append(f"{name} is {dtype} {array.shape}, not {said} at {sizes}")
    broken = shapes.analysis.violated(sizes)
    return found + [f"it ran, although {constraint} at {sizes}" for constraint in broken]


def assert_resolved(model, *feeds):
    """Nothing is unknown, and every run agrees. Returns the shapes."""
    shapes = onnxscope.infer_shapes(model)
    top = shapes.graph.tensors
    assert [id for id in shapes.unknown if id in top] == [], shapes.causes
    for given in feeds:
        assert mistakes(shapes, observe(model, given)) == []
    return shapes


def ones(**shapes):
    return {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
