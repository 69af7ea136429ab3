"""A dim's name is any text that a file holds. It is parsed as arithmetic, and never evaluated."""

import random

import pytest

import onnxscope
from onnxscope.shapes.algebra.dim_text import parse as parse_dim
from tests.support.models import parse

PIECES = [
    *"n m 0 1 7 -1 1.5 1e999 True + - * / // % ** << ( ) , min( max( floor( Mod( Max( ceiling(".split(),
    *["9" * 30, " ", "\n", "\0", "\x1b[31m", "é", "'", "#", "[", "*n", "x=", "lambda:", ".real"],
]
EXTREMES = [
    "(" * 5000 + "n" + ")" * 5000,
    "-" * 19_000 + "n",
    "+".join(["n"] * 9000),
    "*".join(["(n+m+1)"] * 2000),
    "9**9**9**9",
    "n//0",
    "n%0",
    "min()",
    "__import__('sys').exit(3)",
]


def model_with_dim(text):
    model = parse("(float[n, m] a, float[k] b) => (float[j] y) { y = Concat<axis = 0>(b, b) }")
    for info in (model.graph.input[1], model.graph.output[0]):
        info.type.tensor_type.shape.dim[0].dim_param = text
    return model


def soups(number):
    draws = random.Random(0)
    return ["".join(draws.choices(PIECES, k=draws.randint(1, 7))) for _ in range(number)]


@pytest.mark.filterwarnings("error")
def test_any_text_is_a_dim_or_is_not_understood():
    parsed = [parse_dim(text, {"n": 6, "m": 4}) for text in (*soups(20_000), *EXTREMES)]

    assert {type(dim) for dim in parsed} == {int, type(None)}


@pytest.mark.timeout(60)
def test_any_text_as_a_dims_name_leaves_inference_working_and_printable():
    for text in (*soups(300), *EXTREMES):
        shapes = onnxscope.infer_shapes(model_with_dim(text))

        assert len(shapes.to_dict()["tensors"]["y"]["shape"]) == 1
        assert "\x1b" not in str(shapes)


def test_a_product_too_large_to_print_is_only_a_name():
    assert str(onnxscope.infer_shapes(model_with_dim("9" * 4000 + "*" + "9" * 4000)))
