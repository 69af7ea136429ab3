import numpy as np
import pytest
import torch

import onnxscope
from onnxscope.graph.writing import to_proto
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
        positions=np.arange(6),
    )

    mended = onnxscope.fix(model, {"x": noise(length, 1)})

    assert not mended.ok
    assert mended.graph is None
    assert "only a new export" in mended.summary
