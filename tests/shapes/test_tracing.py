"""Where the two dims of a clash were born."""

import numpy as np

import onnxscope
from onnxscope.shapes import trace_dims
from tests.shapes.judge import ones
from tests.support.models import case_files, parse


def first_clash(graph, feeds, **options):
    trace = trace_dims(graph, feeds, **options)
    clash = trace.clashes()[0]
    assert clash.node == onnxscope.run(graph, feeds).failure.node.id
    return [trace.origins_of(side.dim) for side in (clash.left, clash.right)]


def clash_of_case(name):
    model, inputs = case_files(name)
    return first_clash(onnxscope.load(model), dict(np.load(inputs)))


def places(origins):
    return [(origin.kind, origin.axis, origin.value) for origin in origins]


def test_a_slice_that_clamps_leads_to_the_table_and_to_the_input():
    fed, clamped = clash_of_case("sequence_too_long")

    assert places(fed) == [("input", 1, 20)]
    assert (clamped[0].kind, clamped[0].value) == ("weight", 16)
    assert ("input", 1, 20) in places(clamped)


def test_a_minus_one_leads_to_the_batch_and_to_the_baked_in_one():
    absorbed, weight = clash_of_case("batch_absorbed")

    assert {("input", 0, 3), ("constant", None, 1)} <= set(places(absorbed))
    assert [origin.kind for origin in weight] == ["weight"]


def test_k_leads_to_its_constant():
    items, k = clash_of_case("too_few_for_topk")

    assert (places(items)[0], places(k)) == (("input", 1, 8), [("constant", None, 10)])


def test_a_path_enters_functions_and_a_run_settles_what_depends_on_values():
    model = parse(
        """(float[n] x) => (float[?, ?] z) {
        [find] where = NonZero(x)
        y = Cast<to = 1>(where)
        z = local.Shift(y, bias)
        }
        <domain: "local", opset_import: ["": 18]>
        Shift (a, b) => (c) { c = Add(a, b) }""",
        domains=["local"],
        bias=np.ones(3, np.float32),
    )

    [found], [bias] = first_clash(onnxscope.load(model), ones(x=5), observed={"where": (1, 5)}.get)

    assert (found.kind, found.node, found.path) == ("data", "find", ("where", "y", "a"))
    assert (bias.kind, bias.path) == ("weight", ("bias", "b"))
