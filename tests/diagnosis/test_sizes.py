import numpy as np
import pytest

from tests.support.downloads import full_size_path, minilm_inputs
from tests.support.findings import blamed, only_finding
from tests.support.models import case_files, export_path, parse


def ones(*shape):
    return np.ones(shape, "float32")


@pytest.mark.network
def test_minilm_with_600_tokens_blames_the_length_and_names_the_limit():
    finding = only_finding(
        full_size_path("minilm"), minilm_inputs(np.random.default_rng(0), 1, 600)
    )

    assert (finding.node, blamed(finding)) == ("/embeddings/Add_1", ("input_dim", "input_ids", 1))
    assert "at most 512" in finding.cause
    assert finding.fix.verified


@pytest.mark.parametrize(
    ("size", "axis", "nearest"),
    [((20, 27), 3, "20, 28"), ((21, 27), None, "20, 28"), ((2, 8), 2, "4, 8")],
)
def test_a_unet_names_the_axis_that_is_off_and_the_nearest_size(size, axis, nearest):
    finding = only_finding(export_path("unet"), {"image": ones(1, 3, *size)})

    assert blamed(finding) in [("input_dim", "image", at) for at in ([axis] if axis else [2, 3])]
    assert finding.fix.verified
    assert f"[1, 3, {nearest}]" in finding.fix.text


@pytest.mark.parametrize(
    ("nodes", "frozen"),
    [
        ("y = Reshape(x, c)", [2, 6, 2, 4]),
        ("y, z = Split<axis=1>(x, c)", [2, 4]),
        ("y = Expand(x, c)", [2, 6, 8]),
        ("i = Cast<to=7>(x) y = Add(i, c)", np.arange(6).reshape(6, 1)),
    ],
)
def test_a_size_frozen_in_a_constant_blames_that_constant(nodes, frozen):
    model = parse(f"(float[2, S, 8] x) => (y) {{ {nodes} }}", c=frozen)

    for finding in (only_finding(model, {"x": ones(2, 9, 8)}), only_finding(model)):
        assert (finding.kind, finding.severity, *blamed(finding)[:2]) == (
            "shape_mismatch",
            "error",
            "constant",
            "c",
        )


def test_a_constant_that_only_repeats_a_weights_size_is_not_blamed():
    model = parse(
        "(float[B, 4, W] x) => (y) { f = Reshape(x, c) y = MatMul(f, w) }", c=[0, 20], w=ones(20, 2)
    )

    assert blamed(only_finding(model, {"x": ones(2, 4, 7)})) == ("input_dim", "x", 2)


def test_generated_inputs_find_a_batch_that_a_reshape_absorbs():
    assert blamed(only_finding(case_files("batch_absorbed")[0]))[:2] == (
        "constant",
        "/Constant_output_0",
    )


def test_a_squeeze_without_axes_is_blamed_for_dropping_the_batch():
    model = parse("(float[B, 1, 4] x) => (y) { [sq] s = Squeeze(x) y = Concat<axis=1>(s, s) }")

    assert blamed(only_finding(model, {"x": ones(1, 1, 4)})) == ("node", "sq", None)


def test_a_fed_size_is_blamed_as_a_value():
    model = parse("(float[N] x, int64[1] k) => (y) { y, at = TopK(x, k) }")
    finding = only_finding(model, {"x": ones(4), "k": [9]})

    assert (blamed(finding), finding.fix.verified) == (("input", "k", (0,)), True)


def test_weights_that_do_not_fit_each_other_fail_on_any_input():
    model = parse(
        "(float[B, 4] x) => (y) { h = MatMul(x, a) y = MatMul(h, b) }", a=ones(4, 5), b=ones(6, 2)
    )
    finding = only_finding(model, {"x": ones(2, 4)})

    assert {source.name for source in finding.sources} == {"a", "b"}
    assert "any input" in finding.cause


def test_a_count_of_heads_is_not_taken_for_a_frozen_size():
    model = parse(
        """(float[B, S, 8] x, float[B, P, H, 4] past) => (y) {
            k = MatMul(x, w) heads = Reshape(k, c) y = Concat<axis=1>(past, heads)
        }""",
        w=ones(8, 8),
        c=[0, 0, 2, 4],
    )

    assert blamed(only_finding(model, {"x": ones(1, 3, 8), "past": ones(1, 5, 8, 4)})) == (
        "input_dim",
        "past",
        2,
    )


def test_an_image_that_is_off_on_one_axis_is_made_square():
    model = parse("(float[1, H, W] x) => (y) { f = Flatten(x) y = MatMul(f, w) }", w=ones(36, 2))
    finding = only_finding(model, {"x": ones(1, 6, 9)})

    assert (blamed(finding), finding.fix.text) == (
        ("input_dim", "x", 2),
        "give that axis size 6: x [1, 6, 6]",
    )


def test_a_size_that_runs_only_by_changing_the_batch_is_not_advised():
    model = parse(
        "(float[B, H, W] x) => (float[B, 2] y) { f = Reshape(x, c) y = MatMul(f, w) }",
        c=[-1, 169],
        w=ones(169, 2),
    )

    assert "x [1, 13, 13]" in only_finding(model, {"x": ones(1, 15, 15)}).fix.text


def test_a_size_that_runs_only_by_broadcasting_is_not_advised():
    model = parse("(float[7] x, float[M] mask) => (y) { y = Mul(x, mask) }")

    assert "size 7" in only_finding(model, {"x": ones(7), "mask": ones(2)}).fix.text


def test_a_negative_size_is_traced_to_the_value_that_made_it():
    model = parse("(float[1] x, int64[1] n) => (y) { m = Neg(n) y = Expand(x, m) }")

    assert blamed(only_finding(model, {"x": ones(1), "n": [2]})) == ("input", "n", (0,))


def test_a_later_failure_whose_fix_mends_them_all_is_the_one_finding():
    nodes = """size = Shape(x) patches = Div(size, cell) positions = Resize(table, , , patches)
        features = Conv<strides = [4]>(x, kernel) y = Add(positions, features)"""
    weights = {"cell": [1, 1, 4], "table": ones(1, 1, 5), "kernel": ones(1, 1, 4)}

    finding = only_finding(
        parse(f"(float[1, 1, N] x) => (y) {{ {nodes} }}", **weights), {"x": ones(1, 1, 3)}
    )

    assert (blamed(finding), finding.fix.verified) == (("input_dim", "x", 2), True)
    assert len(finding.related) == 1


def test_a_slice_that_clamped_is_said_to_take_its_size_from_the_table():
    nodes = "n = Shape<end = 1>(x) p = Slice(table, zero, n) y = Add(x, p)"
    model = parse(f"(float[N] x) => (y) {{ {nodes} }}", table=ones(4), zero=[0])

    details = dict(only_finding(model, {"x": ones(6)}).details)

    assert "table" in details["4 from"] and "input" not in details["4 from"]
