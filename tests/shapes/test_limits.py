"""Limits, frozen dims, wrong declarations and unknown ops."""

import numpy as np
import pytest

import onnxscope
from onnxscope.shapes import Analysis
from tests.shapes.judge import assert_resolved, ones
from tests.support.models import CASES, case_files, export_path, parse, plain_run


def runs(model, feeds):
    try:
        plain_run(model, feeds)
    except Exception:
        return False
    return True


def of_kind(shapes, kind):
    return [finding for finding in shapes.findings if finding.kind == kind]


def test_a_position_table_limits_the_length():
    limits = onnxscope.infer_shapes(export_path("gpt2")).limits["sequence"]

    assert (limits.max, limits.max_node) == (64, "/transformer/wpe/Gather")
    for length in (64, 65):
        ids = np.ones((1, length), np.int64)
        assert runs(export_path("gpt2"), {"input_ids": ids, "attention_mask": ids}) == (
            length == 64
        )


def test_the_heights_that_are_allowed_are_those_that_run():
    path = export_path("unet")
    shapes = onnxscope.infer_shapes(path)

    assert (shapes.limits["height"].min, shapes.limits["height"].multiple_of) == (4, 4)
    for height in range(1, 14):
        bound = onnxscope.infer_shapes(shapes.graph, dims={"height": height})
        works = runs(path, ones(image=(1, 3, height, 8)))
        assert (not of_kind(bound, "shape_mismatch")) == works
        assert (not shapes.analysis.violated({"height": height})) == works
    assert shapes.analysis.nearest_sizes({"height": 29, "width": 3})["height"] == 28


def test_a_skip_connection_that_adds_needs_a_multiple_too():
    model = parse(
        """(float[1, 1, n] x) => (float[?, ?, ?] y) {
        down = Conv<strides = [8]>(x, weight)
        up = Resize(down, "", scales)
        y = Add(x, up)
        }""",
        weight=np.ones((1, 1, 1), np.float32),
        scales=np.float32([1, 1, 8]),
    )

    assert onnxscope.infer_shapes(model).limits["n"].multiple_of == 8


def test_a_limit_on_a_sum_bounds_both_of_its_dims():
    model = parse(
        """(float[past] a, float[new] b) => (float[?] y) {
        old = Size(a)  added = Size(b)  total = Add(old, added)
        positions = Range(old, total, one)
        y = Gather(table, positions)
        }""",
        one=1,
        table=np.ones(100_000, np.float32),
    )
    analysis = Analysis(onnxscope.load(model))

    assert (analysis.limits["past"].max, analysis.limits["new"].max) == (99_999, 100_000)
    near = analysis.nearest_sizes({"past": 99_990, "new": 20}, fixed=["past"])
    assert near == {"past": 99_990, "new": 10}


def test_a_static_sibling_freezes_a_dim():
    model = parse(
        "(float[batch, length] x, float[1, 7] mask) => (float[?, ?] y) { y = Mul(x, mask) }"
    )

    [frozen] = of_kind(onnxscope.infer_shapes(model), "frozen_dim")

    assert frozen.message == "`length` is declared dynamic, but is frozen at 7"
    assert (frozen.sources[0].name, frozen.sources[0].axis) == ("mask", 1)


def test_a_reshape_constant_freezes_a_product():
    model = parse("(float[a, b, 4] x) => (float[?, ?] y) { y = Reshape(x, target) }", target=[6, 4])

    [frozen] = of_kind(onnxscope.infer_shapes(model), "frozen_dim")

    assert frozen.message.endswith("a * b is frozen at 6")
    assert (frozen.sources[0].name, frozen.sources[0].index) == ("target", (0,))


def test_a_minus_one_that_absorbs_the_batch_is_blamed_for_a_later_node():
    shapes = onnxscope.infer_shapes(case_files("batch_absorbed")[0])

    [frozen] = of_kind(shapes, "frozen_dim")
    assert (frozen.op_type, shapes.limits["batch"].frozen) == ("Gemm", 1)
    assert shapes.graph.consumers(frozen.sources[0].name)[0].op_type == "Reshape"


@pytest.mark.parametrize(
    ("declared", "severity"),
    [
        ("float[n, 4]", "warning"),
        ("float[1, 3]", "warning"),
        ("float[n, n]", "warning"),
        ("float[n]", "warning"),
        ("int64[n, 3]", "error"),
        ("float[rows, ?]", None),
    ],
)
def test_declarations_are_checked_and_not_trusted(declared, severity):
    model = parse(
        f"(float[n, 3] x) => (float[?, ?] z) <{declared} y> {{ y = Relu(x)  z = Neg(y) }}"
    )

    shapes = onnxscope.infer_shapes(model)

    assert str(shapes["z"]) == "float32 [n, 3]"
    found = [(f.severity, f.sources[0].name) for f in of_kind(shapes, "invalid_model")]
    assert found == ([(severity, "y")] if severity else [])


def test_an_unknown_op_is_one_cause_and_stops_nothing_else():
    model = parse(
        """(float[n, 3] x) => (float[?, ?] z, float[?, ?] other) {
        [odd] y = custom.Odd(x)
        lost = Relu(y)
        sizes = Shape(x)
        z = Reshape(lost, sizes)
        flat = Reshape(lost, rest)
        other = Transpose(x)
        }""",
        domains=["custom"],
        rest=[-1],
    )

    shapes = onnxscope.infer_shapes(model)

    assert (shapes["z"].shape, shapes["other"].shape) == (("n", 3), (3, "n"))
    [_, cause] = shapes.causes
    assert (cause.origin, cause.node, cause.tensors) == ("no_rule", "odd", 3)
    assert "no shape rule for custom.Odd" in cause.message


@pytest.mark.parametrize(
    "node",
    [
        "Reshape(x)",
        "Concat<axis = 9>(x, x)",
        "Conv(x, x)",
        "Transpose<perm = [5, 5]>(x)",
        "Slice(x, zero, zero, zero, zero)",
        'MaxPool<kernel_shape = "big">(x)',
        "If(x)",
        "Add(x, nowhere)",
        "Add(x, y)",
        "ConstantOfShape<value = 3>(zero)",
    ],
)
def test_a_malformed_node_does_not_abort_the_rest(node):
    model = parse(
        f"(float[n, 3] x) => (float[] y, float[] z) {{ y = {node}  z = Neg(x) }}", zero=[0]
    )

    assert onnxscope.infer_shapes(model)["z"].shape == ("n", 3)


def test_matched_nodes_share_a_symbol_and_random_ones_do_not():
    model = parse(
        """(float[n] x) => (int64[?, ?] a) {
        a = NonZero(x)  same = Identity(x)  b = NonZero(same)
        r = Bernoulli(x)  s = Bernoulli(x)  c = NonZero(r)  d = NonZero(s)
        }"""
    )

    shapes = onnxscope.infer_shapes(model)

    assert shapes["a"] == shapes["b"] != shapes["c"] != shapes["d"]


def test_the_last_position_of_a_range_is_followed():
    model = parse(
        """(float[n] x) => (float[?] y) {
        size = Size(x)
        positions = Range(zero, size, one)
        moved = Add(positions, one)
        end = Gather(moved, last)
        y = ConstantOfShape(end)
        }""",
        zero=0,
        one=1,
        last=[-1],
    )

    assert assert_resolved(model, ones(x=70))["y"].shape == ("n",)


@pytest.mark.parametrize("name", CASES)
def test_no_case_clashes_before_its_inputs_are_known(name):
    assert of_kind(onnxscope.infer_shapes(case_files(name)[0]), "shape_mismatch") == []
