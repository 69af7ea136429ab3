"""The typed reasons, read from the errors of the installed onnxruntime."""

import numpy as np
import pytest

import onnxscope
from tests.support.models import parse

X = {"x": np.ones(2, "int16")}


@pytest.mark.parametrize(
    ("node", "kind"),
    [
        ("y = Nonesuch(x)", "unknown_op"),
        ("y = Tile(x, bad)", "other"),
        ("y = Pow(x, x)", "invalid_node"),
        ("y = Reshape(x, three)", "shape"),
    ],
)
def test_a_failure_has_a_typed_reason(node, kind):
    model = parse(f"(int16[N] x) => (y) {{ {node} }}", three=np.array([3]), bad=np.array([1, 1]))
    assert onnxscope.run(model, X).failure.reason.kind == kind


def test_a_version_that_is_too_new_has_its_limit():
    model = parse("(int16[2] x) => (int16[2] y) { y = Identity(x) }")
    model.opset_import[0].version = 999
    reason = onnxscope.run(model, X).failure.reason
    assert (reason.kind, reason.domain) == ("opset", "")

    model.opset_import[0].version = reason.limit
    assert onnxscope.run(model, X).failure is None
