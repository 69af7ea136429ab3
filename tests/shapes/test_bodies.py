"""If, Loop, Scan, functions and sequences."""

import numpy as np

import onnxscope
from tests.shapes.judge import assert_resolved, ones
from tests.support.models import parse

SIZES = [ones(x=(rows, 3)) for rows in (1, 2, 5, 9)]


def test_a_loop_that_runs_once_per_row_grows_by_a_known_amount():
    model = parse(
        """(float[n, 3] x) => (float[?, ?] grown, float[?, ?] stacked) {
        sizes = Shape(x)
        rows = Gather(sizes, zero)
        grown, stacked = Loop(rows, yes, x) <body = body (int64 i, bool go, float[?, ?] so_far)
                => (bool again, float[?, ?] longer, float[?] row) {
            again = Identity(go)
            longer = Concat<axis = 0>(so_far, x)
            row = Gather(x, i)
        }>
        }""",
        zero=0,
        yes=True,
    )

    shapes = assert_resolved(model, *SIZES)

    assert (shapes["grown"].shape, shapes["stacked"].shape) == (("n * (n + 1)", 3), ("n", 3))


def test_a_loop_that_stops_on_values_gives_its_outputs_one_symbol():
    model = parse(
        """(float[n, 3] x) => (float total, float[?] first, float[?] second) {
        total, first, second = Loop(most, yes, start) <body = body (int64 i, bool go, float sum)
                => (bool again, float more, float a, float b) {
            step = ReduceSum<keepdims = 0>(x)
            more = Add(sum, step)
            again = Less(more, limit)
            a = Identity(more)
            b = Neg(more)
        }>
        }""",
        most=100,
        yes=True,
        start=np.float32(0),
        limit=np.float32(20),
    )

    shapes = assert_resolved(model, *SIZES)

    assert shapes["first"].shape == shapes["second"].shape == ("n_loop",)
    assert (shapes.symbols["n_loop"].origin, shapes.symbols["n_loop"].tensor) == ("data", "first")


def branching(condition, otherwise="Concat<axis = 0>(x, x)"):
    return parse(
        f"""(float[n, 3] x) => (float[?, ?] y) {{
        {condition}
        y = If(test) <then_branch = a () => (float[] same) {{ same = Relu(x) }},
                      else_branch = b () => (float[] other) {{ other = {otherwise} }}>
        }}""",
        four=[4],
        six=np.float32(6),
        front=[0],
        fixed=[2, 3],
    )


BY_SIZE = "rows = Shape<end = 1>(x)  test = Less(rows, four)"
BY_VALUE = "sum = ReduceSum<keepdims = 0>(x)  test = Less(sum, six)"


def test_an_if_on_a_size_needs_no_symbol_and_one_on_values_does():
    assert list(assert_resolved(branching(BY_SIZE), *SIZES).symbols) == ["n"]
    assert assert_resolved(branching(BY_VALUE), *SIZES)["y"].shape == ("n_if", 3)


def test_a_branch_that_may_not_run_sets_no_limit():
    shapes = onnxscope.infer_shapes(branching(BY_VALUE, "Reshape(x, fixed)"))

    assert shapes.limits["n"].clauses() == []


def test_branches_of_different_ranks_are_unknown_until_the_size_is_bound():
    model = branching(BY_SIZE, "Unsqueeze(x, front)")

    assert "different ranks" in onnxscope.infer_shapes(model).causes[-1].message
    bound = onnxscope.infer_shapes(model, dims={"n": 7})
    assert bound["y"].shape == (1, 7, 3)
    assert [node.op_type for node in bound.prepare().graph.nodes] == ["Unsqueeze"]


def test_each_call_of_a_function_has_its_own_shapes_and_symbols():
    model = parse(
        """(float[n, 3] x) => (int64[?, ?] a, int64[?, ?] b) {
        a = local.Find(x)
        row = ReduceSum<keepdims = 0>(x, front)
        b = local.Find(row)
        }
        <domain: "local", opset_import: ["": 18]>
        Find (data) => (found) { where = NonZero(data)  found = Transpose(where) }""",
        domains=["local"],
        front=[0],
    )

    shapes = assert_resolved(model, *SIZES)

    assert [shapes[name].shape[1] for name in "ab"] == [2, 1]
    assert [shapes.symbols[shapes[name].shape[0]].tensor for name in "ab"] == ["a", "b"]
    assert shapes.prepare().verified


def test_scan_stacks_along_the_scanned_length():
    model = parse(
        """(float[n, 3] x) => (float[?] last, float[?, ?] each) {
        last, each = Scan<num_scan_inputs = 1, scan_output_axes = [1], body = body
                (float[3] sum, float[3] row) => (float[3] more, float[3] seen) {
            more = Add(sum, row)
            seen = Identity(more)
        }>(start, x)
        }""",
        start=np.zeros(3, np.float32),
    )

    assert assert_resolved(model, *SIZES)["each"].shape == (3, "n")


def test_tensors_keep_their_shapes_through_sequences():
    model = parse(
        """(float[n, 3] x) => (float[?, ?] piece, float[?, ?] stacked) {
        columns = SplitToSequence<axis = 1>(x, two)
        piece = SequenceAt(columns, last)
        pairs = SplitToSequence(x, two)
        rest = SequenceAt(pairs, last)
        whole = ConcatFromSequence<axis = 0>(pairs)
        rows = SplitToSequence<keepdims = 0>(x)
        stacked = ConcatFromSequence<axis = 1, new_axis = 1>(rows)
        }""",
        two=2,
        last=-1,
    )

    shapes = assert_resolved(model, *SIZES)

    assert (shapes["piece"].shape, shapes["stacked"].shape) == (("n", 1), (3, "n"))
    assert list(shapes.symbols) == ["n"]
