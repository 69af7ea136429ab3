import numpy as np
import pytest

import onnxscope
from tests.support.models import export_inputs, export_path, parse


def run_on(x):
    dims = ", ".join(map(str, x.shape))
    model = parse(f"(float[{dims}] x) => (float[{dims}] y) {{ y = Identity(x) }}")
    return onnxscope.run(model, {"x": x})


def test_heatmap_shows_the_chosen_slice():
    x = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)

    figure = onnxscope.heatmap(run_on(x), "y", axes=(-1, 1), at=(1, 2))

    np.testing.assert_array_equal(figure.data[0].z, x[1, :, 2, :].T)
    assert figure.layout.title.text == "y[1, :, 2, :]"


def test_heatmap_opens_on_the_one_nan_of_a_large_tensor():
    x = np.zeros((3, 1000, 1000), np.float32)
    x[2, 777, 123] = np.nan

    cells, markers = onnxscope.heatmap(run_on(x), "y").data

    assert cells.z.size < 50_000
    assert (list(markers.y), list(markers.x), cells.hovertemplate[:3]) == ([777], [123], "[2,")
    assert cells.customdata[cells.text == "nan"].tolist() == [[777, 123]]


@pytest.mark.parametrize("fill", [-1e4, -1e9, np.finfo(np.float32).min])
def test_heatmap_leaves_a_masks_fill_off_the_scale(fill):
    text = "(float[2, 3] x) => (float[2, 3] y) { s = Add(x, mask) y = Softmax(s) }"
    model = parse(text, mask=np.array([0, 0, fill], np.float32))
    run = onnxscope.run(model, {"x": np.arange(6, dtype=np.float32).reshape(2, 3)})

    cells, fills = onnxscope.heatmap(run, "s").data

    np.testing.assert_array_equal(cells.z, [[0, 1, np.nan], [3, 4, np.nan]])
    np.testing.assert_array_equal(fills.z, [[np.nan, np.nan, 1]] * 2)


@pytest.mark.parametrize("values", [[1, -1e4, -1e4], [1, 2, -1e12], [1, -1e12, -1e20]])
def test_a_huge_value_outside_a_mask_is_no_fill(values):
    x = np.array([values], np.float32)

    [cells] = onnxscope.heatmap(run_on(x), "y").data

    np.testing.assert_array_equal(cells.z, x)


def test_heatmap_shows_a_weight_without_a_run():
    graph = onnxscope.load(export_path("bert_swapped_inputs"))
    name = "embeddings.word_embeddings.weight"

    np.testing.assert_array_equal(
        onnxscope.heatmap(graph, name).data[0].z, graph.tensor(name).value()
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("logit", {}, "Did you mean 'logits'"),
        ("logits", {"axes": (0, 5)}, "must be two axes"),
        ("logits", {"axes": (1, 1)}, "two different"),
        ("logits", {"at": (0, 0, 0)}, "needs an index for each"),
    ],
)
def test_heatmap_names_what_is_wrong_with_its_arguments(name, options, message):
    run = onnxscope.run(export_path("gpt2"), export_inputs("gpt2"))

    with pytest.raises(onnxscope.OnnxscopeError, match=message):
        onnxscope.heatmap(run, name, **options)
