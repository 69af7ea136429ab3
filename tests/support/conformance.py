"""ONNX's backend node tests, through any way of running a model."""

import warnings

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases


def node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return collect_testcases(None)


def passes(case, run_model):
    """`run_model(model, feeds)` gives the outputs by name, or raises."""
    for inputs, expected in case.data_sets:
        feeds = dict(
            zip((i.name for i in case.model.graph.input), map(_plain, inputs), strict=False)
        )
        try:
            outputs = run_model(case.model, feeds)
            for info, value in zip(case.model.graph.output, expected, strict=False):
                _assert_close(outputs[info.name], _plain(value), case)
        except Exception:
            return False
    return True


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value if value is None else np.asarray(value)


def _assert_close(actual, expected, case):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        for one, other in zip(actual, expected, strict=True):
            _assert_close(one, other, case)
    elif expected.dtype.kind in "OUS":
        assert actual.tolist() == expected.astype(str).tolist()
    else:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.isbuiltin != 1:
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol)
