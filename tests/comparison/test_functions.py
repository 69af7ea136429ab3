"""Faults inside functions and loops, whether the reference renames the functions or inlines them."""

import re

import numpy as np
import pytest
from onnx.inliner import inline_local_functions

import onnxscope
from tests.support.models import parse

TEXT = """
(float[4, 6] x) => (float[4, 6] y) {
    aa = local.Block<slope = 0.1>(x, First)
    y = Loop(Trips, True, aa) <body = g(int64 ii, bool cc, float[4, 6] hh) => (bool go, float[4, 6] nn) {
        go = Identity(cc)
        [product] mm = MatMul(hh, Second)
        [test] big = Greater(ii, One)
        zz = If(big) <
            then_branch = yes() => (float[4, 6] uu) { [taken] uu = Tanh(mm) },
            else_branch = no() => (float[4, 6] vv) { vv = Sigmoid(mm) }
        >
        nn = local.Block<slope = 0.3>(zz, Third)
    }>
}
<domain: "local", opset_import: ["": 18]>
Block<slope>(pp, ww) => (qq) {
    [inner_product] tt = MatMul(pp, ww)
    ll = LeakyRelu<alpha: float = @slope>(tt)
    [inner_last] qq = Erf(ll)
}
"""
FIRST, SECOND, THIRD, OTHER = np.random.default_rng(0).normal(size=(4, 6, 6)).astype(np.float32)
FEEDS = {"x": OTHER[:4]}


def model(text=TEXT, **changed):
    weights = {"First": FIRST, "Second": SECOND, "Third": THIRD, "Trips": 4, "One": 1, "True": True}
    return parse(text, domains=["local"], **weights | changed)


@pytest.fixture(scope="module", params=["same", "renamed", "inlined"])
def reference(request):
    other = model(re.sub(r"\b(([a-z])\2)\b", r"\1_2", TEXT).replace("Block", "Layer"))
    models = {"same": model(), "renamed": other, "inlined": inline_local_functions(other)}
    return onnxscope.run(models[request.param], FEEDS)


def test_the_unchanged_model_matches_without_a_warning(reference):
    diff = onnxscope.compare(model(), reference)
    assert diff.match
    assert not diff.findings


@pytest.mark.parametrize(
    ("faulty", "node"),
    [
        (model(First=OTHER), "inner_product"),
        (model(Second=OTHER), "product"),
        (model(TEXT.replace("Tanh", "Sin")), "taken"),
        (model(TEXT.replace("Greater", "Less")), "test"),
        (model(TEXT.replace("Erf", "Atan")), "inner_last"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_only_the_faulty_node_is_blamed(reference, faulty, node):
    diff = onnxscope.compare(faulty, reference)
    assert {blame.node for blame in diff.blame} == {node}
    assert {finding.node for finding in diff.findings} == {node}


def test_an_inlined_model_is_compared_with_its_original():
    faulty = inline_local_functions(model(First=OTHER))
    [blame] = onnxscope.compare(faulty, model(), FEEDS).blame
    assert blame.node.startswith("inner_product")


def test_the_evaluator_takes_an_attribute_from_a_call():
    assert onnxscope.compare(model(), "evaluator", FEEDS).match
