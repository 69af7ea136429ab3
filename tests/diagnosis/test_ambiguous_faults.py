"""Where a fault has two readings that both run, neither is called a repair."""

import numpy as np
import pytest

import onnxscope
from onnxscope.transforms import apply_edits
from tests.support.findings import only_finding
from tests.support.models import parse


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def fixes(model, feeds):
    return [finding.fix for finding in onnxscope.diagnose(model, feeds).findings]


def difference_of(one, other):
    return parse(f"(float[2, 4] {one}, float[2, 4] {other}) => (y) {{ y = Sub({one}, {other}) }}")


@pytest.mark.parametrize(
    ("names", "fed", "kind"),
    [
        ("input_1 input_2", "input_0 input_1", "workaround"),
        ("input_0 input_1", "input1 input2", "workaround"),
        ("image_a image_b", "image1 image2", "workaround"),
        ("input_ids attention_mask", "input_ids token_type_ids", "workaround"),
        ("src tgt", "src src_mask", "workaround"),
        ("left right", "left labels", "workaround"),
        ("x1 x2", "x_2 x_1", "repair"),
        ("h_in c_in", "h0_in c0_in", "repair"),
        ("input_ids attention_mask", "ids mask", "repair"),
        ("input_ids attention_mask", "tokens attention_mask", "repair"),
        ("input_ids attention_mask", "input_ids atention_masks", "repair"),
    ],
)
def test_a_renaming_is_a_repair_only_if_the_names_pick_it(names, fed, kind):
    found = fixes(difference_of(*names.split()), dict.fromkeys(fed.split(), floats(2, 4)))

    assert {fix.kind for fix in found} == {kind}


def test_any_name_is_repaired_if_its_array_fits_only_one_input():
    model = parse("(float[2, 4] pixels, float[4] shift) => (y) { y = Sub(pixels, shift) }")

    assert only_finding(model, {"image": floats(2, 4), "shift": floats(4)}).fix.kind == "repair"


@pytest.mark.parametrize(
    ("dims", "x", "caution"),
    [
        ("T,batch,8", floats(2, 8, 5), "also runs"),
        ("n,b,8", floats(5, 8), "also runs"),
        ("batch,T,8", floats(8, 5, 12), "the other way around"),
        ("batch,T,8", floats(1, 3, 1, 8), "also runs"),
        ("batch,3,T,6,6", floats(4, 3, 6, 6), "may be frames"),
        ("batch,1,H,W", floats(3, 8, 8), "the colors of one"),
        ("T,1,8", floats(1, 5, 8), "if it is a batch as it stands"),
        ("1,3,2,2", np.arange(12).reshape(1, 3, 2, 2), "unscaled"),
        ("4", np.uint16([0, 900, 40_000, 7]), "unscaled"),
        ("2", np.complex64([1, 1 + 1j]), "1 of 2 values"),
        ("2", np.float64([1.7e9 + 3, 1.7e9 + 9]), "2 of 2 values"),
    ],
)
@pytest.mark.filterwarnings("ignore:Casting complex")
def test_an_array_with_two_readings_gets_a_caution(dims, x, caution):
    fix = only_finding(parse(f"(float[{dims}] x) => (y) {{ y = Neg(x) }}"), {"x": x}).fix

    assert (fix.kind, caution in fix.loses) == ("workaround", True)


@pytest.mark.parametrize(("op", "kind"), [("Add", "workaround"), ("Mul", "repair")])
def test_a_mask_of_bools_is_no_mask_to_add(op, kind):
    model = parse(f"(float[4] x, float[4] keep) => (y) {{ y = {op}(x, keep) }}")

    assert only_finding(model, {"x": floats(4), "keep": floats(4) > 0}).fix.kind == kind


def test_two_arrays_that_fit_each_others_input_may_be_swapped():
    model = parse("(float[1, 4, 6] a, float[1, 6, 4] b) => (y) { y = MatMul(a, b) }")

    fix = only_finding(model, {"a": floats(1, 6, 4), "b": floats(1, 4, 6)}).fix

    assert (fix.kind, "may be swapped" in fix.loses) == ("workaround", True)


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((1, 6, 6, 3), [1, 3, 8, 8]), ((1, 3, 6, 6), [1, 8, 8, 3]), ((1, 4, 6, 6), [1, 3, 8, 8])],
)
def test_a_resize_whose_sizes_are_for_another_layout_has_no_repair(shape, sizes):
    text = '(float[n, a, b, c] x) => (y) { y = Resize<mode="linear">(x, "", "", sizes) }'

    finding = only_finding(parse(text, sizes=np.int64(sizes)), {"x": floats(*shape)})

    assert (finding.fix.kind, "channels last" in finding.cause) == ("advice", True)


@pytest.mark.parametrize(
    ("fed", "result", "shape", "kind"),
    [
        ("n,2,2", "n,2", (3, 2, 2), "repair"),
        ("n,t,4", "m,2", (3, 1, 4), "workaround"),
        ("3,5,4", "3,5,2", (3, 5, 4), "repair"),
        ("3,5,4", "3,2,5", (3, 5, 4), "advice"),
    ],
)
def test_a_gemm_is_repaired_only_to_the_declared_sizes(fed, result, shape, kind):
    text = f"(float[{fed}] x) => (float[{result}] y) {{ y = Gemm(x, w) }}"

    assert fixes(parse(text, w=floats(4, 2)), {"x": floats(*shape)})[0].kind == kind


@pytest.mark.parametrize(
    ("op", "a", "b", "right"),
    [
        ("Add", np.uint8([100, 3]), np.int8([100, -4]), [200, -1]),
        ("And", np.int64([1, 0]), np.int64([1, 1]), [1, 0]),
        ("And", np.int64([1, 2]), np.int64([2, 2]), None),
        ("Sub", np.float64([2**30 + 1, 2**30 + 2]), np.float32([2**30] * 2), None),
    ],
)
def test_a_clash_of_dtypes_is_repaired_as_pytorch_computes_it_or_not_at_all(op, a, b, right):
    kinds = {"float32": "float", "float64": "double"}
    one, other = (kinds.get(value.dtype.name, value.dtype.name) for value in (a, b))
    model, feeds = (
        parse(f"({one}[2] a, {other}[2] b) => (y) {{ y = {op}(a, b) }}"),
        {"a": a, "b": b},
    )

    fix = only_finding(model, feeds).fix

    assert fix.kind == ("repair" if right else "advice")
    if right:
        repaired = apply_edits(onnxscope.load(model), feeds, fix.edits)
        assert onnxscope.run(*repaired).outputs["y"].tolist() == right


@pytest.mark.parametrize(("ignored", "warnings"), [(255, 0), (254, 1)])
def test_a_class_past_the_depth_is_no_fault_where_its_row_is_masked(ignored, warnings):
    model = parse(
        f"""(int64[4] labels) => (y)
        <int64 depth = {{4}}, float[2] marks = {{0, 1}}, int64 ignored = {{{ignored}}},
         float zero = {{0}}, int64[1] axes = {{1}}> {{
            hot = OneHot(labels, depth, marks)  skip = Equal(labels, ignored)
            rows = Unsqueeze(skip, axes)  y = Where(rows, zero, hot)
        }}"""
    )

    assert len(fixes(model, {"labels": np.int64([0, 1, 255, 2])})) == warnings
