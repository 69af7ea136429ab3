import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import onnxscope
from tests.support.models import HEALTHY_EXPORTS, export_inputs, export_path, parse

X = np.arange(1, 49, dtype="float32").reshape(1, 4, 3, 4)  # No value repeats.
MOVES = {
    "y = Reshape(x, a)": {"a": [6, -1]},
    "y = Flatten<axis=2>(x)": {},
    "y = Transpose<perm=[2,0,3,1]>(x)": {},
    "y = Transpose(x)": {},
    "y = Expand(x, a)": {"a": [2, 3, 4, 3, 4]},
    "y = Tile(x, a)": {"a": [2, 1, 2, 1]},
    "t = Transpose<perm=[0,3,2,1]>(x) y = Concat<axis=-2>(t, x)": {},
    "t, y = Split<axis=1>(x, a)": {"a": [1, 3]},
    "y = Slice(x, a, b, c, d)": {"a": [-1, 1], "b": [-99, 99], "c": [-1, 1], "d": [-2, 2]},
    "y = Gather<axis=2>(x, a)": {"a": [[2, -3], [1, 1]]},
    "y = GatherElements<axis=3>(x, a)": {"a": [[[[3, -4]] * 3] * 4]},
    "y = GatherND<batch_dims=1>(x, a)": {"a": [[[3, -1], [0, 1]]]},
    'y = Pad<mode="reflect">(x, a)': {"a": [0, 0, 2, 1, 0, 0, 1, 2]},
    'y = DepthToSpace<blocksize=2, mode="CRD">(x)': {},
    "y = Resize(x, , a)": {"a": np.array([1, 1, 1, 1.5], "float32")},
    "y = Compress<axis=1>(x, a)": {"a": [True, False, False, True]},
    "u = Slice(x, a, b, b) y = ScatterND(x, c, u)": {"a": [0], "b": [1], "c": [[[0, 3]]]},
    "y = ReduceMax<keepdims=0>(x, a)": {"a": [1, -1]},
    "y = ReduceMin(x, a)": {"a": [2]},
    "y = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1], strides=[2,1]>(x)": {},
    "y, at = TopK<axis=1>(x, a)": {"a": [2]},
    "t = Transpose<perm=[0,3,2,1]>(x) c = Less(t, x) y = Where(c, t, x)": {},
    "t = Transpose<perm=[0,3,2,1]>(x) y = Max(t, x)": {},
    "s = SplitToSequence<axis=1, keepdims=0>(x) e = SequenceErase(s, a) y = SequenceAt(e, a)": {
        "a": 1
    },
    "s = SequenceConstruct(x, x) i = SequenceInsert(s, x, a) y = ConcatFromSequence<axis=2>(i)": {
        "a": -1
    },
    "t = Cast<to=7>(x) y = Cast<to=1>(t)": {},
}


def run_of(nodes, feeds, **stored):
    kinds = {"float32": "float", "int64": "int64", "bool": "bool"}
    inputs = ", ".join(
        f"{kinds[v.dtype.name]}[{','.join(f'{n}{i}' for i in range(v.ndim))}] {n}".replace("[]", "")
        for n, v in feeds.items()
    )
    run = onnxscope.run(parse(f"({inputs}) => (y) {{ {nodes} }}", **stored), feeds)
    assert run.failure is None
    return run


def assert_every_element_is_followed(run):
    for index, value in np.ndenumerate(run["y"]):
        source = onnxscope.trace(run, "y", index).source
        assert (source.kind, source.name) == ("input", "x")
        assert run["x"][source.index] == value


@pytest.mark.parametrize("nodes", MOVES)
def test_every_element_is_followed_through_an_op_that_moves_it(nodes):
    assert_every_element_is_followed(run_of(nodes, {"x": X}, **MOVES[nodes]))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.permutations(range(4)),
    st.integers(-6, 6),
    st.integers(-6, 6),
    st.sampled_from([-2, -1, 1, 3]),
    st.integers(-4, 3),
)
def test_every_element_is_followed_through_any_slice_of_any_transpose(
    order, start, end, step, axis
):
    nodes = f"t = Transpose<perm={list(order)}>(x) y = Slice(t, a, b, c, d)"

    assert_every_element_is_followed(
        run_of(nodes, {"x": X}, a=[start], b=[end], c=[axis], d=[step])
    )


def test_each_hop_has_its_value():
    run = run_of(
        "t = Mul(x, a) u = Add(b, t) y = Cast<to=7>(u)",
        {"x": X},
        a=np.float32(2),
        b=np.float32(900),
    )

    trace = onnxscope.trace(run, "y", (0, 0, 0, -1))

    assert [(hop.tensor, hop.value) for hop in trace.hops] == [
        ("x", 4),
        ("t", 8),
        ("u", 908),
        ("y", 908),
    ]


@pytest.mark.parametrize(
    ("nodes", "stored"),
    [
        ("y = ReduceSum(x)", {}),
        ("y = ReduceMean<keepdims=0>(x, a)", {"a": [1, 2, 3]}),
        ("y = MatMul(x, a)", {"a": np.ones((4, 1), "float32")}),
        ("y = MatMul(a, x)", {"a": np.ones(3, "float32")}),
        (
            "y = Conv<pads=[1,1,1,1], strides=[3,3], group=2>(x, a)",
            {"a": np.ones((2, 2, 3, 3), "float32")},
        ),
        ("y = CumSum(x, a)", {"a": np.array(3)}),
    ],
)
def test_a_sum_leads_to_its_largest_term(nodes, stored):
    x = X.copy()
    x[0, 2, 1, 3] = 1e6
    run = run_of(nodes, {"x": x}, **stored)

    index = np.unravel_index(run["y"].argmax(), run["y"].shape)

    assert onnxscope.trace(run, "y", index).source.index == (0, 2, 1, 3)


@pytest.mark.parametrize(
    "nodes",
    [
        "t = Transpose(x) s = Shape(t) n = Gather(s, zero) y = Range(zero, n, one)",
        "t = CumSum(x, one) y = Gather(t, zero)",
    ],
)
def test_a_position_or_a_count_leads_to_an_input_dim(nodes):
    run = run_of(nodes, {"x": np.ones((2, 9), "int64")}, zero=np.array(0), one=np.array(1))

    source = onnxscope.trace(run, "y", 8).source

    assert (source.kind, source.name, source.axis, source.value) == ("input_dim", "x", 1, 9)


def test_an_element_is_followed_through_a_scan_and_an_if():
    nodes = """last, y = Scan(zero, x) <num_scan_inputs = 1, scan_input_axes = [2],
        scan_input_directions = [1], scan_output_axes = [1],
        body = b (a, row) => (c, out) {
            c = Identity(a)
            out = If(yes) <then_branch = t () => (r) { r = Transpose(row) },
                           else_branch = e () => (s) { s = Neg(row) }>
        }>"""

    assert_every_element_is_followed(run_of(nodes, {"x": X}, zero=np.float32(0), yes=True))


def test_an_op_without_a_rule_ends_the_trail_in_the_open():
    source = onnxscope.trace(
        run_of("[det] y = Det(x)", {"x": np.eye(2, dtype="float32")}), "y"
    ).source

    assert (source.kind, source.name) == ("node", "det")
    assert "no rule for Det" in source.note


@pytest.mark.parametrize("name", HEALTHY_EXPORTS)
def test_every_rule_fits_the_nodes_of_real_exports(name):
    run, rng = onnxscope.run(export_path(name), export_inputs(name)), np.random.default_rng(0)
    tensors = [key for key, value in run.items() if isinstance(value, np.ndarray) and value.size]

    for key in rng.permutation(tensors)[:60]:
        trace = onnxscope.trace(run, key, [rng.integers(size) for size in run[key].shape])
        assert "does not fit" not in (trace.source.note or "")
        assert all(
            hop.axis is not None or run[hop.address][hop.index] == hop.value for hop in trace.hops
        )


def test_an_index_outside_the_tensor_is_a_clear_error():
    with pytest.raises(
        onnxscope.OnnxscopeError, match=r"has shape \[1, 4, 3, 4\], and no element \[9\]"
    ):
        onnxscope.trace(run_of("y = Neg(x)", {"x": X}), "y", 9)
