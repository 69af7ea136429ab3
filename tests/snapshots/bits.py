"""Compares values bit for bit."""

import numpy as np


def bits(value):
    """A value in a form whose `==` tells -0.0 from 0.0, and one NaN from another."""
    if isinstance(value, np.ndarray):
        content = value.tolist() if value.dtype.hasobject else value.tobytes()
        return value.dtype.name, value.shape, content
    if isinstance(value, list):
        return [bits(item) for item in value]
    if isinstance(value, dict):
        return [(key, bits(item)) for key, item in value.items()]
    return repr(value)


def assert_same_run(saved, original):
    assert saved.to_dict() == original.to_dict()
    assert list(saved) == list(original)
    assert bits(saved.inputs) == bits(original.inputs)
    for key in original:
        assert bits(saved[key]) == bits(original[key]), key
