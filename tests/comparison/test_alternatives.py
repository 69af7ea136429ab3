"""Every row of the table of alternatives finds its cause from outputs alone, and repairs it."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import onnxscope
from onnxscope.comparison.alternatives.experiments import Experiment
from onnxscope.comparison.alternatives.search import find_causes
from onnxscope.comparison.alternatives.table import ROWS
from tests.support.models import parse, plain_run


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def model_of(body, x, opset=18, result=None, **stored):
    """`body` makes `r` from `a`. A node on each side keeps it from being the only suspect."""
    kind = {"float32": "float", "int64": "int64"}[x.dtype.name]
    domains = [domain for domain in ("com.microsoft", "ai.onnx.ml") if domain in body]
    ends = f"({kind}{list(x.shape)} x) => ({result or kind}[] y)"
    text = f"{ends} {{ a = Identity(x)\n{body}\ny = Identity(r) }}"
    model = parse(text, opset=opset, domains=domains, **stored)
    for node in model.graph.node:
        node.name = f"make_{node.output[0]}"
    return model


def attend(x, causal=True):
    return F.scaled_dot_product_attention(x, x, x, is_causal=causal, scale=1)


IMAGE, ROWS_OF, HEADS = floats(1, 4, 8, 8), floats(3, 16), floats(1, 2, 5, 4)
SIGNED = np.arange(-7, 8)
TWICE, HALF = np.float32([1, 1, 2, 2]), np.float32([1, 1, 0.5, 0.5])
GRID, KERNEL, ONES = floats(1, 5, 5, 2), floats(2, 4, 3, 3), np.ones(16, np.float32)
STUMP = """r = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
    nodes_treeids=[0,0,0], nodes_nodeids=[0,1,2],
    nodes_featureids=[0,0,0], nodes_modes=["BRANCH_LEQ","LEAF","LEAF"], nodes_values=[2.0,0.0,0.0],
    nodes_truenodeids=[1,0,0], nodes_falsenodeids=[2,0,0], target_treeids=[0,0], target_nodeids=[1,2],
    target_ids=[0,0], target_weights=[10.0,20.0]>(a)"""
POOL = "kernel_shape=[3,3], strides=[2,2]"
ATTENTION = (
    "k = Transpose<perm=[0,1,3,2]>(a)\ns = MatMul(a, k)\nw = Softmax<axis=-1>(s)\nr = MatMul(w, a)"
)
ERF_GELU = "u = Div(a, root)\ne = Erf(u)\ng = Add(e, one)\nh = Mul(a, g)\nr = Mul(h, half)"
TANH_GELU = """c = Pow(a, three)\nd = Mul(c, cubic)\ns = Add(a, d)\nu = Mul(s, slope)\ne = Tanh(u)
    g = Add(e, one)\nh = Mul(a, g)\nr = Mul(h, half)"""
NUMBERS = {
    "root": 2**0.5,
    "one": 1,
    "half": 0.5,
    "three": 3,
    "cubic": 0.044715,
    "slope": math.sqrt(2 / math.pi),
}
NUMBERS = {name: np.float32(value) for name, value in NUMBERS.items()}
grid, kernel = torch.tensor(GRID), torch.tensor(KERNEL)


def case(row, body, x, meant, says, node="r", **options):
    return pytest.param(row, body, x, meant, says, node, options, id=f"{row}-{says}")


def resized(factor, mode, **options):
    return lambda x: F.interpolate(x, scale_factor=factor, mode=mode, **options)


def roi_align(x):
    body = 'r = RoiAlign<coordinate_transformation_mode="half_pixel">(a, box, at)'
    model = model_of(body, IMAGE, box=np.float32([[1, 1, 5, 6]]), at=np.int64([0]))
    return plain_run(model, {"x": x.numpy()})["y"]


def recurrent(kind, attributes="", order=None, bias=lambda both: both):
    """A layer of PyTorch's, and the node and operands that an export would give it."""
    torch.manual_seed(0)
    layer = getattr(torch.nn, kind)(4, 3).requires_grad_(False)
    order = order or {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2], "RNN": [0]}[kind]
    w, r, *biases = (p.unflatten(0, (-1, 3))[order].flatten(0, 1)[None] for p in layer.parameters())
    body = f"s = {kind}<hidden_size=3{attributes}>(a, w, rw, b)\nr = Squeeze(s, one)"
    stored = {"w": w, "rw": r, "b": bias(torch.cat(biases, 1)), "one": torch.tensor([1])}
    return body, lambda x: layer(x)[0], {name: v.numpy() for name, v in stored.items()}


def recurrent_case(row, says, *arguments, **changes):
    body, meant, stored = recurrent(*arguments, **changes)
    return case(row, body, floats(5, 2, 4), meant, says, "s", **stored)


def summed_twice(both):
    return sum(both.chunk(2, 1)).repeat(1, 2)


def scattered(reduce, **options):
    return lambda x: torch.zeros(4).scatter_reduce(0, torch.tensor(PLACES), x, reduce, **options)


PLACES, UPDATES = np.int64([0, 2, 0, 3, 2, 1]), np.float32([3, -1, 2, -4, -2, 5])
SCATTER = {"zeros": np.zeros(4, np.float32), "at": PLACES}
HARD_GATES = ', activations=["HardSigmoid","Tanh","Tanh"], activation_alpha=[0.2]'

CASES = [
    recurrent_case("reset_gate", "linear_before_reset=0", "GRU"),
    recurrent_case("recurrent_activations", "are Sigmoid, Tanh, Tanh", "LSTM", HARD_GATES),
    recurrent_case("recurrent_activations", "are Tanh", "RNN", ', activations=["Relu"]'),
    recurrent_case("recurrent_bias", "twice", "LSTM", bias=summed_twice),
    recurrent_case(
        "recurrent_bias", "forget", "LSTM", bias=lambda b: b - (torch.arange(24) // 3 == 2).float()
    ),
    recurrent_case("gate_order", "ifco", "LSTM", order=[0, 1, 2, 3]),
    recurrent_case("gate_order", "rzh", "GRU", ", linear_before_reset=1", order=[0, 1, 2]),
    case(
        "scatter_reduction",
        "r = ScatterElements(zeros, at, a)",
        UPDATES,
        scattered("sum"),
        "repeated index",
        opset=14,
        **SCATTER,
    ),
    case(
        "scatter_reduction",
        'r = ScatterElements<reduction="max">(zeros, at, a)',
        UPDATES,
        scattered("amax", include_self=False),
        "include_self",
        **SCATTER,
    ),
    case("other_activation", "r = Relu(a)", ROWS_OF * 9, F.relu6, "is Relu6"),
    case("other_activation", "r = Relu(a)", ROWS_OF, F.gelu, "is Gelu"),
    case("other_activation", "r = HardSwish(a)", ROWS_OF, F.silu, "is SiLU"),
    case("flag", "r = Trilu(a)", ROWS_OF, torch.tril, "upper=0"),
    case(
        "comparison_ties",
        "g = Greater(a, two)\nr = Where(g, a, zero)",
        UPDATES,
        lambda x: x * (x >= 2),
        "GreaterOrEqual",
        "g",
        two=np.float32(2),
        zero=np.float32(0),
    ),
    case(
        "flattening_order",
        "r = Flatten(a)",
        IMAGE,
        lambda x: x.permute(0, 2, 3, 1).flatten(1),
        "axis 1 last",
    ),
    case(
        "largest_magnitude",
        'r = ai.onnx.ml.Normalizer<norm="MAX">(a)',
        ROWS_OF,
        lambda x: x / x.abs().amax(1, keepdim=True),
        "absolute",
    ),
    case(
        "resize_modes",
        'r = Resize<mode="linear">(a, s)',
        IMAGE,
        resized(2, "bilinear"),
        "opset 10",
        opset=10,
        s=TWICE,
    ),
    case(
        "resize_modes",
        'r = Upsample<mode="linear">(a, s)',
        IMAGE,
        resized(2, "bilinear", align_corners=True),
        "align_corners",
        opset=9,
        s=TWICE,
    ),
    case(
        "resize_modes",
        "r = Resize(a, , s)",
        IMAGE,
        resized(1.25, "nearest"),
        "asymmetric",
        s=np.float32([1, 1, 1.25, 1.25]),
    ),
    case(
        "resize_filter",
        'r = Resize<mode="linear">(a, , s)',
        IMAGE,
        resized(0.5, "bilinear", antialias=True),
        "antialias=1",
        opset=17,
        s=HALF,
    ),
    case(
        "resize_filter",
        'r = Resize<mode="cubic", cubic_coeff_a=-0.5>(a, , s)',
        IMAGE,
        resized(2, "bicubic"),
        "-0.75",
        s=TWICE,
    ),
    case(
        "grid_sample_modes",
        "r = GridSample(a, g)",
        IMAGE,
        lambda x: F.grid_sample(x, grid, padding_mode="border", align_corners=True),
        "border",
        g=GRID,
    ),
    case(
        "roi_align_offset",
        "r = RoiAlign(a, box, at)",
        IMAGE,
        roi_align,
        "half_pixel",
        opset=13,
        box=np.float32([[1, 1, 5, 6]]),
        at=np.int64([0]),
    ),
    case(
        "depth_to_space_order",
        "r = DepthToSpace<blocksize=2>(a)",
        floats(1, 8, 3, 3),
        lambda x: F.pixel_shuffle(x, 2),
        "CRD",
    ),
    case(
        "max_pool_pads_with_zeros",
        f"r = MaxPool<{POOL}, pads=[1,1,1,1]>(a)",
        IMAGE - 2,
        lambda x: F.max_pool2d(F.pad(x, [1] * 4), 3, 2),
        "-inf",
    ),
    case(
        "average_counts_padding",
        f"r = AveragePool<{POOL}, pads=[1,1,1,1]>(a)",
        IMAGE,
        lambda x: F.avg_pool2d(x, 3, 2, 1),
        "count_include_pad=1",
    ),
    case(
        "pool_ceil_mode",
        f"r = MaxPool<{POOL}>(a)",
        IMAGE,
        lambda x: F.max_pool2d(x, 3, 2, ceil_mode=True),
        "ceil_mode=1",
    ),
    case(
        "padding_side",
        "r = Conv<strides=[2,2], pads=[1,1,1,1]>(a, w)",
        IMAGE,
        lambda x: F.conv2d(F.pad(x, [0, 1, 0, 1]), kernel, stride=2),
        "shifted",
        w=KERNEL,
    ),
    case(
        "window_padding_mode",
        "r = Conv<pads=[1,1,1,1]>(a, w)",
        IMAGE,
        lambda x: F.conv2d(F.pad(x, [1] * 4, "reflect"), kernel),
        "reflect",
        opset=10,
        w=KERNEL,
    ),
    case(
        "pad_mode",
        'r = Pad<mode="reflect">(a, p)',
        IMAGE,
        lambda x: F.pad(x, [1] * 4, "circular"),
        "wrap",
        p=np.int64([0, 0, 1, 1] * 2),
    ),
    case("division_floors", "r = Div(a, n)", SIGNED, lambda x: x // 3, "toward zero", n=3),
    case("remainder_sign", "r = Mod(a, n)", SIGNED, lambda x: torch.fmod(x, 3), "as in C", n=3),
    case(
        "remainder_sign",
        "r = Mod<fmod=1>(a, n)",
        ROWS_OF,
        lambda x: x % 0.75,
        "as in Python",
        n=np.float32(0.75),
    ),
    case(
        "cast_rounds",
        "r = Cast<to=7>(a)",
        ROWS_OF * 5,
        lambda x: x.floor().long(),
        "rounds down",
        result="int64",
    ),
    case(
        "round_halves",
        "r = Round(a)",
        np.float32([-2.5, 0.5, 1.5]),
        lambda x: np.float32([-3, 1, 2]),
        "away from zero",
    ),
    case(
        "epsilon_attribute",
        "r = LayerNormalization(a, g)",
        ROWS_OF / 10,
        lambda x: F.layer_norm(x, [16], eps=1e-3),
        "0.001",
        g=ONES,
    ),
    case(
        "epsilon_constant",
        "q = Mul(a, a)\nm = ReduceMean<axes=[1]>(q)\nv = Add(m, e)\nd = Sqrt(v)\nr = Div(a, d)",
        ROWS_OF / 100,
        lambda x: F.rms_norm(x, [16], eps=1e-6),
        "1e-06",
        "v",
        opset=17,
        e=np.float32(1e-5),
    ),
    case(
        "capped_constant", "r = Mul(a, c)", ROWS_OF, lambda x: x * 32768, "32768", c=np.float32(1e4)
    ),
    case(
        "capped_constant",
        "m = Add(a, c)\nr = Softmax(m)",
        np.float32([[1, 2, 3e4]]),
        lambda x: (x + torch.tensor([0, 0, -math.inf])).softmax(1),
        "float16",
        "m",
        c=np.float32([0, 0, -1e4]),
    ),
    case(
        "softmax_axes",
        "r = Softmax<axis=1>(a)",
        IMAGE,
        lambda x: x.softmax(1),
        "before opset 13",
        opset=11,
    ),
    case(
        "softmax_axes",
        "r = Softmax<axis=1>(a)",
        IMAGE,
        lambda x: x.flatten(1).softmax(1).view_as(x),
        "together",
    ),
    case("softmax_axes", "r = LogSoftmax(a)", IMAGE, lambda x: x.log_softmax(1), "axis=1"),
    case("causal_mask", ATTENTION, HEADS, attend, "causal mask", "w"),
    case(
        "causal_attribute",
        "r = Attention<scale=1.0>(a, a, a)",
        HEADS,
        attend,
        "causal mask",
        opset=23,
    ),
    case(
        "gelu_form",
        "r = Gelu(a)",
        ROWS_OF,
        lambda x: F.gelu(x, approximate="tanh"),
        "is the tanh",
        opset=20,
    ),
    case("gelu_form", "r = com.microsoft.FastGelu(a)", ROWS_OF, F.gelu, "reference's is exact"),
    case(
        "gelu_spelled_with_erf",
        ERF_GELU,
        ROWS_OF,
        lambda x: F.gelu(x, approximate="tanh"),
        "is the tanh",
        "e",
        **NUMBERS,
    ),
    case(
        "gelu_spelled_with_erf",
        ERF_GELU,
        ROWS_OF,
        lambda x: x * (1.702 * x).sigmoid(),
        "sigmoid",
        "e",
        **NUMBERS,
    ),
    case(
        "gelu_spelled_with_tanh", TANH_GELU, ROWS_OF, F.gelu, "reference's is exact", "e", **NUMBERS
    ),
    case("default_slope", "r = HardSigmoid(a)", ROWS_OF, F.hardsigmoid, "0.166667"),
    case(
        "tree_ties",
        STUMP,
        np.float32([[1], [2], [3]]),
        lambda x: torch.where(x < 2, 10.0, 20.0),
        "BRANCH_LT",
    ),
    case(
        "tree_missing_values",
        STUMP,
        np.float32([[1], [np.nan]]),
        lambda x: torch.full((2, 1), 10.0),
        "missing",
    ),
]


def test_every_row_has_a_case():
    # Text has its cases in tests/diagnosis/test_later_reports.py, against scikit-learn.
    assert {param.values[0] for param in CASES} == set(ROWS) - {"word_pattern"}


@pytest.mark.parametrize(("row", "body", "x", "meant", "says", "node", "options"), CASES)
def test_a_row_finds_its_cause_and_mends_it(row, body, x, meant, says, node, options, tmp_path):
    model, expected = model_of(body, x, **options), {"y": np.asarray(meant(torch.tensor(x)))}

    [cause] = find_causes(Experiment(onnxscope.run(model, {"x": x}), expected)).causes
    assert cause.alternatives[0].row == row

    [finding] = onnxscope.compare(model, expected, {"x": x}).findings
    assert (finding.node, finding.fix.kind) == (f"make_{node}", "repair")
    assert says in finding.cause

    path = onnxscope.fix(model, {"x": x}, reference=expected).save(tmp_path / "mended.onnx")
    np.testing.assert_allclose(plain_run(path, {"x": x})["y"], expected["y"], rtol=1e-4, atol=2e-5)


def test_a_difference_that_no_row_explains_gets_no_cause():
    model = model_of(ATTENTION, HEADS)
    model.producer_name = "pytorch"
    noisy = attend(torch.tensor(HEADS), causal=False).numpy() + floats(1, 2, 5, 4, seed=1) / 10
    [finding] = onnxscope.compare(model, {"y": noisy}, {"x": HEADS}).findings
    assert finding.cause is finding.fix is None
    assert "none removes" in dict(finding.details)["tried"]
    assert not onnxscope.fix(model, {"x": HEADS}, reference={"y": noisy}).verified


def test_dropout_is_named_where_the_expected_values_show_it():
    x = floats(8, 64)
    kept = np.random.default_rng(1).random(x.shape) > 0.25
    [finding] = onnxscope.compare(
        model_of("r = Tanh(a)", x), {"y": np.tanh(x) * kept / 0.75}, {"x": x}
    ).findings
    assert "dropout" in finding.cause


def test_only_the_nodes_that_need_a_change_get_it():
    body = "p = Div(a, n)\nq = Div(a, m)\ns = Div(a, k)\nr = Concat<axis=0>(p, q, s)"
    expected = np.concatenate([SIGNED // 3, np.trunc(SIGNED / 4).astype(int), SIGNED // 5])
    [finding] = onnxscope.compare(
        model_of(body, SIGNED, n=3, m=4, k=5), [expected], {"x": SIGNED}
    ).findings
    assert [edit.target for edit in finding.fix.edits] == ["make_p", "make_s"]


@pytest.mark.parametrize("knows_the_middle", [False, True])
def test_two_causes_are_both_found(knows_the_middle):
    body = f'm = Resize<mode="linear">(a, , s)\nr = AveragePool<{POOL}, pads=[1,1,1,1]>(m)'
    middle = resized(2, "bilinear", align_corners=True)(torch.tensor(IMAGE))
    expected = {"y": F.avg_pool2d(middle, 3, 2, 1)} | ({"m": middle} if knows_the_middle else {})
    findings = onnxscope.compare(model_of(body, IMAGE, s=TWICE), expected, {"x": IMAGE}).findings
    assert {(f.node, f.fix.kind) for f in findings} == {("make_m", "repair"), ("make_r", "repair")}


@pytest.mark.parametrize(
    ("body", "functions"),
    [
        (
            "p = local.Third(x)\ny = local.Third(p)",
            '<domain: "local", opset_import: ["": 18]>'
            " Third (v) => (w) { n = Constant<value_int=3>()\n w = Div(v, n) }",
        ),
        (
            "y = Loop(two, , x) "
            "<body = step (int64 i, bool go, int64[15] v) "
            "=> (bool on, int64[15] w) { on = Identity(go)\n w = Div(v, three) }>",
            "",
        ),
    ],
    ids=["function", "loop"],
)
def test_a_cause_is_found_inside_a_subgraph(body, functions):
    model = parse(
        f"(int64[15] x) => (int64[15] y) {{ {body} }} {functions}",
        domains=["local"],
        two=2,
        three=3,
    )
    mended = onnxscope.fix(model, {"x": SIGNED * 5}, reference=[SIGNED * 5 // 3 // 3])
    assert mended.ok and "toward zero" in mended.changes[0].text


def test_a_reference_model_lends_its_attribute_and_shows_its_opset():
    ours = model_of("r = LeakyRelu<alpha=0.5>(a)", ROWS_OF, opset=13)
    theirs = model_of("r = LeakyRelu<alpha=0.37>(a)", ROWS_OF)
    found = onnxscope.compare(ours, theirs, {"x": ROWS_OF})
    assert not found.ok and found.findings[0].fix.kind == "repair"
    assert found.to_dict()["opsets"] == {"ai.onnx": [13, 18]}
    assert "ai.onnx 13, and 18 in the reference" in str(found)
