import numpy as np
import pytest

import onnxscope
from onnxscope.comparison.diff import diff_graphs
from tests.support.models import parse


def model(last):
    text = f"(float[2] x) => (float[2] y) {{ t = Relu(x) z = Neg(x) v = Mul(z, w) {last} }}"
    return onnxscope.load(parse(text, w=np.float32([2, np.nan])))


@pytest.mark.parametrize(
    ("new", "old", "differs"),
    [
        ("y = Add(t, z)", "y = Add(z, t)", False),
        ("y = Mul(t, w)", "y = Mul(w, t)", False),
        ("y = Sum(t, z, v)", "y = Sum(v, t, z)", False),
        ("y = Sub(t, z)", "y = Sub(z, t)", True),
        ("y = Add(t, z)", "y = Add(v, t)", True),
        ("y = Elu<alpha = 1.0>(t)", "y = Elu(t)", False),
        ("y = Elu<alpha = 0.5>(z)", "y = Elu(z)", True),
    ],
)
def test_both_pairings_give_one_answer(new, old, differs):
    static = diff_graphs(model(new), model(old))
    compared = onnxscope.compare(model(new), model(old), {"x": np.float32([1, -3])})

    assert bool(static.changed or static.added or static.removed) == differs
    assert bool(compared.changes) == differs
