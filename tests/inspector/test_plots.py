"""`plot`, and the choice of a view that the values panel shares with it."""

import base64
import io
import json

import numpy as np
import onnx
import pytest
import tokenizers
from PIL import Image
from skl2onnx import to_onnx
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier

import onnxscope
from onnxscope.errors import OnnxscopeError
from onnxscope.graph.analysis import TREE_OPS, Forest
from onnxscope.inspector import Naming, Subject, arrays
from onnxscope.inspector.channels import channel_figures
from tests.inspector import fitting_models as models
from tests.inspector.fitting_models import LABELS, SENTENCE, WORDS
from tests.support.models import HEALTHY_EXPORTS, export_inputs, export_path, parse


def classified(model=None):
    return onnxscope.run(model or models.classifier(), {"x": models.photo()})


def meaning(subject, key):
    return subject.answer("values", "summary", {"key": key}).get("meaning", {})


@pytest.mark.parametrize("channels_last", [False, True])
def test_an_image_keeps_its_colors_in_either_layout(channels_last):
    pixels = models.photo(channels_last=channels_last)
    run = onnxscope.run(models.classifier(channels_last=channels_last), {"x": pixels})
    expected = 255 * models.photo(channels_last=True)[0]

    def colors(*arguments, **options):
        png = onnxscope.plot(*arguments, **options).data[0].source.partition(",")[2]
        return np.array(Image.open(io.BytesIO(base64.b64decode(png))))

    np.testing.assert_allclose(colors(run, "x"), expected, atol=0.51)
    np.testing.assert_allclose(colors(run, "x", bgr=True), expected[..., ::-1], atol=0.51)
    np.testing.assert_allclose(colors(pixels), expected, atol=0.51)


def test_a_grid_sorts_its_channels_by_index_energy_or_error():
    def first_tile(figure):
        return figure.data[0].customdata[0][0], np.array(figure.data[0].z)[:10, :18]

    run = classified()
    spoiled = models.classifier(spoiled_filter=2)
    comparison = onnxscope.compare(spoiled, models.classifier(), {"x": models.photo()})

    assert first_tile(onnxscope.plot(run, "maps"))[0] == 0
    channel, tile = first_tile(onnxscope.plot(run, "maps", sort="energy"))
    assert channel == 4
    np.testing.assert_array_equal(tile, run["maps"][0, 4])
    assert first_tile(onnxscope.plot(comparison, "maps"))[0] == 2
    with pytest.raises(OnnxscopeError, match="not 'error'"):
        onnxscope.plot(run, "maps", sort="error")


def test_a_long_line_keeps_its_one_spike_and_its_one_nan():
    wave = np.sin(np.arange(100_000) / 50).astype(np.float32).reshape(1, 1, -1)
    wave[0, 0, [31_337, 77_777]] = 9, np.nan

    line, marks = onnxscope.plot(wave).data

    assert (line.x[np.nanargmax(line.y)], np.nanmax(line.y)) == (31_337, 9)
    assert list(marks.x) == [77_777]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "\r\n".join(LABELS).encode("utf-8-sig") + b"\r\n\r\n"),
        ("labels.txt", "\n".join(LABELS).encode("utf-16")),
        ("labels.json", json.dumps(LABELS).encode()),
        ("keras.json", json.dumps({at: ["n01", n] for at, n in enumerate(LABELS)}).encode()),
        ("config.json", json.dumps({"id2label": dict(enumerate(LABELS))}).encode()),
    ],
    ids=["windows", "utf-16", "list", "keras", "config"],
)
def test_scores_are_ranked_with_the_labels_of_a_file(name, content, tmp_path):
    (tmp_path / name).write_bytes(content)
    run = classified()

    figure = onnxscope.plot(run, "y", labels=tmp_path / name)

    powers = np.exp(np.sort(run["y"][0])[::-1])
    np.testing.assert_allclose(figure.data[0].x, powers[:10] / powers.sum(), rtol=1e-5)
    assert figure.layout.yaxis.ticktext[0] == "&lt;b&gt;cat&lt;/b&gt; (19)"


def test_labels_come_from_the_metadata_before_a_config_beside_the_model(tmp_path):
    def winner(model):
        onnx.save(model, tmp_path / "model.onnx")
        return onnxscope.plot(classified(tmp_path / "model.onnx"), "y").layout.yaxis.ticktext[0]

    model = models.classifier()
    assert winner(model) == "19"
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {19: "config"}}))
    assert winner(model) == "config (19)"
    onnx.helper.set_model_props(model, {"names": str(dict.fromkeys(range(20), "yolo"))})
    assert winner(model) == "yolo (19)"


def test_labels_that_do_not_fit_or_cannot_be_read_name_nothing(tmp_path):
    run = classified()
    (tmp_path / "other.json").write_text('{"hidden_size": 3}')

    with pytest.raises(OnnxscopeError, match="the 21 labels do not fit 20 scores"):
        onnxscope.plot(run, "y", labels=["background", *LABELS])
    with pytest.raises(OnnxscopeError, match="Cannot read the labels"):
        onnxscope.plot(run, "y", labels=tmp_path / "missing.txt")
    with pytest.raises(OnnxscopeError, match="has no labels"):
        onnxscope.plot(run, "y", labels=tmp_path / "other.json")


def test_a_snapshot_keeps_the_names_that_were_given_or_lay_beside_the_model(tmp_path):
    def first_class(results, name, **options):
        path = onnxscope.save(results, tmp_path / "a.onnxscope", **options)
        return onnxscope.plot(path, name, view="top").layout.yaxis.ticktext[0]

    onnx.save(models.classifier(), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {19: "config"}}))
    run = classified(tmp_path / "model.onnx")
    named = [*LABELS[:19], "given"]

    assert first_class(run, "y") == "config (19)"
    assert first_class(tmp_path / "a.onnxscope", "y") == "config (19)"
    assert first_class(onnxscope.inspect(tmp_path / "a.onnxscope"), "y") == "config (19)"
    assert first_class(tmp_path / "a.onnxscope", "y", weights=False) == "19"
    assert first_class(run, "y", labels=named, weights=False) == "given (19)"
    assert first_class(onnxscope.inspect(run, labels=named), "y") == "given (19)"

    onnx.save(models.language_model(), tmp_path / "model.onnx")
    models.tokenizer().save(str(tmp_path / "tokenizer.json"))
    run = onnxscope.run(tmp_path / "model.onnx", {"input_ids": SENTENCE})
    best = onnxscope.plot(run, "logits").layout.yaxis.ticktext[0]
    assert "(" in best and first_class(run, "logits") == best


def test_tokens_name_ids_attention_and_logits_but_no_axis_that_only_has_their_size():
    run = onnxscope.run(models.language_model(), {"input_ids": SENTENCE})
    words = ("the", "cat", "sat", "&lt;on&gt;", "mat")

    def plot(name, **options):
        return onnxscope.plot(run, name, tokenizer=models.tokenizer(), **options)

    assert tuple(plot("input_ids").data[0].cells.values[2]) == words
    layout = plot("weights", view="heatmap").layout
    assert layout.xaxis.ticktext == layout.yaxis.ticktext == words
    assert plot("mixed", view="heatmap").layout.xaxis.ticktext is None
    best = run["logits"][0, -1].argmax()
    assert plot("logits").layout.yaxis.ticktext[0].endswith(f"({best})")
    assert WORDS[best].strip("<>") in plot("logits").layout.yaxis.ticktext[0]


@pytest.mark.parametrize("kind", [GradientBoostingRegressor, RandomForestClassifier])
def test_paths_end_in_the_leaves_that_scikit_learn_reaches(kind):
    rows = np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32)
    fitted = kind(n_estimators=5, random_state=0).fit(rows, np.digitize(rows.sum(1), [-1, 1]))
    trees = [estimator.tree_ for estimator in np.ravel(np.array(fitted.estimators_, object))]
    graph = onnxscope.load(to_onnx(fitted, rows))
    forest = Forest(next(node for node in graph.nodes if node in TREE_OPS))

    assert [[path.leaf for path in forest.paths(row)] for row in rows] == fitted.apply(
        rows
    ).tolist()
    size = forest.size()
    assert (size["trees"], size["depth"]) == (5, max(tree.max_depth for tree in trees))
    assert size["leaves"] == sum(tree.n_leaves for tree in trees)


def test_the_leaves_of_a_rows_paths_add_up_to_its_output():
    run = onnxscope.run(models.two_trees(), {"x": np.array([[0, 9], [1, 3]], np.float32)})

    _, leaves, paths = onnxscope.plot(run, "y", at=[1]).data[0].cells.values

    assert sum(map(float, leaves)) == run["y"][1, 0]
    assert list(paths) == ["x[0] 1 &gt; 0.5, x[1] 3 ≥ 2", "x[1] 3 ≤ 7"]


def test_the_standard_deviation_leaves_out_nan_and_survives_a_large_mean():
    array = 1e6 + np.random.default_rng(0).normal(size=(3, 700, 700))
    array[1, 5, 5] = np.nan

    figures = channel_figures(arrays.Grid(array), 0)

    assert arrays.summarize(arrays.Grid(array))["std"] == pytest.approx(np.nanstd(array))
    np.testing.assert_allclose(figures["std"], np.nanstd(array, axis=(1, 2)))
    np.testing.assert_array_equal(figures["max"], np.nanmax(array, axis=(1, 2)))
    assert figures["bad"].tolist() == [0, 1, 0]


def test_a_view_that_does_not_fit_names_those_that_do():
    with pytest.raises(OnnxscopeError, match="It has 'line', 'top' and 'heatmap'"):
        onnxscope.plot(classified(), "y", view="image")


@pytest.mark.parametrize("name", ["llama_dynamo", "gpt2"])
def test_a_language_model_opens_on_its_last_position_without_a_tokenizer(name):
    run = onnxscope.run(export_path(name), export_inputs(name))

    ranked = onnxscope.plot(run, "logits").layout.yaxis.ticktext

    assert list(map(int, ranked)) == np.argsort(-run["logits"][0, -1])[:10].tolist()


def test_an_embedding_is_not_ranked_as_if_it_were_scores():
    model = parse(
        "(float[1, 4] x) => (float[1, 32] embedding) { embedding = Gemm(x, w) }",
        w=np.ones((4, 32), np.float32),
    )
    run = onnxscope.run(model, {"x": np.ones((1, 4), np.float32)})

    assert meaning(Subject([run]), "embedding")["best"] == "line"


@pytest.mark.parametrize("name", HEALTHY_EXPORTS)
def test_every_view_that_an_export_is_offered_can_be_drawn(name):
    run = onnxscope.run(export_path(name), export_inputs(name))
    subject = Subject([run, Naming(tokenizer=models.tokenizer())])
    offered = {}
    for key in run:
        offered |= dict.fromkeys(meaning(subject, key).keys() - {"best", "tokenAxes"}, key)

    assert offered and subject.errors == []
    for view, key in offered.items():
        view = {"channelAxis": "channels"}.get(view, view)
        assert onnxscope.plot(run, key, view=view, tokenizer=models.tokenizer()).data


def test_heads_are_found_in_real_exports():
    for name in ("gpt2", "llama_dynamo", "swin", "decoder_with_past"):
        run = onnxscope.run(export_path(name), export_inputs(name))
        softmax = next(node for node in run.graph.nodes if node.op_type == "Softmax")

        assert meaning(Subject([run]), softmax.outputs[0])["grid"]["noun"] == "head"


def test_a_forests_probabilities_get_no_softmax_though_rounding_passes_one():
    model = parse("(float[1, 3] x) => (float[1, 3] probabilities) { probabilities = Identity(x) }")
    run = onnxscope.run(model, {"x": np.array([[0, 1.0000004, 0]], np.float32)})

    assert list(onnxscope.plot(run, "probabilities").data[0].x)[1:] == [0, 0]


def test_byte_level_tokens_are_spelled_as_text():
    vocabulary = {"?": 0, "Ġthe": 1, "ĠcafÃ©": 2, "Ċ": 3, "Ã": 4, "a": 5, "b": 6}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "?"))
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    run = onnxscope.run(models.language_model(), {"input_ids": SENTENCE})

    texts = onnxscope.plot(run, "input_ids", tokenizer=tokenizer).data[0].cells.values[2]

    assert list(texts) == ["▁the", "▁café", "↵", "Ã", "b"]


def test_labels_stay_when_the_inspector_moves_to_another_run():
    subject = Subject([classified(), Naming(LABELS)])

    subject.show([classified()])

    [row] = subject.answer("meanings", "top", {"key": "y", "sources": ["value"], "page": 0})["rows"]
    assert row["names"][0] == LABELS[-1]


def test_a_reduced_grid_shows_the_same_element_on_all_three_sides():
    model, reference = (
        parse(f"(float[1, 6, 300, 300] x) => (float[1, 6, 300, 300] y) {{ y = {op}(x) }}")
        for op in ("Sin", "Cos")
    )
    x = np.random.default_rng(0).normal(size=(1, 6, 300, 300)).astype(np.float32)

    figure = onnxscope.plot(onnxscope.compare(model, reference, {"x": x}), "y", view="grid")

    ours, theirs, difference = (trace.z for trace in figure.data)
    assert difference.size < x.size
    np.testing.assert_allclose(ours - theirs, difference, atol=1e-5)
