"""The views that fit a tensor, in a browser: on a page, in the widget and from the server."""

import numpy as np
import onnx
import pytest
from playwright.sync_api import expect

import onnxscope
from onnxscope.inspector import Naming
from tests.inspector import fitting_models as models
from tests.inspector.fitting_models import LABELS, SENTENCE, WORDS
from tests.support.models import parse

pytestmark = pytest.mark.browser

PIXELS = "(c) => [...c.getContext('2d').getImageData(0, 0, c.width, c.height).data]"
TRACES = "app.element.querySelector('.plot')?.data"


@pytest.fixture(params=["offline", "live"])
def show(request, open_page, open_live):
    return open_page if request.param == "offline" else open_live


def open_values(screen, key, tab):
    screen.app("app.valuePanel.show(argument)", key)
    expect(screen("[role=tab][aria-selected=true]")).to_have_text(tab)


def choose(screen, label, option):
    screen.root.get_by_role("combobox", name=label, exact=True).select_option(label=option)


def colors(canvas):
    return np.reshape(canvas.evaluate(PIXELS), (12, 20, 4))[..., :3]


def test_a_classifier_shows_its_photo_its_channels_and_its_classes(show):
    pixels = models.photo(channels_last=True)
    run = onnxscope.run(models.classifier(channels_last=True), {"x": pixels})
    screen = show([run, Naming(LABELS)])

    open_values(screen, "x", "Image")
    np.testing.assert_allclose(colors(screen(".picture canvas")), 255 * pixels[0], atol=0.51)
    choose(screen, "colors", "BGR")
    screen.wait_for("app.element.querySelector('.picture canvas')")
    assert colors(screen(".picture canvas"))[0, 0].tolist() == [0, 0, 255]

    open_values(screen, "maps", "Grid")
    expect(screen(".channel b")).to_have_text(list("012345"))
    choose(screen, "sort by", "energy")
    by_energy = np.argsort(-np.square(run["maps"][0]).sum(axis=(1, 2)))
    expect(screen(".channel b")).to_have_text(list(map(str, by_energy)))
    screen.button("channel 4").click()
    screen.wait_for(f"{TRACES}?.[0].z")
    np.testing.assert_array_equal(screen.app(f"{TRACES}[0].z"), run["maps"][0, 4])

    open_values(screen, "y", "Top 10")
    expect(screen(".class-name")).to_have_text([LABELS[at] for at in np.argsort(-run["y"][0])[:10]])
    expect(screen(".pickers .statistics")).to_contain_text(f"std{run['y'].std():.3g}")

    screen.show_values("maps", "figures")
    screen.wait_for(f"{TRACES}?.[2]")
    means = run["maps"].mean(axis=(0, 2, 3))
    np.testing.assert_allclose(screen.app(f"{TRACES}[2].y"), means, rtol=1e-5)


def test_a_step_of_preprocessing_is_an_image_and_a_bad_channel_is_named(open_page):
    model = parse(
        """(float[1, 12, 20, 3] x) => (float[1, 3, 12, 20] y, float[1, 3, 20, 12] other) {
            y = Transpose<perm = [0, 3, 1, 2]>(x)
            other = Transpose<perm = [0, 3, 2, 1]>(x)
        }"""
    )
    pixels = models.photo(channels_last=True).copy()
    pixels[0, 0, 0, 2] = np.nan
    screen = open_page(onnxscope.run(model, {"x": pixels}))

    open_values(screen, "other", "Heatmap")
    open_values(screen, "y", "Image")
    screen.show_values("y", "figures")

    expect(screen(".pickers")).to_contain_text("NaN or Infchannel 2")


def test_compare_opens_on_the_worst_channel_and_ranks_both_sides(show):
    spoiled = models.classifier(spoiled_filter=2)
    comparison = onnxscope.compare(spoiled, models.classifier(), {"x": models.photo()})
    screen = show([comparison, Naming(LABELS)])

    open_values(screen, "maps", "Compare")
    expect(screen(".channel b").first).to_have_text("2")
    expect(screen(".channel canvas")).to_have_count(3 * 6)
    open_values(screen, "y", "Compare")
    scores = [f"{side[0, 19]:.4g}" for side in comparison.values("y")]
    expect(screen(".ranking tbody tr").first.locator(".number[title]")).to_have_text(scores)
    choose(screen, "show as", "Line")
    screen.wait_for(f"{TRACES}?.length === 3")
    np.testing.assert_allclose(screen.app(f"{TRACES}[2].y"), comparison.error("y")[0], atol=1e-7)


@pytest.mark.parametrize("budget", [None, "20MB", "2MB"], ids=["live", "whole", "pictures"])
def test_the_three_reduced_grids_show_the_same_elements(budget, open_live, open_page):
    def model(seed):
        filters = np.random.default_rng(seed).normal(size=(6, 2, 1, 1)).astype(np.float32)
        text = "(float[1, 2, 200, 200] x) => (float[1, 6, 200, 200] y) { y = Conv(x, filters) }"
        return parse(text, filters=filters)

    x = np.random.default_rng(2).normal(size=(1, 2, 200, 200)).astype(np.float32)
    comparison = onnxscope.compare(model(0), model(1), {"x": x})
    screen = open_page(comparison, budget=budget) if budget else open_live(comparison)

    open_values(screen, "y", "Compare")

    expect(screen(".map-note")).to_contain_text("each pixel: the largest difference of")
    wanted = {"key": "y", "item": 0, "axes": [1, 2, 3], "index": [0] * 4, "side": 20}
    value, reference, difference = (
        np.array(
            screen.app(
                "app.values.planes(argument).then(({ values }) => [...values])",
                {**wanted, "source": source, "isPhoto": False, "guide": "difference"},
            )
        )
        for source in ("value", "reference", "difference")
    )
    np.testing.assert_allclose(value - reference, difference, atol=1e-5)


def test_ids_and_the_axes_of_attention_are_tokens(show):
    run = onnxscope.run(models.language_model(), {"input_ids": SENTENCE})
    screen = show([run, Naming(tokenizer=models.tokenizer())])
    words = [WORDS[at] for at in SENTENCE[0]]

    open_values(screen, "input_ids", "Tokens")
    expect(screen(".token b")).to_have_text(words)
    open_values(screen, "weights", "Grid")
    screen.button("head 1").click()
    expect(screen(".xtick text")).to_have_text(words)
    expect(screen(".ytick text")).to_have_text(words)
    open_values(screen, "logits", "Top 10")
    expect(screen(".class-name").first).to_have_text(WORDS[run["logits"][0, -1].argmax()])


def test_trees_show_where_a_row_parts_from_its_path_in_the_reference(show):
    rows = {"x": np.array([[0, 9], [1, 3]], np.float32)}
    screen = show(onnxscope.compare(models.two_trees(), models.two_trees(1.5), rows))

    screen.click("forest")
    expect(screen(".details-panel")).to_contain_text("trees2depth2splits3leaves5")
    expect(screen(".details-panel")).not_to_contain_text("nodes_treeids")
    open_values(screen, "y", "Compare")

    expect(screen(".map-note")).to_contain_text("row 1, through 2 trees")
    expect(screen(".tree-step[data-tone]")).to_have_text(["x[0] 1 > 0.5", "x[0] 1 ≤ 1.5"])


def test_a_page_without_room_keeps_a_reduced_photo_and_a_waveform(open_page):
    rng = np.random.default_rng(0)
    feeds = {
        "x": rng.uniform(0, 1, (1, 3, 600, 800)).astype(np.float32),
        "wave": rng.uniform(-1, 1, (1, 1, 500_000)).astype(np.float32),
    }
    feeds["wave"][0, 0, 123_456] = 7
    model = parse(
        """(float[1, 3, 600, 800] x, float[1, 1, 500000] wave) => (float y, float z) {
            y = ReduceMax<keepdims = 0>(x)
            z = ReduceMax<keepdims = 0>(wave)
        }"""
    )
    screen = open_page(onnxscope.run(model, feeds), budget="1MB")

    open_values(screen, "x", "Image")
    expect(screen(".map-note")).to_contain_text("reduced")
    open_values(screen, "wave", "Line")
    screen.wait_for(f"{TRACES}?.[0].y.includes(7)")
    assert screen.app(f"{TRACES}[0].x[{TRACES}[0].y.indexOf(7)]") == 123_456


def test_the_server_takes_labels_and_its_panel_grows(open_served, tmp_path):
    onnx.save(models.classifier(), tmp_path / "model.onnx")
    np.save(tmp_path / "x.npy", models.photo())
    (tmp_path / "labels.txt").write_text("\n".join(LABELS))
    words = tmp_path / "model.onnx", tmp_path / "x.npy", "--labels", tmp_path / "labels.txt"

    screen = open_served(*words)
    open_values(screen, "y", "Top 10")
    expect(screen(".class-name").first).to_have_text("<b>cat</b>")

    open_values(screen, "x", "Image")
    heights = [screen(".picture").bounding_box()["height"]]
    screen.root.get_by_role("separator", name="Resize the panel").press("ArrowUp")
    heights.append(screen(".picture").bounding_box()["height"])
    screen.button("Maximize the panel").click()
    heights.append(screen(".picture").bounding_box()["height"])
    assert heights[0] < heights[1] < heights[2]
