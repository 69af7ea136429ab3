"""Walks, the wiring of subgraphs, and what each tensor depends on."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import onnxscope
from onnxscope.graph.analysis.dependence import Dependence, constant_ids, dependence_of
from onnxscope.graph.analysis.traversal import downstream, final_uses, needed_nodes, upstream
from onnxscope.graph.analysis.usage import tensors_that_matter
from onnxscope.graph.analysis.weight_flow import copies_of
from onnxscope.graph.analysis.wiring import wiring_of

HEADER = '<ir_version: 9, opset_import: ["": 18, "local": 1]>'
# In each iteration, `a` takes the value of `b`. So `b0` reaches `a_end` only by being carried.
LOOP = """
g (int64 trips, float[2] a0, float[2] b0, float[2] c0, float[2] step)
    => (float[2] a_end, float[2] b_end, float[2] c_end, float[N, 2] rows) {
  a_end, b_end, c_end, rows = Loop (trips, , a0, b0, c0) <body = body (
      int64 i, bool go, float[2] a, float[2] b, float[2] c)
      => (bool go_on, float[2] a_next, float[2] b_next, float[2] c_next, float[2] row) {
    go_on = Identity (go)
    a_next = Identity (b)
    b_next = Add (b, step)
    c_next = Neg (c)
    row = Identity (a)
  }>
}"""
SCAN = """
g (float[2] s0, float[2] t0, float[2, 3] xs) => (float[2] s_end, float[2, 3] ys, float[2] t_out) {
  s_end, t_end, ys = Scan (s0, t0, xs) <num_scan_inputs = 1, scan_input_axes = [1],
      scan_output_axes = [1], scan_output_directions = [1],
      body = body (float[2] s, float[2] t, float[2] x)
      => (float[2] s_next, float[2] t_next, float[2] y) {
    s_next = Add (s, x)
    t_next = Neg (t)
    y = Identity (s)
  }>
  t_out = Identity (t_end)
}"""
IF = """
g (bool which, float[2] p, float[2] q, float[2] r) => (float[2] y, float[2] z) {
  y, z = If (which) <
    then_branch = yes () => (float[2] y1, float[2] z1) { y1 = Neg (p) z1 = Neg (r) },
    else_branch = no () => (float[2] y2, float[2] z2) { y2 = Neg (q) z2 = Identity (r) }>
}"""
CALL = """
g (float[2] p, float[2] q) => (float[2] y, float[2] z) { z, y = local.Swap (p, q) }
<domain: "local", opset_import: ["": 18]>
Swap (first, second) => (one, two) { one = Neg (second) two = Neg (first) }"""


def parse(text):
    return onnx.parser.parse_model(HEADER + text)


def load(text):
    return onnxscope.load(parse(text))


def observed_influence(model):
    """The (input, output) pairs in which onnxruntime shows that one changes the other."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    rng, choices = np.random.default_rng(0), {}
    for info in session.get_inputs():
        special = {"tensor(int64)": [np.array(0), np.array(3)]}
        special["tensor(bool)"] = [np.array(False), np.array(True)]
        choices[info.name] = special.get(info.type) or list(rng.random((2, *info.shape), "float32"))
    found = set()
    for values in itertools.product(*choices.values()):
        feed = dict(zip(choices, values, strict=True))
        before = session.run(None, feed)
        for name in choices:
            after = session.run(None, feed | {name: choices[name][0]})
            for output, one, other in zip(session.get_outputs(), before, after, strict=True):
                if not np.array_equal(one, other):
                    found.add((name, output.name))
    return found


@pytest.mark.parametrize(
    ("text", "extra"),
    # The length of what is scanned is the number of iterations, which no run here changes.
    [(LOOP, set()), (SCAN, {("xs", "t_out")}), (IF, set()), (CALL, set())],
    ids=["Loop", "Scan", "If", "call"],
)
def test_both_walks_link_the_inputs_and_outputs_that_onnxruntime_links(text, extra):
    graph = load(text)
    pairs = [(i.id, o.id) for i in graph.inputs for o in graph.outputs]
    expected = observed_influence(parse(text)) | extra

    assert {(i, o) for i, o in pairs if i in upstream(graph, [o])} == expected
    assert {(i, o) for i, o in pairs if o in downstream(graph, [i])} == expected


def test_a_predicate_stops_a_walk_at_ops_but_not_at_the_edge_of_a_subgraph():
    graph = load(LOOP)

    def copies(node, position):
        return node.op_type == "Identity"

    reached = set(downstream(graph, ["b0"], copies))
    assert reached == {"b0", "b", "b_end", "a_next", "a", "a_end", "row", "rows"}
    assert [(n.op_type, at) for n, at in final_uses(graph, "b0", copies)] == [("Add", 0)]
    assert [(n.op_type, at) for n, at in final_uses(graph, "trips", copies)] == [("Loop", 0)]
    assert "step" not in upstream(graph, ["rows"], avoid={"b_next"})


def test_needed_nodes_take_a_subgraph_whole_and_stop_at_what_is_given():
    graph = load(SCAN)

    assert [node.op_type for node in needed_nodes(graph, ["t_out"])] == ["Identity", "Scan"]
    assert [node.op_type for node in needed_nodes(graph, ["t_out"], {"t_end"})] == ["Identity"]


def test_a_scan_of_opset_8_takes_the_sequence_lengths_first():
    model = parse(SCAN.replace("Scan (s0", "Scan (, s0"))
    model.opset_import[0].version = 8
    wiring = wiring_of(onnxscope.load(model).nodes[0].bodies["body"])

    assert (wiring.passed, wiring.initial) == (("s0", "t0", "xs"), ("s0", "t0"))


def test_walks_end_on_a_cycle_and_on_a_loop_with_too_few_operands():
    cycle = load("g (float x) => (float y) { a = Add (x, y) y = Neg (a) }")
    short = load(LOOP.replace("(trips, , a0, b0, c0)", "(trips)"))

    assert list(upstream(cycle, ["y"])) == ["y", "a", "x"]
    assert "step" in upstream(short, ["a_end"])


def test_a_random_value_that_a_loop_carries_makes_its_input_vary():
    levels = dependence_of(
        load("""
        g () => (float[2] last, float[2] other) <int64 n = {3}, float[2] w = {1, 2}> {
          last, other = Loop (n, , w, w) <body = body (int64 i, bool go, float[2] a, float[2] b)
              => (bool go_on, float[2] drawn, float[2] b_next) {
            go_on = Identity (go)
            drawn = RandomUniform <shape = [2]> ()
            b_next = Neg (b)
          }>
        }""")
    )

    assert levels["a"] == levels["last"] == Dependence.VALUES
    assert levels["i"] == levels["b_next"] == Dependence.SIZES


def test_constants_are_followed_through_a_call_and_from_what_is_known():
    graph = load(
        """
        g (float[N] x) => (int64[1] size, float[2] v, float[2] noise) <float[2] w = {1, 2}> {
          size, v = local.F (x, w)
          noise = RandomNormalLike (w)
        }
        <domain: "local", opset_import: ["": 18]>
        F (p, q) => (s, t) { s = Shape (p) t = Neg (q) }"""
    )

    assert dependence_of(graph)["size"] == Dependence.SIZES
    assert constant_ids(graph) == {"w", "q", "t", "v"}
    assert constant_ids(graph, known={"s"}, opaque={"t"}) == {"w", "q", "s", "size"}


def test_a_carried_value_that_reaches_no_output_does_not_matter():
    graph = load(LOOP.replace("float[2] c_end, ", ""))

    assert {t.id for t in graph.inputs} - tensors_that_matter(graph) == {"c0"}


def test_a_weight_is_followed_around_a_loop_for_privacy():
    found = copies_of(load(LOOP), ["b0"])

    assert {"a", "a_end", "rows"} <= found
    assert found.isdisjoint({"b_next", "c_end"})


def test_check_finds_an_infinite_factor_that_enters_a_loop():
    model = parse(LOOP.replace("Add (b, step)", "Mul (b, step)").replace("float[2] b0, ", ""))
    weight = onnx.numpy_helper.from_array(np.array([np.inf, 1], np.float32), "b0")
    model.graph.initializer.append(weight)

    (finding,) = [f for f in onnxscope.check(model).findings if f.kind == "non_finite"]
    assert (finding.op_type, finding.severity) == ("Mul", "error")
