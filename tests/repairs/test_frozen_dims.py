import numpy as np
import pytest
import torch

import onnxscope
from onnxscope.graph.io.writing import to_proto
from tests.repairs.exports import WIDTH, traced, transformer
from tests.support.models import case_files, parse, plain_run


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_follows_pytorch(mended, module):
    assert mended.ok, mended.summary
    for shape in [(3, 5), (1, 12), (4, 4)]:
        x = noise(*shape, WIDTH)
        got = plain_run(to_proto(mended.graph), {"x": x}, optimize=True)["y"]
        np.testing.assert_allclose(got, module(torch.tensor(x)).detach(), atol=1e-4)


# A batch of 1 fits anywhere in a shape, and 4 and 8 are also the heads' number and width.
@pytest.mark.parametrize("sizes", [(1, 7), (4, 4), (4, 8)])
@pytest.mark.parametrize("style", ["open width", "merged", "absorbing", "builtin"])
def test_a_traced_transformer_follows_pytorch_at_other_sizes(style, sizes):
    module = transformer(style, layers=2)
    model = traced(module, *sizes, dynamic=style != "builtin")

    mended = onnxscope.fix(model, {"x": noise(3, 5, WIDTH)})

    assert_follows_pytorch(mended, module)
    assert any("the outputs are unchanged" in line for line in mended.verification)


@pytest.mark.parametrize("shape", [None, (2, 7), (2, 9), (5, 7)])
def test_both_dims_are_freed_whatever_the_inputs_show(shape):
    module = transformer("builtin", layers=2)

    mended = onnxscope.fix(traced(module, 2, 7), shape and {"x": noise(*shape, WIDTH)})

    assert_follows_pytorch(mended, module)


def test_diagnose_offers_targets_that_need_two_dynamic_sizes():
    report = onnxscope.diagnose(traced(transformer("merged"), 2, 7), {"x": noise(3, 5, WIDTH)})

    assert report.findings[0].fix.verified
    assert any("sizes" in edit.arguments for edit in report.findings[0].fix.edits)


def test_a_batch_that_a_reshape_absorbs_is_given_back():
    path, inputs = case_files("batch_absorbed")
    feeds = dict(np.load(inputs))

    got = plain_run(to_proto(onnxscope.fix(path, inputs).graph), feeds)

    for row in range(len(next(iter(feeds.values())))):
        alone = plain_run(path, {name: value[row : row + 1] for name, value in feeds.items()})
        for name, value in alone.items():
            np.testing.assert_allclose(got[name][row : row + 1], value, atol=1e-5)


def test_a_dim_that_is_split_into_windows_varies_in_their_number():
    model = parse("(float[S, 3] x) => (float[N, 4, 3] y) { y = Reshape(x, c) }", c=[2, 4, 3])
    x = noise(12, 3)

    mended = onnxscope.fix(model, {"x": x})

    assert (plain_run(to_proto(mended.graph), {"x": x})["y"] == x.reshape(3, 4, 3)).all()


def test_a_reshape_in_a_function_is_freed_for_every_call():
    model = parse(
        """(float[B, 8] x) => (float[B, 2, 4] y) { a = my.F(x) b = my.F(x) y = Add(a, b) }
        <domain: "my", opset_import: ["": 18]>
        F (p) => (q) { c = Constant<value_ints = [3, 2, 4]>() q = Reshape(p, c) }""",
        domains=["my"],
    )
    x = noise(5, 8)

    mended = onnxscope.fix(model, {"x": x})

    assert (plain_run(to_proto(mended.graph), {"x": x})["y"] == 2 * x.reshape(5, 2, 4)).all()


def test_a_rewrite_that_would_mix_the_rows_is_refused():
    # It runs at any batch once the target is freed, but the Softmax then spans the batch.
    model = parse(
        "(float[B, 6] x) => (float[N] y) { f = Reshape(x, c) y = Softmax<axis = 0>(f) }", c=[6]
    )

    mended = onnxscope.fix(model, {"x": noise(2, 6)})

    assert not mended.ok
    assert mended.graph is None
    assert "rows do not come out as they do alone" in mended.summary


@pytest.mark.parametrize("length", [6, 9])
def test_a_size_baked_into_a_table_needs_a_new_export(length):
    model = parse(
        "(float[S, 1] x) => (y) { f = Reshape(x, c) i = Cast<to = 7>(f) y = Add(i, positions) }",
        c=[6],
        positions=np.array([3, 0, 5, 1, 4, 2]),
    )

    mended = onnxscope.fix(model, {"x": noise(length, 1)})

    assert not mended.ok
    assert mended.graph is None
    assert "only a new export" in mended.summary


def flattened_and_restored(last, **constants):
    """Exported at B=2 and S=6, which only the second target says."""
    text = f"""(float[B, S, 8] x) => (y) {{
        flat = Reshape(x, rows) bent = Tanh(flat) h = Reshape(bent, back) {last} }}"""
    return parse(text, rows=[12, 8], back=[2, 6, 8], **constants)


def test_a_target_that_spells_a_product_is_not_taken_for_one_size():
    x = noise(3, 10, 8)

    mended = onnxscope.fix(flattened_and_restored("y = Softmax<axis = 1>(h)"), {"x": x})

    assert "B=2 and S=6" in mended.changes[0].text
    expected = torch.tensor(x).tanh().softmax(1)
    np.testing.assert_allclose(plain_run(to_proto(mended.graph), {"x": x})["y"], expected, 1e-4)
    assert any(note.startswith("Beyond S=6") for note in mended.notes)


@pytest.mark.parametrize(
    ("last", "constants"),
    [
        ("y = Gather<axis = 1>(h, at)", {"at": 5}),
        ("y = Slice(h, one, end, one)", {"one": [1], "end": [6]}),
        ("s = ReduceSum(h, one) y = Div(s, n)", {"one": [1], "n": np.float32(6)}),
    ],
)
def test_a_size_that_also_sets_an_index_or_a_divisor_is_not_freed(last, constants):
    mended = onnxscope.fix(flattened_and_restored(last, **constants), {"x": noise(3, 10, 8)})

    assert mended.graph is None
    assert "S=6 is also baked into" in mended.summary


def test_windows_keep_the_batch_dynamic_and_never_span_two_rows():
    text = """(float[B, S, 8] x) => (y) {
        w = Reshape(x, windows) s = Softmax<axis = 2>(w) y = Reshape(s, back) }"""
    model, x = parse(text, windows=[2, 2, 3, 8], back=[2, 6, 8]), noise(5, 12, 8)

    mended = onnxscope.fix(model, {"x": noise(3, 9, 8)})

    expected = torch.tensor(x).reshape(5, 4, 3, 8).softmax(2).reshape(x.shape)
    np.testing.assert_allclose(plain_run(to_proto(mended.graph), {"x": x})["y"], expected, 1e-4)
    assert any("guess" in change.text for change in mended.changes)
    assert "need a new export" in onnxscope.fix(model, {"x": noise(3, 10, 8)}).summary


def test_two_towers_that_share_a_batch_are_split_into_two_again():
    text = """(float[B, 4] a, float[B, 4] b) => (y) {
        both = Concat<axis = 0>(a, b) y = Reshape(both, c) }"""
    feeds = {"a": noise(6, 4), "b": -noise(6, 4)}

    mended = onnxscope.fix(parse(text, c=[2, 3, 4]), feeds)

    assert (plain_run(to_proto(mended.graph), feeds)["y"] == [feeds["a"], feeds["b"]]).all()


def test_the_inputs_are_not_blamed_for_a_batch_that_the_export_froze():
    text = "(float[B, 3, 4] x) => (y) { y = Concat<axis = 1>(token, x) }"

    mended = onnxscope.fix(parse(text, token=noise(2, 1, 4)), {"x": noise(3, 3, 4)})

    assert "only with B=2, and only a new export" in mended.summary
