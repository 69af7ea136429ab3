"""ONNX's own test cases, with their sizes made symbolic."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnxscope
from tests.shapes.judge import mistakes
from tests.support.conformance import node_cases


@pytest.fixture(scope="module")
def cases():
    return [case for case in node_cases() if case.model]


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


def made_symbolic(case, *, stores_sizes):
    """Each axis longer than 1 is a symbol. Short vectors, which may hold sizes, can be stored."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    inputs, outputs = case.data_sets[0]
    names = [value.name for value in (*model.graph.input, *model.graph.output)]
    values = dict(zip(names, map(as_array, (*inputs, *outputs)), strict=False))
    for declared in list(model.graph.input):
        value = values.get(declared.name)
        if not isinstance(value, np.ndarray):
            continue
        if value.ndim < 2 and value.size <= 8:
            if stores_sizes:
                model.graph.input.remove(declared)
                model.graph.initializer.append(numpy_helper.from_array(value, declared.name))
            continue
        for axis, dim in enumerate(declared.type.tensor_type.shape.dim):
            if dim.dim_value > 1:
                dim.dim_param = f"{declared.name}_{axis}"
    for output in model.graph.output:
        output.ClearField("type")
    return model, {name: v for name, v in values.items() if isinstance(v, np.ndarray)}


@pytest.mark.parametrize("stores_sizes", [True, False])
def test_no_case_gets_a_wrong_shape_and_nearly_all_are_resolved(cases, stores_sizes):
    wrong, unresolved = {}, []
    # Functions that are written out are long, and much alike.
    cases = [case for at, case in enumerate(cases) if "expanded" not in case.name or at % 5 == 0]
    for case in cases:
        model, arrays = made_symbolic(case, stores_sizes=stores_sizes)
        shapes = onnxscope.infer_shapes(model)
        # The cases give only their outputs, so a symbol that is born earlier has no size.
        has_sizes = all(symbol.tensor in arrays for symbol in shapes.symbols.values())
        if has_sizes and (found := mistakes(shapes, arrays)):
            wrong[case.name] = found
        if not set(shapes.unknown).isdisjoint(arrays):
            unresolved.append(case.name)
    assert wrong == {}
    assert len(unresolved) < len(cases) * (0.04 if stores_sizes else 0.15), unresolved
