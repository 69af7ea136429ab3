"""The dim algebra, against Python's integers."""

import random

import pytest

from onnxscope.shapes import algebra
from onnxscope.shapes.algebra import Symbol, format_dim, of_atom, parse


def symbols():
    return {"a": of_atom(Symbol("a", 1)), "b": of_atom(Symbol("b", 0))}


def random_text(choices, depth):
    if not depth or choices.random() < 0.15:
        return choices.choice(["a", "a", "b", str(choices.randint(-4, 9))])
    left, right = (random_text(choices, depth - 1) for _ in range(2))
    divisor = choices.choice(["2", "3", "4", "8", "-3", "a", "(a + b)"])
    forms = ["({0} + {1})", "({0} - {1})", "({0} * {1})", "min({0}, {1})", "max({0}, {1})"]
    return choices.choice([*forms, "({0} // {2})", "({0} % {2})"]).format(left, right, divisor)


def test_simplifying_spelling_and_bounding_never_change_a_value():
    choices = random.Random(0)
    for _ in range(1500):
        text = random_text(choices, 4)
        dim = algebra.shortened(parse(text, symbols()))
        if dim is None:  # It grew too long.
            continue
        given, simplified = (compile(t, "dim", "eval") for t in (text, format_dim(dim)))
        for _ in range(8):
            sizes = {"a": choices.randint(1, 20), "b": choices.randint(0, 12)}
            value = eval(given, {}, sizes)
            assert eval(simplified, {}, sizes) == value, (text, sizes)
            assert algebra.lower(dim) <= value <= algebra.upper(dim), (text, sizes)


@pytest.mark.parametrize(
    ("text", "simplest"),
    [
        ("a + (4 - a % 4) % 4", "4 * ((a + 3) // 4)"),
        ("((a - 1) // 2 + 1 - 1) // 2 + 1", "(a + 3) // 4"),
        ("a - a // 2", "(a + 1) // 2"),
        ("(a * a * 12 + a * b * 12) // (4 * (a + b))", "3 * a"),
        ("max(min(a, 512), a)", "a"),
        ("a * b + 2 * a + b + 2", "(a + 1) * (b + 2)"),
    ],
)
def test_dims_come_out_as_a_person_would_write_them(text, simplest):
    assert format_dim(algebra.shortened(parse(text, symbols()))) == simplest


@pytest.mark.parametrize("text", ["open('x')", "a.real", "a ** 9", "1 // 0", "(" * 500, "c", ""])
def test_other_text_is_no_dim(text):
    assert parse(text, symbols()) is None
